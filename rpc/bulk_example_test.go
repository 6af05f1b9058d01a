package rpc_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/transport"
)

// connectBulk serves one method, and returns a client of it.
func connectBulk(method string, h func(ctx context.Context, req, buf []byte) ([]byte, error)) (client *rpc.Client, stop func()) {
	server := rpc.NewServer()
	rpc.HandleBytes(server, method, h)
	l, err := transport.Listen("auto", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = server.Serve(l) }()
	if client, err = rpc.Dial(context.Background(), "auto", l.Addr().String()); err != nil {
		log.Fatal(err)
	}
	return client, func() {
		client.Close()
		server.Close()
	}
}

func ExampleWithBulk() {
	client, stop := connectBulk("shout", func(ctx context.Context, _, _ []byte) ([]byte, error) {
		lent := rpc.BulkOf(ctx)
		if len(lent) != 1 || lent[0].Len() > 1<<20 {
			return nil, rpc.Errorf(rpc.InvalidArgument, "shout takes one text of at most 1 MiB")
		}
		text := make([]byte, lent[0].Len())
		if err := lent[0].ReadAt(ctx, text, 0); err != nil {
			return nil, err
		}
		return nil, lent[0].WriteAt(ctx, bytes.ToUpper(text), 0)
	})
	defer stop()
	ctx := context.Background()
	const both = transport.RemoteRead | transport.RemoteWrite

	// Any slice can be lent, at the price of a copy.
	text := []byte("a slice")
	if _, err := client.CallBytes(ctx, "shout", nil, nil, rpc.WithBulk(rpc.LendBytes(both, text))); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", text)

	// The server works on a Buffer where it lies.
	buffer, err := client.NewBuffer(ctx, 8)
	if err != nil {
		log.Fatal(err)
	}
	defer buffer.Release()
	copy(buffer.Bytes(), "a buffer")
	if _, err := client.CallBytes(ctx, "shout", nil, nil, rpc.WithBulk(rpc.LendBuffers(both, buffer))); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", buffer.Bytes())
	// Output:
	// A SLICE
	// A BUFFER
}

func ExampleReplyBulk() {
	client, stop := connectBulk("alphabet", func(ctx context.Context, _, _ []byte) ([]byte, error) {
		return nil, rpc.ReplyBulk(ctx, rpc.LendBytes(transport.RemoteRead, []byte("abcdefghijklmnopqrstuvwxyz")))
	})
	defer stop()
	ctx := context.Background()

	var lent []*rpc.Bulk
	if _, err := client.CallBytes(ctx, "alphabet", nil, nil, rpc.CaptureBulk(&lent)); err != nil {
		log.Fatal(err)
	}
	defer lent[0].Release()
	last := make([]byte, 3)
	if err := lent[0].ReadAt(ctx, last, lent[0].Len()-3); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", last)
	// Output: xyz
}
