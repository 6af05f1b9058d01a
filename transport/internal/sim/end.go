package sim

import (
	"context"
	"errors"
	"net"
	"slices"

	"github.com/ringrpc/ringrpc/transport/internal/sealed"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

// An End is a verbs.QueuePair and its verbs.CompletionQueue.
type End struct {
	sealed.Impl
	link    *Link
	peer    *End
	name    string
	cfg     verbs.QueueConfig
	regions map[uint32]region
	mayPost bool

	// A request is in outbound until it is delivered, and in sends or reads until
	// it is complete.
	outbound, sends, reads []*work
	posted, released       int // requests that have taken, and left, a send slot

	receives  []verbs.RecvRequest
	arrived   []verbs.Completion // receives that cannot yet be polled
	recvSlots int

	pollable     []completion
	cause, err   error // why the link has ended, and the same once Poll may tell
	armed, woken bool
	closed       bool
}

type work struct {
	verbs.SendRequest
	ordinal   int
	data      []byte // the source as it was when posted, or a Read's response
	borrowed  bool   // the source must still equal data
	delivered bool
}

type completion struct {
	verbs.Completion
	ordinal int // 0 for a receive
}

// Completions implements verbs.QueuePair.
func (e *End) Completions() verbs.CompletionQueue { return e }

// Config implements verbs.QueuePair.
func (e *End) Config() verbs.QueueConfig { return e.cfg }

// PostSend implements verbs.QueuePair. Every refusal is also a violation.
func (e *End) PostSend(batch []verbs.SendRequest) (int, error) {
	for i, r := range batch {
		if err := e.checkSend(&r); err != nil {
			return i, err
		}
		e.posted++
		w := &work{SendRequest: r, ordinal: e.posted}
		w.SGEs = slices.Clone(r.SGEs)
		e.outbound = append(e.outbound, w)
		if r.Op == verbs.OpRead {
			e.reads = append(e.reads, w)
		} else {
			w.data, w.borrowed = gather(r.SGEs), r.Flags&verbs.Inline == 0
			e.sends = append(e.sends, w)
		}
	}
	return len(batch), nil
}

func (e *End) checkSend(r *verbs.SendRequest) error {
	inline := r.Flags&verbs.Inline != 0
	switch {
	case e.closed:
		return e.violate(net.ErrClosed, "a %v was posted after Close", r.Op)
	case !e.mayPost:
		return e.violate(verbs.ErrProtocol, "the responder spoke first")
	case e.posted-e.released == e.cfg.SendDepth:
		return e.violate(verbs.ErrQueueFull, "the send queue is full")
	case r.Op > verbs.OpRead || r.Op == verbs.OpWriteImm && !e.link.cfg.Abilities.Immediates:
		return e.violate(errors.ErrUnsupported, "the fabric has no %v", r.Op)
	case len(r.SGEs) > e.cfg.SGEs:
		return e.violate(verbs.ErrInvalid, "a %v has %d SGEs", r.Op, len(r.SGEs))
	case inline && (r.Op == verbs.OpRead || r.Len() > e.cfg.Inline):
		return e.violate(verbs.ErrInvalid, "a %v of %d bytes cannot be inline", r.Op, r.Len())
	case inline:
		return nil
	case r.Op == verbs.OpRead:
		return e.checkList(r.SGEs, verbs.LocalWrite)
	}
	return e.checkList(r.SGEs, 0)
}

// PostRecv implements verbs.QueuePair. Every refusal is also a violation.
func (e *End) PostRecv(batch []verbs.RecvRequest) (int, error) {
	for i, r := range batch {
		if e.recvSlots == e.cfg.RecvDepth {
			return i, e.violate(verbs.ErrQueueFull, "the receive queue is full")
		}
		if len(r.SGEs) == 0 || len(r.SGEs) > e.cfg.SGEs {
			return i, e.violate(verbs.ErrInvalid, "a receive has %d SGEs", len(r.SGEs))
		}
		if err := e.checkList(r.SGEs, verbs.LocalWrite); err != nil {
			return i, err
		}
		e.recvSlots++
		e.receives = append(e.receives, verbs.RecvRequest{ID: r.ID, SGEs: slices.Clone(r.SGEs)})
	}
	return len(batch), nil
}

// Poll implements verbs.CompletionQueue. It often returns fewer than it could.
func (e *End) Poll(batch []verbs.Completion) (int, error) {
	if len(e.pollable) == 0 {
		return 0, e.err
	}
	n := min(len(batch), 1+e.link.rng.IntN(2*len(e.pollable)), len(e.pollable))
	for i, c := range e.pollable[:n] {
		batch[i], e.released = c.Completion, max(e.released, c.ordinal)
		if c.ordinal == 0 {
			e.recvSlots--
		}
	}
	e.pollable = e.pollable[n:]
	return n, nil
}

// Ready implements verbs.CompletionQueue.
func (e *End) Ready() bool { return len(e.pollable) > 0 || e.err != nil }

// Arm implements verbs.CompletionQueue. It covers only what comes later.
func (e *End) Arm() error {
	e.armed = true
	return nil
}

// Disarm implements verbs.CompletionQueue.
func (e *End) Disarm() { e.armed = false }

// Wait implements verbs.CompletionQueue, but cannot park: where it would, it
// returns context.DeadlineExceeded.
func (e *End) Wait(context.Context) error {
	if e.closed {
		return net.ErrClosed
	}
	if !e.woken {
		return context.DeadlineExceeded
	}
	e.woken = false
	return nil
}

func (e *End) wake() { e.armed, e.woken = false, e.woken || e.armed }

// Close disconnects. What has not been delivered, either way, never will be.
func (e *End) Close() {
	e.closed = true
	e.link.end(verbs.ErrDisconnected)
}
