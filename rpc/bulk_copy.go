package rpc

import (
	"context"
	"errors"
	"slices"

	"github.com/ringrpc/ringrpc/internal/rpcwire"
	"github.com/ringrpc/ringrpc/rpc/internal/bulkwire"
	"github.com/ringrpc/ringrpc/rpc/internal/outbox"
	"github.com/ringrpc/ringrpc/transport"
)

// How bulk arguments are copied through the stream
//
// The borrower sends a round of Read or Write messages and waits for the answers.
// The lender's sink answers each at once, as an adapter would. The window bounds
// the rounds in flight, and so what the lender has to queue.

const (
	copyWindow = 1 << 20
	maxRound   = copyWindow / 2
	// leastRound is what a smaller round counts as.
	leastRound = 4 << 10
)

// A copyRound is guarded by its link's lock.
type copyRound struct {
	id     uint64
	weight int64
	done   chan struct{}

	reading   bool
	into      []byte // what is still to be read; nil once the caller has left
	unsettled int    // bytes that have not been answered
	err       error
}

// frameRoom is memory in which to build Bulk frames.
type frameRoom struct{ data, field, head []byte }

// build returns the unsealed head of a frame, which is valid until the next call.
func (r *frameRoom) build(m *bulkwire.Message) []byte {
	r.field = m.Append(r.field[:0])
	r.head = rpcwire.AppendBytes(rpcwire.Start(r.head), rpcwire.TagBulk, r.field)
	return r.head
}

func (l *bulkLink) send(id rpcwire.ID, m bulkwire.Message) {
	l.control(rpcwire.Header{Type: rpcwire.Bulk, ID: id}, &rpcwire.Fields{Bulk: m.Append(nil)})
}

// copySpans moves spans, which have been checked, from or to the peer's loan.
func (l *bulkLink) copySpans(ctx context.Context, right transport.Access, loan uint64, offset int64, spans []transport.Span) error {
	m := bulkwire.Message{Kind: bulkwire.Write, Loan: loan, Offset: uint64(offset)}
	if right == transport.RemoteRead {
		m.Kind = bulkwire.Read
	}
	var room frameRoom
	for _, s := range spans {
		p, _ := s.Bytes()
		for part := range slices.Chunk(p, maxRound) {
			if err := l.copyRound(ctx, &room, m, part); err != nil {
				return err
			}
			m.Offset += uint64(len(part))
		}
	}
	return nil
}

func (l *bulkLink) copyRound(ctx context.Context, room *frameRoom, m bulkwire.Message, p []byte) (err error) {
	r, err := l.beginRound(ctx, m.Kind, p)
	if err != nil {
		return err
	}
	m.Round = r.id
	unsent := len(p)
	for chunk := range slices.Chunk(p, bulkwire.MaxChunk) {
		if r.reading {
			m.Len = uint64(len(chunk))
		} else {
			m.Data = chunk
		}
		if err = l.out.Send(ctx, &outbox.Message{Header: rpcwire.Header{Type: rpcwire.Bulk}, Head: room.build(&m)}); err != nil {
			break
		}
		m.Offset += uint64(len(chunk))
		unsent -= len(chunk)
	}
	l.link.Watch()
	if err == nil {
		select {
		case <-r.done:
			return r.err
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	// The round keeps its share of the window until what was sent is answered.
	l.mu.Lock()
	defer l.mu.Unlock()
	r.into = nil
	if r.unsettled -= unsent; r.unsettled <= 0 {
		l.finishLocked(r)
	}
	return err
}

func (l *bulkLink) beginRound(ctx context.Context, kind bulkwire.Kind, p []byte) (*copyRound, error) {
	r := &copyRound{weight: int64(max(len(p), leastRound)), done: make(chan struct{}), unsettled: len(p)}
	if r.reading = kind == bulkwire.Read; r.reading {
		r.into = p
	}
	if err := l.window.Acquire(ctx, r.weight); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		l.window.Release(r.weight)
		return nil, errBulkGone
	}
	if l.rounds == nil {
		l.rounds = map[uint64]*copyRound{}
	}
	l.lastRound++
	r.id = l.lastRound
	l.rounds[r.id] = r
	return r, nil
}

func (l *bulkLink) finishLocked(r *copyRound) {
	if l.rounds[r.id] != nil {
		delete(l.rounds, r.id)
		l.window.Release(r.weight)
		close(r.done)
	}
}

// copyMessage takes the messages that both sides treat alike, from the sink.
func (l *bulkLink) copyMessage(m *bulkwire.Message) error {
	switch m.Kind {
	case bulkwire.Read, bulkwire.Write:
		head := l.answers.build(l.serve(m))
		rpcwire.Header{Type: rpcwire.Bulk}.Seal(head, 0)
		_ = l.out.Push(head, nil, false) // a failure ends the session by itself
	case bulkwire.Done, bulkwire.Refused:
		return l.answered(m)
	}
	return nil
}

// serve carries out a Read or Write, and returns the answer. The lock keeps the
// loan from ending meanwhile.
func (l *bulkLink) serve(m *bulkwire.Message) *bulkwire.Message {
	right, size := transport.RemoteWrite, uint64(len(m.Data))
	if m.Kind == bulkwire.Read {
		right, size = transport.RemoteRead, m.Len
	}
	answer := &bulkwire.Message{Kind: bulkwire.Refused, Round: m.Round}
	l.mu.Lock()
	defer l.mu.Unlock()
	n := l.loans[m.Loan]
	if n == nil || n.Handle.Len() > 0 || n.Access&right == 0 || m.Offset > uint64(n.Size) || size > uint64(n.Size)-m.Offset {
		return answer
	}
	answer.Kind = bulkwire.Done
	local := m.Data
	if m.Kind == bulkwire.Read {
		l.answers.data = slices.Grow(l.answers.data[:0], int(size))[:size]
		local, answer.Data = l.answers.data, l.answers.data
	}
	skip := int(m.Offset)
	for _, p := range n.parts {
		part := p.bytes[min(skip, len(p.bytes)):]
		if skip -= len(p.bytes) - len(part); m.Kind == bulkwire.Read {
			local = local[copy(local, part):]
		} else {
			local = local[copy(part, local):]
		}
	}
	return answer
}

func (l *bulkLink) answered(m *bulkwire.Message) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.rounds[m.Round]
	if r == nil {
		return nil // the connection is closing
	}
	size := min(r.unsettled, bulkwire.MaxChunk)
	switch {
	case m.Kind == bulkwire.Refused:
		r.into, r.err = nil, errorf(FailedPrecondition, "the peer no longer lends it")
	case r.reading && len(m.Data) != size:
		return errors.New("the answer to a bulk read has the wrong length")
	default:
		r.into = r.into[copy(r.into, m.Data):]
	}
	if r.unsettled -= size; r.unsettled == 0 {
		l.finishLocked(r)
	}
	return nil
}
