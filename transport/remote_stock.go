package transport

import (
	"context"
	"net"
	"sync"

	"github.com/ringrpc/ringrpc/buffers"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

const (
	// Unregistered spans go through blocks of stagingSize, of which a connection
	// makes up to maxStaging.
	stagingSize = 256 << 10
	maxStaging  = 8
	// maxWords is the most atomics, and on iWARP confirmations of Writes, that a
	// connection has under way.
	maxWords = 16
)

// A stock holds a connection's registered blocks of one size. It makes them when
// they are first needed.
type stock struct {
	presence    *presence
	size, limit int

	mu     sync.Mutex
	inUse  chan struct{} // has a token for each block that is out
	idle   []*scratch
	closed bool
}

type scratch struct {
	mem *buffers.Memory
	*registration
}

func (s *scratch) sge(offset, n int) verbs.SGE {
	return verbs.SGE{Buf: s.mem.Bytes()[offset:][:n], Key: s.region.LocalKey()}
}

// free has nobody to report a failure to.
func (s *scratch) free() {
	_ = s.close()
	_ = s.mem.Free()
}

// get returns a block for put, waiting while all are out. After close it fails
// with net.ErrClosed.
func (s *stock) get(ctx context.Context) (*scratch, error) {
	s.mu.Lock()
	if s.inUse == nil {
		s.inUse = make(chan struct{}, s.limit)
	}
	s.mu.Unlock()
	select {
	case s.inUse <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	b, err := s.take()
	if err != nil {
		<-s.inUse
	}
	return b, err
}

func (s *stock) take() (*scratch, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, net.ErrClosed
	}
	if last := len(s.idle) - 1; last >= 0 {
		b := s.idle[last]
		s.idle = s.idle[:last]
		return b, nil
	}
	mem, err := buffers.Alloc(s.size)
	if err != nil {
		return nil, err
	}
	g, err := s.presence.register(mem, 0)
	if err != nil {
		_ = mem.Free() // the first error says more
		return nil, err
	}
	return &scratch{mem, g}, nil
}

func (s *stock) put(b *scratch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if <-s.inUse; s.closed {
		b.free()
	} else {
		s.idle = append(s.idle, b)
	}
}

// close frees the idle blocks, and the others as they come back.
func (s *stock) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.idle {
		b.free()
	}
	s.idle, s.closed = nil, true
}
