package transport

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"github.com/ringrpc/ringrpc/internal/ringwire"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

// offers are a listener's tokens that have been given out and not yet shown.
type offers struct {
	mu   sync.Mutex
	open map[ringwire.Token]*offer
}

// An offer belongs to the handshake that made it, which collects the outcome.
type offer struct {
	ringwire.Offer
	ctx     context.Context // ends when the offer is withdrawn
	settled chan struct{}   // closed once an offer that was taken has an outcome
	end     *end
	err     error
}

func (s *offers) add(ctx context.Context, place ringwire.Offer) *offer {
	o := &offer{Offer: place, ctx: ctx, settled: make(chan struct{})}
	_, _ = rand.Read(o.Token[:]) // it never fails
	_, _ = rand.Read(o.Proof[:])
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[ringwire.Token]*offer{}
	}
	s.open[o.Token] = o
	return o
}

// take returns the offer of network that has the token, once.
func (s *offers) take(token ringwire.Token, network ringwire.Networks) *offer {
	s.mu.Lock()
	defer s.mu.Unlock()
	o := s.open[token]
	if o == nil || o.Network != network {
		return nil
	}
	delete(s.open, token)
	return o
}

// redeem takes over a request that shows a token.
func (l *listener) redeem(ep verbs.Endpoint, network ringwire.Networks, peer ringwire.Greeting) error {
	o := l.offers.take(peer.Token, network)
	if o == nil {
		// Most often the loser of a dialler's race, so not worth a warning.
		return l.refuse(ep, ringwire.BadToken, nil)
	}
	defer close(o.settled)
	o.end, o.err = accept(o.ctx, ep, network, l.cfg, peer, func(own *ringwire.Greeting) {
		own.Features |= ringwire.HasToken
		own.Token = o.Proof
	})
	return nil
}

// offerBetter takes over first, offers its dialler the faster networks that c
// leaves open, and returns the end that the dialler chooses.
func (l *listener) offerBetter(ctx context.Context, first *end, c *choice) (final *end, err error) {
	wanted := c.open()
	var hello ringwire.Hello
	var made []*offer
	open, withdraw := context.WithCancel(ctx)
	for _, place := range l.placesFor(c, first.local) {
		o := l.offers.add(open, place)
		made, hello.Offers = append(made, o), append(hello.Offers, o.Offer)
	}
	for _, p := range providers {
		if wanted&^c.open()&p.bit != 0 {
			hello.Declines = append(hello.Declines, ringwire.Decline{Network: p.bit, Reason: c.reasons[p.bit].Error()})
		}
	}

	final, err = l.awaitChoice(ctx, first, c, &hello, made)
	withdraw()
	for _, o := range made {
		if l.offers.take(o.Token, o.Network) == nil {
			<-o.settled
		}
		if o.end != nil && o.end != final {
			o.end.discard()
		}
		if statusOf(o.err) != ringwire.Failed {
			c.failed(o.Network, o.err) // our own shortage
		}
	}
	switch {
	case err != nil:
		first.discard()
		if c.fault != nil {
			err = c.fault
		}
		return nil, err
	case final != first:
		first.stream.Shut()
	case c.open()&ringwire.RDMA != 0:
		c.failed(ringwire.RDMA, errors.New("the dialler could not connect to any of this host's RDMA addresses"))
	}
	c.against(ringwire.SHM, errors.New("the dialler is on another host, in another network namespace, or of another user"))
	return final, nil
}

func (l *listener) awaitChoice(ctx context.Context, first *end, c *choice, hello *ringwire.Hello, made []*offer) (*end, error) {
	if err := first.sendHello(ctx, hello); err != nil {
		return nil, err
	}
	choice, err := first.awaitNotice(ctx)
	switch {
	case err != nil:
		return nil, err
	case choice == stay && c.open()&ringwire.IWARP != 0:
		return first, nil
	case choice == stay || choice > uint32(len(made)):
		return nil, violation(fmt.Sprintf("it made choice %d, which was not on offer", choice))
	}
	select {
	case <-made[choice-1].settled:
		return made[choice-1].end, made[choice-1].err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
