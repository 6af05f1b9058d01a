// Http runs net/http's server and client over ringrpc. The two lines that differ
// from a TCP program are marked.
//
//	go run ./examples/http                             # both, in one process
//	go run ./examples/http -serve -address :8080
//	go run ./examples/http -get http://localhost:8080/
//
// Set RINGRPC_NETWORK to shm, rdma or iwarp to force one.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/ringrpc/ringrpc/transport"
)

func main() {
	address := flag.String("address", "127.0.0.1:0", "where the server listens")
	serveOnly := flag.Bool("serve", false, "be only the server")
	url := flag.String("get", "", "be only the client, and fetch this `URL`")
	flag.Parse()
	log.SetFlags(0)

	if *url == "" {
		l, err := transport.Listen("tcp", *address) // was net.Listen
		if err != nil {
			log.Fatal(err)
		}
		*url = fmt.Sprintf("http://%s/", l.Addr())
		fmt.Println("serving", *url)
		go func() { log.Fatal(serve(l)) }()
		if *serveOnly {
			select {}
		}
	}
	if err := get(*url); err != nil {
		log.Fatal(err)
	}
}

type connKey struct{}

func serve(l net.Listener) error {
	server := &http.Server{
		ReadHeaderTimeout: 10 * time.Second,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			conn := r.Context().Value(connKey{}).(*transport.Conn)
			fmt.Fprintf(w, "Hello, %s, over %s\n", r.RemoteAddr, conn.Info().Network)
		}),
		// This is only so that the handler can name the network.
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
	return server.Serve(l)
}

func get(url string) error {
	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DialContext: new(transport.Dialer).DialContext, // was net.Dialer
	}}
	defer client.CloseIdleConnections()
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %q", url, resp.Status)
	}
	_, err = io.Copy(os.Stdout, resp.Body)
	return err
}
