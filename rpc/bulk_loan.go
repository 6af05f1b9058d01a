package rpc

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"syscall"

	"github.com/ringrpc/ringrpc/rpc/internal/bulkwire"
	"github.com/ringrpc/ringrpc/transport"
)

const (
	// maxLentBuffers keeps the offers of a call within bulkwire.MaxOffersLen.
	maxLentBuffers = 64
	// maxUnreleased bounds the loans of a connection's replies, even empty ones.
	maxUnreleased = 16384
	// copyStep is how much is copied between two looks at a context.
	copyStep = 4 << 20
)

// A Loan is a bulk argument: memory for the peer to read or write, given to
// [WithBulk] or [ReplyBulk]. The peer sees it as a [Bulk]. A request or a reply has
// up to 16 loans, made of up to 64 slices and buffers in all.
type Loan struct {
	access  transport.Access
	bytes   []byte
	buffers []*Buffer
}

// LendBytes lends a copy of p, with [transport.RemoteRead], [transport.RemoteWrite]
// or both. The copy starts as p if the peer may read it, and as zeros if not. If the
// peer may write it, it replaces p when the server has replied with success. Nothing
// else touches p, so p is the caller's again as soon as the call returns.
func LendBytes(access transport.Access, p []byte) Loan { return Loan{access: access, bytes: p} }

// LendBuffers lends the buffers themselves, as one run of bytes.
func LendBuffers(access transport.Access, buffers ...*Buffer) Loan {
	return Loan{access: access, buffers: slices.Clone(buffers)}
}

// A loan is a Loan that is in force on a connection.
type loan struct {
	bulkwire.Offer
	parts   []lentPart
	buffers []*Buffer
	ended   func() // may be nil
	once    sync.Once
}

// A lentPart is a part of a block, which it holds.
type lentPart struct {
	block  *block
	offset int
	bytes  []byte
}

// A lending is the loans of one request or reply.
type lending struct {
	loans  []*loan
	offers []byte
	copies *block // of all that LendBytes named, or nil; held until letGo
}

func (g *lending) letGo() {
	if g.copies != nil {
		g.copies.letGo()
	}
}

// checkLoans returns the number of bytes that are to be copied.
func checkLoans(args []Loan) (copied int, err *Error) {
	parts := 0
	for _, a := range args {
		if a.access == 0 || a.access&^bulkAccess != 0 {
			return 0, errorf(InvalidArgument, "a bulk argument is lent with RemoteRead, RemoteWrite or both, not with %v", a.access)
		}
		parts += max(len(a.buffers), 1)
		copied += len(a.bytes)
	}
	if len(args) > bulkwire.MaxOffers || parts > maxLentBuffers {
		return 0, errorf(InvalidArgument, "there are %d bulk arguments in %d parts, and the limits are %d and %d", len(args), parts, bulkwire.MaxOffers, maxLentBuffers)
	}
	return copied, nil
}

// lend puts loans in force. The caller sends g.offers and calls g.letGo. Each loan
// lasts until endLoans, which calls ended, and at most as long as the connection.
func (l *bulkLink) lend(ctx context.Context, args []Loan, home *clientConn, ended func()) (g lending, err *Error) {
	copied, err := checkLoans(args)
	switch {
	case err != nil || len(args) == 0:
		return g, err
	case l.theirTerms&bulkwire.Spoken == 0:
		return g, errorf(Unimplemented, "the peer does not know bulk arguments")
	case l.direct == nil:
		if err := l.allowCopy(l.notDirect); err != nil {
			return g, err
		}
	}
	if copied > 0 {
		// One block for all, or calls could wait for each other's second.
		if g.copies, err = l.memory.get(ctx, copied); err != nil {
			return g, err
		}
	}
	for i, offset := 0, 0; i < len(args) && err == nil; i++ {
		n := &loan{Offer: bulkwire.Offer{Access: args[i].access}}
		g.loans = append(g.loans, n)
		if err = n.gather(ctx, args[i], g.copies, offset, home); err == nil {
			err = l.expose(n)
		}
		offset += len(args[i].bytes)
	}
	if err == nil {
		err = l.enter(&g, ended)
	}
	if err != nil {
		l.endLoans(g.loans, false)
		g.letGo()
	}
	return g, err
}

// gather takes hold of a's memory. Its copy, if any, goes at offset in copies.
func (n *loan) gather(ctx context.Context, a Loan, copies *block, offset int, home *clientConn) *Error {
	for _, b := range a.buffers {
		block, err := b.beginLoan(home)
		if err != nil {
			return err
		}
		n.buffers = append(n.buffers, b)
		n.add(lentPart{block, 0, block.buffer.Bytes()})
	}
	if len(a.bytes) == 0 {
		return nil
	}
	copies.hold()
	to := copies.buffer.Bytes()[offset:][:len(a.bytes)]
	n.add(lentPart{copies, offset, to})
	for at := 0; at < len(to) && a.access&transport.RemoteRead != 0; at += copyStep {
		if err := ctx.Err(); err != nil {
			return statusOf(err)
		}
		copy(to[at:], a.bytes[at:min(at+copyStep, len(to))])
	}
	return nil
}

func (n *loan) add(p lentPart) {
	n.parts = append(n.parts, p)
	n.Size += int64(len(p.bytes))
}

// expose gives n a handle, or settles for the stream.
func (l *bulkLink) expose(n *loan) *Error {
	spans := make([]transport.Span, 0, 4)
	var failure error
	for _, p := range n.parts {
		if region, err := p.block.bind(l); err != nil {
			failure = err
		} else if region != nil {
			spans = append(spans, region.Span(p.offset, len(p.bytes)))
		}
	}
	if failure == nil && len(spans) > 0 {
		if n.Handle, failure = l.direct.Lend(n.Access, spans...); errors.Is(failure, syscall.EPIPE) || errors.Is(failure, net.ErrClosed) {
			return errBulkGone
		}
	}
	if failure != nil {
		return l.allowCopy(failure.Error())
	}
	return nil
}

// enter numbers the loans, and lets the peer's messages find them.
func (l *bulkLink) enter(g *lending, ended func()) *Error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return errBulkGone
	}
	if ended != nil && len(l.loans)+len(g.loans) > maxUnreleased {
		return errorf(ResourceExhausted, "the client has not released %d bulk arguments, and the limit is %d", len(l.loans), maxUnreleased)
	}
	if l.loans == nil {
		l.loans = map[uint64]*loan{}
	}
	for _, n := range g.loans {
		l.lastLoan++
		n.Loan, n.ended = l.lastLoan, ended
		g.offers = n.Append(g.offers)
		l.loans[n.Loan] = n
	}
	return nil
}

// endLoans takes memory back. Unless the peer is known to have finished with it,
// that needs revoke, which the connection may not survive.
func (l *bulkLink) endLoans(loans []*loan, revoke bool) {
	for _, n := range loans {
		n.once.Do(func() {
			l.mu.Lock()
			delete(l.loans, n.Loan)
			l.mu.Unlock()
			n.end(revoke)
		})
	}
}

func (n *loan) end(revoke bool) {
	for _, p := range n.parts {
		if revoke && !p.block.revoke() {
			n.spend()
		}
	}
	for _, b := range n.buffers {
		b.endLoan()
	}
	for _, p := range n.parts {
		p.block.letGo()
	}
	if n.ended != nil {
		n.ended()
	}
}

// spend keeps the loan's buffers from their owner.
func (n *loan) spend() {
	for _, b := range n.buffers {
		b.spend()
	}
}
