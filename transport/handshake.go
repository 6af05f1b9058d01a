package transport

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"

	"github.com/ringrpc/ringrpc/internal/ringwire"
	"github.com/ringrpc/ringrpc/transport/internal/ring"
	"github.com/ringrpc/ringrpc/transport/verbs"
	"github.com/ringrpc/ringrpc/transport/verbs/iwarp"
)

// A request is what a dialler asks for besides a connection.
type request struct {
	// hello, if set, asks for offers of these networks.
	hello ringwire.Networks
	// offer, if set, is being taken up.
	offer *ringwire.Offer
}

// connect takes over ep and makes a ring connection on it, as the dialler.
func connect(ctx context.Context, ep verbs.Endpoint, network ringwire.Networks, cfg *settings, r request) (*end, error) {
	e, err := newEnd(ep, network, cfg)
	if err == nil {
		err = e.connect(ctx, r)
	}
	if err != nil {
		e.discard()
		return nil, err
	}
	return e, nil
}

func (e *end) connect(ctx context.Context, r request) (err error) {
	e.dialled = true
	if r.hello != 0 {
		e.own.Features |= ringwire.HasHello
		e.own.Networks = r.hello
	}
	if r.offer != nil {
		e.own.Features |= ringwire.HasToken
		e.own.Token = r.offer.Token
	}
	err = e.endpoint.Connect(ctx, e.own.Marshal())
	if rejected, ok := errors.AsType[*verbs.RejectError](err); ok {
		return explainRejection(rejected)
	} else if errors.Is(err, iwarp.ErrNotMPA) {
		return notRingRPC(err)
	} else if err != nil {
		return err
	}
	if e.peer, err = parseGreeting(e.endpoint.PrivateData()); err != nil {
		return err
	}
	if r.offer != nil && (!e.both(ringwire.HasToken) || !sameToken(e.peer.Token, r.offer.Proof)) {
		return violation("another process than the server answered at the address that it offered")
	}
	if e.start(); e.can.InitiatorFirst {
		return e.stream.Greet(ctx)
	}
	return nil
}

// accept takes over ep and grants its request, whose greeting was peer. answer
// may add to the greeting that goes back.
func accept(ctx context.Context, ep verbs.Endpoint, network ringwire.Networks, cfg *settings, peer ringwire.Greeting, answer func(*ringwire.Greeting)) (*end, error) {
	e, err := newEnd(ep, network, cfg)
	if err != nil {
		sendRejection(ep, statusOf(err), cfg)
		e.discard()
		return nil, err
	}
	e.peer = peer
	answer(&e.own)
	if err = ep.Accept(ctx, e.own.Marshal()); err == nil {
		if e.start(); e.can.InitiatorFirst {
			err = e.stream.AwaitGreeting(ctx)
		}
	}
	if err != nil {
		e.discard()
		return nil, err
	}
	return e, nil
}

func sendRejection(ep verbs.Endpoint, why ringwire.Status, cfg *settings) {
	g := ringwire.Greeting{Version: ringwire.Version, Status: why, Networks: cfg.allowed}
	_ = ep.Reject(g.Marshal()) // the dialler may have gone
}

func parseGreeting(private []byte) (ringwire.Greeting, error) {
	g, err := ringwire.ParseGreeting(private)
	switch {
	case errors.Is(err, ringwire.ErrForeign):
		return g, notRingRPC(errors.New("it is some other RDMA program"))
	case err != nil:
		return g, violation(err.Error())
	case g.Status != ringwire.Accepted:
		return g, violation("its greeting is marked as a rejection")
	}
	return g, nil
}

func sameToken(a, b ringwire.Token) bool { return subtle.ConstantTimeCompare(a[:], b[:]) == 1 }

// The hello and the dialler's choice travel beside the stream, so that they take
// none of its credit: the hello is written to the start of the ring, which is
// still empty, and a notice gives its length.

func (e *end) sendHello(ctx context.Context, h *ringwire.Hello) error {
	b := h.Marshal()
	t := &ring.Transfer{Notify: true, Notice: uint32(len(b))}
	if len(b) > 0 {
		t.Requests = []verbs.SendRequest{{Op: verbs.OpWrite, Flags: verbs.Inline, SGEs: []verbs.SGE{{Buf: b}}, Remote: e.peerRing()}}
	}
	return orContext(ctx, e.stream.Transfer(t, ctx.Done()))
}

func (e *end) awaitHello(ctx context.Context) (ringwire.Hello, error) {
	n, err := e.awaitNotice(ctx)
	if err != nil {
		return ringwire.Hello{}, err
	}
	if n > ringwire.MaxHello {
		return ringwire.Hello{}, violation(fmt.Sprintf("it announced a hello of %d bytes", n))
	}
	h, err := ringwire.ParseHello(slices.Clone(e.in.mem.Bytes()[:n]))
	if err != nil {
		return h, violation(err.Error())
	}
	return h, nil
}

// stay is the choice of none of the offers. Offer i is choice i+1.
const stay = 0

func (e *end) sendChoice(ctx context.Context, choice int) error {
	return orContext(ctx, e.stream.Transfer(&ring.Transfer{Notify: true, Notice: uint32(choice)}, ctx.Done()))
}

func (e *end) awaitNotice(ctx context.Context) (uint32, error) {
	n, err := e.stream.NextNotice(ctx.Done())
	return n, orContext(ctx, notEOF(err))
}
