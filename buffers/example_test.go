package buffers_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ringrpc/ringrpc/buffers"
)

func ExamplePool() {
	pool, err := buffers.NewPool(buffers.PoolConfig{MaxBytes: 1 << 20})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	buf, err := pool.Get(context.Background(), 100_000)
	if err != nil {
		log.Fatal(err)
	}
	defer buf.Release()
	fmt.Println(len(buf.Bytes()), "bytes in a block of", buf.Memory().Len())

	_, err = pool.Get(context.Background(), 2<<20)
	fmt.Println(err)
	// Output:
	// 100000 bytes in a block of 131072
	// buffers: get 2097152 bytes from a pool of 1048576: buffer is larger than the pool
}

func ExampleRing() {
	mem, err := buffers.Alloc(8)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = mem.Free() }()
	ring, err := buffers.NewRing(mem, 8)
	if err != nil {
		log.Fatal(err)
	}
	ring.CopyIn(13, []byte("hello"))
	first, second := ring.Span(13, 5)
	fmt.Printf("%s|%s\n", first, second)
	// Output: hel|lo
}
