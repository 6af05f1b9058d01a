package transport

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/ringrpc/ringrpc/internal/ringwire"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

const (
	// maxHandshakes is the most that a listener runs at once. At that limit one
	// that has had handshakeGrace makes way, so silent peers cannot shut others out.
	maxHandshakes  = 1024
	handshakeGrace = time.Second
	// retryPause is the wait before another try at something that is short.
	retryPause = 20 * time.Millisecond
)

// handshakes are those under way at one listener.
type handshakes struct {
	mu      sync.Mutex
	running list.List // of handshake, oldest first
}

type handshake struct {
	began  time.Time
	cancel context.CancelFunc
}

// enter returns a place for a new handshake, or nil if there is none yet.
func (h *handshakes) enter(cancel context.CancelFunc) *list.Element {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.running.Len() >= maxHandshakes {
		oldest := h.running.Front()
		if time.Since(oldest.Value.(handshake).began) < handshakeGrace {
			return nil
		}
		h.running.Remove(oldest).(handshake).cancel()
	}
	return h.running.PushBack(handshake{time.Now(), cancel})
}

func (h *handshakes) leave(place *list.Element) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.running.Remove(place)
}

// begin waits for a place and runs one handshake with peer in the background. run
// is called even if the listener closes, with a context that has ended.
func (l *listener) begin(peer net.Addr, run func(ctx context.Context) error) {
	base, displace := context.WithCancel(l.ctx)
	place := l.handshakes.enter(displace)
	for ; place == nil && l.pause(retryPause); place = l.handshakes.enter(displace) { //nolint:revive // the clauses do the work
	}
	l.spawn(base, peer, func(ctx context.Context) error {
		defer displace()
		if place != nil {
			defer l.handshakes.leave(place)
		}
		return run(ctx)
	})
}

// spawn runs a handshake within its time limit, and logs its failure.
func (l *listener) spawn(ctx context.Context, peer net.Addr, run func(ctx context.Context) error) {
	l.workers.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, l.cfg.HandshakeTimeout)
		defer cancel()
		err := run(ctx)
		switch {
		case err == nil, l.ctx.Err() != nil, gaveUp(err):
			return
		case errors.Is(err, context.DeadlineExceeded):
			err = fmt.Errorf("it did not finish the handshake within %v: %w", l.cfg.HandshakeTimeout, err)
		}
		l.cfg.warn("ringrpc: turned a peer away", explainShortage(err), peer)
	})
}

// gaveUp reports whether err says only that a dialler went away, as cancelled
// dials and health checks do.
func gaveUp(err error) bool {
	return errors.Is(err, verbs.ErrDisconnected) || errors.Is(err, context.Canceled)
}

// pause waits, and reports false if the listener has been closed.
func (l *listener) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-l.ctx.Done():
		return false
	}
}

// refuse rejects a request, closes ep and returns why.
func (l *listener) refuse(ep verbs.Endpoint, status ringwire.Status, why error) error {
	sendRejection(ep, status, l.cfg)
	_ = ep.Close()
	return why
}

// answer takes over a request that arrived on network with the greeting peer, and
// delivers the connection that comes of it.
func (l *listener) answer(ctx context.Context, ep verbs.Endpoint, network ringwire.Networks, peer ringwire.Greeting) error {
	// Only a request by TCP can be told of other networks, and be moved.
	hello := network == ringwire.IWARP && peer.Features&ringwire.HasHello != 0
	possible := network
	if hello {
		possible = peer.Networks
	}
	switch {
	case !hello && peer.Features&ringwire.HasHello != 0 && peer.Networks&ringwire.IWARP == 0:
		// A dialler's TCP socket has reached an iWARP device, and it may not stay
		// on that. The refusal tells it to come again by its own device.
		return l.refuse(ep, ringwire.NoCommonNetwork, nil)
	case possible&l.cfg.allowed == 0:
		return l.refuse(ep, ringwire.NoCommonNetwork, fmt.Errorf("it wants %s, and this listener allows %s", networkNames(possible), networkNames(l.cfg.allowed)))
	case l.full():
		return l.refuse(ep, ringwire.Busy, fmt.Errorf("%d connections already wait for Accept (ListenConfig.Backlog)", l.backlog))
	}
	e, err := accept(ctx, ep, network, l.cfg, peer, func(own *ringwire.Greeting) {
		if hello {
			own.Features |= ringwire.HasHello
		}
	})
	if err != nil {
		return err
	}
	c := newChoice(l.cfg)
	c.against(ringwire.AllNetworks&^possible, errors.New("the dialler did not ask for it: it has no such device, or its settings leave it out"))
	final := e
	if hello {
		if final, err = l.offerBetter(ctx, e, c); err != nil {
			return err
		}
	}
	l.deliver(newRingConn(final, e.local, e.remote, c.made(final.network, e.remote)))
	return nil
}
