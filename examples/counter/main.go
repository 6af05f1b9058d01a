// Counter shares one number among any number of processes. The server lends each
// client the same eight bytes, and then has nothing more to do: clients add to
// them with remote atomics.
//
//	go run ./examples/counter -serve
//	go run ./examples/counter -times 1000    # in several terminals at once
//	go run ./examples/counter -times 0       # only look
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"time"

	"github.com/ringrpc/ringrpc/buffers"
	"github.com/ringrpc/ringrpc/transport"
)

// handleSize is the length of the encoding of a handle to one span.
const handleSize = 32

func main() {
	network := flag.String("network", "auto", "auto, shm, iwarp or rdma")
	address := flag.String("address", "127.0.0.1:7472", "the server's address")
	isServer := flag.Bool("serve", false, "hold the counter")
	times := flag.Uint("times", 1, "how often to add 1")
	flag.Parse()
	log.SetFlags(0)

	var err error
	if *isServer {
		err = serve(*network, *address)
	} else {
		err = count(*network, *address, *times)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func serve(network, address string) error {
	// A client on shm works on shared memory by itself. Any memory will do elsewhere.
	mem, err := buffers.AllocShared(8)
	if errors.Is(err, errors.ErrUnsupported) {
		mem, err = buffers.Alloc(8)
	}
	if err != nil {
		return err
	}
	defer mem.Free() //nolint:errcheck // the process is ending

	// All connections share a domain, so the counter is registered once.
	domain := new(transport.Domain)
	counter, err := domain.Register(mem, transport.RemoteAtomic)
	if err != nil {
		return err
	}
	defer counter.Close()
	config := transport.ListenConfig{Config: transport.Config{Domain: domain}}
	l, err := config.Listen(context.Background(), network, address)
	if err != nil {
		return err
	}
	defer l.Close()
	fmt.Println("listening on", l.Addr())
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			if err := lend(conn.(*transport.Conn), counter); err != nil {
				log.Print(err)
			}
		}()
	}
}

// lend sends a client its handle, and waits for it to leave.
func lend(conn *transport.Conn, counter *transport.Region) error {
	handle, err := conn.Lend(transport.RemoteAtomic, counter.Span(0, 8))
	if err != nil {
		return err
	}
	encoded, err := handle.MarshalBinary()
	if err != nil {
		return err
	}
	if _, err := conn.Write(encoded); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn)
	return err
}

func count(network, address string, times uint) error {
	dialled, err := transport.Dial(network, address)
	if err != nil {
		return err
	}
	defer dialled.Close()
	conn := dialled.(*transport.Conn)
	if err := conn.SetReadDeadline(time.Now().Add(time.Minute)); err != nil {
		return err
	}
	encoded := make([]byte, handleSize)
	if _, err := io.ReadFull(conn, encoded); err != nil {
		return err
	}
	var counter transport.Handle
	if err := counter.UnmarshalBinary(encoded); err != nil {
		return err
	}

	ctx := context.Background()
	for range times {
		if _, err := conn.FetchAdd(ctx, counter, 0, 1); err != nil {
			return err
		}
	}
	value, err := conn.FetchAdd(ctx, counter, 0, 0)
	if err != nil {
		return err
	}
	fmt.Println(value)
	return nil
}
