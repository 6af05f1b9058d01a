package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/transport"
)

// capacity is the most bytes that the server holds or is receiving.
const capacity = 1 << 30

type store struct {
	mu    sync.Mutex
	blobs map[string][]byte // a blob is replaced, never changed
	used  int64
}

func serve(network, address string) error {
	l, err := transport.Listen(network, address)
	if err != nil {
		return err
	}
	fmt.Println("listening on", l.Addr())
	s, server := &store{blobs: map[string][]byte{}}, rpc.NewServer(rpc.WithMaxMessageSize(4<<10))
	putMethod.Handle(server, s.put)
	getMethod.Handle(server, s.get)
	return server.Serve(l)
}

func (s *store) put(ctx context.Context, k *key) (*none, error) {
	lent := rpc.BulkOf(ctx)
	if len(lent) != 1 || lent[0].Len() > maxBlob {
		return nil, rpc.Errorf(rpc.InvalidArgument, "put takes one blob of at most %d bytes", maxBlob)
	}
	// The server decides when the bytes move, so it can look for room first.
	size := lent[0].Len()
	if !s.reserve(size) {
		return nil, rpc.Errorf(rpc.ResourceExhausted, "the store is full")
	}
	blob := make([]byte, size)
	err := lent[0].ReadAt(ctx, blob, 0)

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.used -= size
		return nil, err
	}
	s.used -= int64(len(s.blobs[k.Name]))
	s.blobs[k.Name] = blob
	return &none{}, nil
}

func (s *store) reserve(size int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used+size > capacity {
		return false
	}
	s.used += size
	return true
}

func (s *store) get(ctx context.Context, k *key) (*none, error) {
	s.mu.Lock()
	blob, ok := s.blobs[k.Name]
	s.mu.Unlock()
	if !ok {
		return nil, rpc.Errorf(rpc.NotFound, "there is no blob %q", k.Name)
	}
	return &none{}, rpc.ReplyBulk(ctx, rpc.LendBytes(transport.RemoteRead, blob))
}
