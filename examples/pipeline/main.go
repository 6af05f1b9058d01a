// Pipeline passes messages through three stages: one counts, one squares and one
// adds up. They are goroutines here, but share nothing except connections. A slow
// stage holds back the one before it, so memory stays the same for any count.
//
//	go run ./examples/pipeline
//	go run ./examples/pipeline -count 3000000 -network iwarp
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ringrpc/ringrpc/transport"
)

const batchSize = 256

func main() {
	network := flag.String("network", "auto", "auto, shm, iwarp or rdma")
	address := flag.String("address", "127.0.0.1:0", "where the stages meet")
	count := flag.Uint64("count", 1_000_000, "how many messages to send")
	flag.Parse()
	log.SetFlags(0)
	if err := run(*network, *address, *count); err != nil {
		log.Fatal(err)
	}
}

func run(network, address string, n uint64) error {
	l, err := transport.Listen(network, address)
	if err != nil {
		return err
	}
	defer l.Close()
	numbersOut, numbersIn, err := connect(network, l)
	if err != nil {
		return err
	}
	defer numbersOut.Close()
	defer numbersIn.Close()
	squaresOut, squaresIn, err := connect(network, l)
	if err != nil {
		return err
	}
	defer squaresOut.Close()
	defer squaresIn.Close()

	// If one stage fails, the context stops the others.
	stages, ctx := errgroup.WithContext(context.Background())
	stages.Go(func() error { return count(ctx, n, numbersOut) })
	stages.Go(func() error { return square(ctx, numbersIn, squaresOut) })
	stages.Go(func() error { return sum(ctx, squaresIn) })
	return stages.Wait()
}

func connect(network string, l net.Listener) (out, in *transport.MessageConn, err error) {
	dialled, err := transport.Dial(network, l.Addr().String())
	if err != nil {
		return nil, nil, err
	}
	accepted, err := l.Accept()
	if err != nil {
		dialled.Close()
		return nil, nil, err
	}
	fmt.Println("joined two stages over", dialled.(*transport.Conn).Info().Network)
	return transport.NewMessageConn(dialled), transport.NewMessageConn(accepted), nil
}

// count sends the numbers from 1 to n, one by one.
func count(ctx context.Context, n uint64, out *transport.MessageConn) error {
	var msg []byte
	for i := range n {
		msg = binary.AppendUvarint(msg[:0], i+1)
		if err := out.Send(ctx, msg); err != nil {
			return err
		}
	}
	return out.CloseWrite()
}

// square works in batches: whatever has arrived goes on in one write.
func square(ctx context.Context, in, out *transport.MessageConn) error {
	msgs := make([][]byte, batchSize)
	for {
		n, err := in.ReceiveBatch(ctx, msgs)
		if errors.Is(err, io.EOF) {
			return out.CloseWrite()
		} else if err != nil {
			return err
		}
		for i, msg := range msgs[:n] {
			x, _ := binary.Uvarint(msg)
			msgs[i] = binary.AppendUvarint(msg[:0], x*x)
		}
		if _, err := out.SendBatch(ctx, msgs[:n]); err != nil {
			return err
		}
	}
}

// sum receives one by one, into the same buffer.
func sum(ctx context.Context, in *transport.MessageConn) (err error) {
	var msg []byte
	var received, total uint64
	for start := time.Now(); ; received++ {
		if msg, err = in.Receive(ctx, msg[:0]); errors.Is(err, io.EOF) {
			fmt.Printf("%d squares add up to %d modulo 2^64, after %v\n", received, total, time.Since(start).Round(time.Millisecond))
			return nil
		} else if err != nil {
			return err
		}
		x, _ := binary.Uvarint(msg)
		total += x
	}
}
