package stream

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/ringrpc/ringrpc/transport/verbs"
)

// keepalive looks at the count of signals heard three times in each keepalive
// period, so that the data path reads no clock. After one silent third it pings,
// and after another it gives up: within a period of the last signal.
type keepalive struct {
	timer  *time.Timer
	heard  uint64
	pinged bool
}

func (s *Stream) startKeepaliveLocked() {
	if s.cfg.KeepAlive > 0 {
		s.keepalive.timer = time.AfterFunc(s.cfg.KeepAlive/3, s.checkPeer)
	}
}

func (s *Stream) checkPeer() {
	refreshSpinLimit()
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.feedLocked()
	k := &s.keepalive
	if k.pinged {
		// The answer may be waiting, if it is this process that was held up.
		if s.e.Drain() {
			s.changedLocked()
		}
	}
	if s.ending {
		return
	}
	switch heard := s.e.Counters().Heard; {
	case heard != k.heard:
		k.heard, k.pinged = heard, false
	case !k.pinged:
		k.pinged = true
		s.e.Ping()
		s.sentLocked()
	default:
		s.failLocked(&verbs.Error{
			Cause:  fmt.Sprintf("the peer did not answer a keepalive (KeepAlive is %v)", s.cfg.KeepAlive),
			Remedy: "check that its process is running and the link is up",
			Err:    verbs.ErrUnreachable,
		})
		return
	}
	k.timer.Reset(s.cfg.KeepAlive / 3)
}

// firstNudge is how long an initiator waits for the answer to its first Send
// before it suspects that the Send lies unread. The wait then doubles.
const firstNudge = 20 * time.Millisecond

// Greet opens an iWARP connection from the initiator's side: it posts the
// zero-length Send and waits for the answer.
func (s *Stream) Greet(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.e.Greet()
	s.sentLocked()
	for wait := firstNudge; ; wait *= 2 {
		try, cancel := context.WithTimeout(ctx, wait)
		err := s.hearLocked(try)
		cancel()
		if err == nil || s.ending || s.closed {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		s.e.Nudge()
		s.sentLocked()
	}
}

// AwaitGreeting is the responder's side of Greet. Nothing may be written before
// it has returned.
func (s *Stream) AwaitGreeting(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hearLocked(ctx)
}

func (s *Stream) hearLocked(ctx context.Context) error {
	// No spinning: the peer is asleep, and may need this very core to wake on.
	w := want{goal: toHear}
	if s.watchLocked(); !s.holdsLocked(w) && !s.parkLocked(w, ctx.Done()) {
		return ctx.Err()
	}
	switch {
	case s.e.Counters().Heard > 0:
		return nil
	case s.closed:
		return net.ErrClosed
	}
	return s.brokenLocked()
}
