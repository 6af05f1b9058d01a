package transport_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ringrpc/ringrpc/buffers"
	"github.com/ringrpc/ringrpc/transport"
)

// lendText returns the two ends of a connection, and a handle to 16 bytes of the
// owner's that start as text.
func lendText(text string) (owner, peer *transport.Conn, h transport.Handle, memory []byte, done func()) {
	l, err := transport.Listen("auto", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()
	dialled, err := transport.Dial("auto", l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	accepted, err := l.Accept()
	if err != nil {
		log.Fatal(err)
	}
	owner, peer = accepted.(*transport.Conn), dialled.(*transport.Conn)

	const all = transport.RemoteRead | transport.RemoteWrite | transport.RemoteAtomic
	mem, err := buffers.Alloc(16)
	if err != nil {
		log.Fatal(err)
	}
	copy(mem.Bytes(), text)
	region, err := owner.Domain().Register(mem, all)
	if err != nil {
		log.Fatal(err)
	}
	if h, err = owner.Lend(all, region.Span(0, 16)); err != nil {
		log.Fatal(err)
	}
	return owner, peer, h, mem.Bytes(), func() {
		peer.Close()
		owner.Close()
		region.Close()
		_ = mem.Free()
	}
}

func ExampleConn_Lend() {
	owner, peer, _, _, done := lendText("")
	defer done()

	mem, err := buffers.Wrap([]byte("memory of the application's own"))
	if err != nil {
		log.Fatal(err)
	}
	defer mem.Free() //nolint:errcheck // it only unpins the slice
	region, err := owner.Domain().Register(mem, transport.RemoteRead)
	if err != nil {
		log.Fatal(err)
	}
	defer region.Close()
	h, err := owner.Lend(transport.RemoteRead, region.Span(28, 3), region.Span(6, 1), region.Span(0, 6))
	if err != nil {
		log.Fatal(err)
	}

	// The handle goes to the peer in any message. The peer then needs no help.
	got := make([]byte, h.Len())
	if err := peer.ReadRemote(context.Background(), h, 0, transport.Unregistered(got)); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%v: %s\n", h, got)
	// Output: handle to 10 bytes with RemoteRead: own memory
}

func ExampleBatch() {
	owner, peer, h, memory, done := lendText("..... and ......")
	defer done()

	var b transport.Batch
	b.Write(h, 0, transport.Unregistered([]byte("first")))
	b.Write(h, 10, transport.Unregistered([]byte("second")))
	b.Notify(2)
	if err := peer.RunBatch(context.Background(), &b); err != nil {
		log.Fatal(err)
	}

	pieces, err := owner.NextNotice(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d pieces: %s\n", pieces, memory)
	// Output: 2 pieces: first and second
}

func ExampleConn_FetchAdd() {
	_, peer, h, _, done := lendText("")
	defer done()

	for range 3 {
		before, err := peer.FetchAdd(context.Background(), h, 8, 10)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(before)
	}
	// Output:
	// 0
	// 10
	// 20
}
