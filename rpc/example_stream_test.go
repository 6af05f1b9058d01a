package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/ringrpc/ringrpc/rpc"
)

func ExampleServerStreamMethod() {
	words := rpc.ServerStreamMethod[string, string]{Name: "words"}

	server := rpc.NewServer()
	words.Handle(server, func(_ context.Context, text *string, out rpc.Sender[string]) error {
		for word := range strings.FieldsSeq(*text) {
			if err := out.Send(&word); err != nil {
				return err
			}
		}
		return nil
	})
	client, stop := connectTo(server)
	defer stop()

	call, err := words.Open(context.Background(), client, new("one at a time"))
	if err != nil {
		log.Fatal(err)
	}
	defer call.Close()
	for word, err := range call.All() {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(*word)
	}
	// Output:
	// one
	// at
	// a
	// time
}

func ExampleClientStreamMethod() {
	sum := rpc.ClientStreamMethod[int, int]{Name: "sum"}

	server := rpc.NewServer()
	sum.Handle(server, func(_ context.Context, in rpc.Receiver[int]) (*int, error) {
		total := 0
		for n, err := range in.All() {
			if err != nil {
				return nil, err
			}
			total += *n
		}
		return &total, nil
	})
	client, stop := connectTo(server)
	defer stop()

	call, err := sum.Open(context.Background(), client)
	if err != nil {
		log.Fatal(err)
	}
	defer call.Close()
	for n := range 5 {
		if err := call.Send(&n); errors.Is(err, io.EOF) {
			break // the stream is over, and CloseAndRecv says why
		} else if err != nil {
			log.Fatal(err)
		}
	}
	total, err := call.CloseAndRecv()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(*total)
	// Output: 10
}

func ExampleBidiStreamMethod() {
	shout := rpc.BidiStreamMethod[string, string]{Name: "shout"}

	server := rpc.NewServer()
	shout.Handle(server, func(_ context.Context, in rpc.Receiver[string], out rpc.Sender[string]) error {
		for line, err := range in.All() {
			if err != nil {
				return err
			}
			if err := out.Send(new(strings.ToUpper(*line))); err != nil {
				return err
			}
		}
		return nil
	})
	client, stop := connectTo(server)
	defer stop()

	call, err := shout.Open(context.Background(), client)
	if err != nil {
		log.Fatal(err)
	}
	defer call.Close()
	for _, line := range []string{"ping", "pong"} {
		if err := call.Send(&line); err != nil {
			log.Fatal(err)
		}
		reply, err := call.Recv()
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(*reply)
	}
	// Output:
	// PING
	// PONG
}
