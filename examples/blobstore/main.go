// Blobstore keeps blobs in a server's memory. They travel as bulk arguments: the
// server pulls a new blob out of the client's memory, and the client pulls one
// that it asks for out of the server's.
//
//	go run ./examples/blobstore serve
//	go run ./examples/blobstore put NAME FILE
//	go run ./examples/blobstore get NAME > FILE
//
// The flags -network and -address go before the command. Anyone who can connect
// can read and replace any blob.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/ringrpc/ringrpc/rpc"
)

// maxBlob is the size of the largest blob.
const maxBlob = 256 << 20

// A key names a blob. The blob itself is no part of the messages.
type key struct{ Name string }

type none struct{}

var (
	putMethod = rpc.Method[key, none]{Name: "blobs.put", Idempotent: true}
	getMethod = rpc.Method[key, none]{Name: "blobs.get", Idempotent: true}
)

func main() {
	network := flag.String("network", "auto", "auto, shm, iwarp or rdma")
	address := flag.String("address", "127.0.0.1:7471", "the server's address")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: blobstore [flags] serve | put NAME FILE | get NAME")
		flag.PrintDefaults()
	}
	flag.Parse()
	log.SetFlags(0)

	var err error
	switch args := flag.Args(); {
	case len(args) == 1 && args[0] == "serve":
		err = serve(*network, *address)
	case len(args) == 3 && args[0] == "put":
		err = withClient(*network, *address, func(ctx context.Context, c *rpc.Client) error { return put(ctx, c, args[1], args[2]) })
	case len(args) == 2 && args[0] == "get":
		err = withClient(*network, *address, func(ctx context.Context, c *rpc.Client) error { return get(ctx, c, args[1], os.Stdout) })
	default:
		flag.Usage()
		os.Exit(2)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func withClient(network, address string, f func(context.Context, *rpc.Client) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	c, err := rpc.Dial(ctx, network, address)
	if err != nil {
		return err
	}
	defer c.Close()
	return f(ctx, c)
}
