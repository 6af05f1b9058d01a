package rpc

import (
	"context"
	"sync"

	"github.com/ringrpc/ringrpc/transport"
)

// A Buffer is registered memory that [LendBuffers] lends with no copy. It belongs to
// one connection, whose peer can reach it, and can be used in any number of calls,
// one at a time. It is not garbage collected: its owner calls Release.
//
// A call owns its buffers until it returns. If it fails while the server may still
// be using them, as after a timeout, it keeps them: Bytes returns nil from then on,
// and Release is all that is left to do.
type Buffer struct {
	mu    sync.Mutex
	block *block      // nil once released
	home  *clientConn // nil on a server
	lent  bool
	spent bool // the peer may be using it
}

// NewBuffer returns a zeroed buffer of size bytes. It waits for a connection, as a
// call does, and for room under [WithMaxBulkMemory].
//
// Calls that lend the buffer go to that connection for as long as it lasts. After
// that the buffer moves, with its contents, to the connection of its next call.
func (c *Client) NewBuffer(ctx context.Context, size int) (*Buffer, error) {
	for {
		conn, err := c.balancer.pick(ctx, c.cfg.call.waitForReady)
		if err != nil {
			return nil, err.at("", c.balancer.name)
		}
		b, err := conn.bulk.newBuffer(ctx, size)
		if err == nil {
			b.home = conn
			return b, nil
		} else if err != errBulkGone {
			return nil, err
		}
		c.balancer.drop(conn)
	}
}

// NewBuffer is like [Client.NewBuffer] for the connection of ctx, a handler's
// context. The buffer may outlive the handler.
func NewBuffer(ctx context.Context, size int) (*Buffer, error) {
	call := callOf(ctx)
	if call == nil {
		return nil, errBulkNoHandler
	}
	b, err := call.route.conn.bulk.newBuffer(ctx, size)
	if err != nil {
		return nil, err
	}
	return b, nil
}

func (l *bulkLink) newBuffer(ctx context.Context, size int) (*Buffer, *Error) {
	if size <= 0 {
		return nil, errorf(InvalidArgument, "a buffer cannot have %d bytes", size)
	}
	block, err := l.memory.get(ctx, size)
	if err != nil {
		return nil, err
	}
	_, _ = block.bind(l) // a loan tries again, and reports the failure
	return &Buffer{block: block}, nil
}

// Bytes returns the buffer's memory, or nil if it has been released or a call has
// kept it. Using the slice after Release can crash the process.
func (b *Buffer) Bytes() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bytesLocked()
}

func (b *Buffer) bytesLocked() []byte {
	if b.block == nil || b.spent {
		return nil
	}
	return b.block.buffer.Bytes()
}

// Span returns Bytes()[offset:offset+n] as registered memory, for [Bulk.ReadSpans]
// and [Bulk.WriteSpans] on the buffer's own connection. It panics as that
// expression would.
func (b *Buffer) Span(offset, n int) transport.Span {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.bytesLocked()[offset:][:n]
	if n > 0 {
		if bound := b.block.binding(); bound != nil {
			return bound.region.Span(offset, n)
		}
	}
	return transport.Unregistered(p)
}

// Release gives the buffer up. If it is lent, its memory is reused only when the
// peer has finished with it. Releasing twice panics.
func (b *Buffer) Release() {
	b.mu.Lock()
	block := b.block
	b.block = nil
	b.mu.Unlock()
	if block == nil {
		panic("rpc: Buffer released twice")
	}
	block.letGo()
}

// beginLoan returns the buffer's block with one more holder.
func (b *Buffer) beginLoan(home *clientConn) (*block, *Error) {
	if b == nil {
		return nil, errorf(InvalidArgument, "a buffer to lend is nil")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.block == nil:
		return nil, errorf(InvalidArgument, "a buffer to lend has been released")
	case b.spent:
		return nil, errorf(InvalidArgument, "a buffer to lend was kept by a call that did not finish; release it and get another")
	case b.lent:
		return nil, errorf(InvalidArgument, "a buffer to lend is lent already")
	}
	b.lent, b.home = true, home
	b.block.hold()
	return b.block, nil
}

func (b *Buffer) endLoan() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lent = false
}

func (b *Buffer) spend() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent = true
}

// connection returns the client's connection that the buffer belongs to, or nil.
func (b *Buffer) connection() *clientConn {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.home
}
