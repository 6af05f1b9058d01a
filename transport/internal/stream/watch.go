package stream

import (
	"context"
	"sync/atomic"
	"time"
)

// takeoverDelay is how long a stream may go unpolled before it is watched again.
const takeoverDelay = time.Millisecond

type takeover struct {
	timer   *time.Timer
	delay   atomic.Int64 // a time.Duration
	running bool
	seen    uint32 // the stream's activity when the timer was set
}

func (t *takeover) restart() { t.timer.Reset(time.Duration(t.delay.Load())) }

// background is the goroutine that sleeps on the completion queue. It ends when
// the endpoint is closed.
func (s *Stream) background() {
	for {
		err := s.cq.Wait(context.Background())
		s.mu.Lock()
		if err != nil {
			s.failLocked(err)
			s.mu.Unlock()
			return
		}
		s.armed = false
		if s.watched {
			s.sweepLocked()
			s.armLocked()
		} else if !s.spinning {
			s.pollLocked()
		}
		s.feedLocked()
		over := s.ending
		s.mu.Unlock()
		if over {
			return
		}
	}
}

func (s *Stream) pollLocked() {
	if s.e.Poll() {
		s.changedLocked()
	}
}

// watchLocked makes sure that the next arrival is noticed at once.
func (s *Stream) watchLocked() {
	s.armOrDeferLocked()
	s.feedLaterLocked()
}

func (s *Stream) armOrDeferLocked() {
	if s.spinning {
		s.watchAfterSpin = true
		return
	}
	s.watched = true
	s.armLocked()
}

func (s *Stream) armLocked() {
	if s.armed || s.e.Err() != nil {
		return
	}
	s.armed = true
	if err := s.cq.Arm(); err != nil {
		s.failLocked(err)
	} else if s.e.Drain() {
		s.changedLocked()
	}
}

// unwatchLocked leaves the polling to callers, for as long as they keep it up.
func (s *Stream) unwatchLocked() {
	if !s.watched || s.ending || s.seat.taken {
		return
	}
	s.watched = false
	if s.cfg.CheapArm {
		s.cq.Disarm()
		s.armed = false
	}
	if t := &s.takeover; !t.running {
		t.running, t.seen = true, s.activity
		if t.timer == nil {
			t.timer = time.AfterFunc(time.Hour, s.takeOver) // which reads t.timer without the mutex
		}
		t.restart()
	}
}

func (s *Stream) takeOver() {
	refreshSpinLimit()
	t := &s.takeover
	if !s.mu.TryLock() { // a caller is at work, and should not be made to wait
		t.restart()
		return
	}
	defer s.mu.Unlock()
	if !s.watched && !s.ending && (s.spinning || s.activity != t.seen) {
		t.seen = s.activity
		t.restart()
		return
	}
	t.running = false
	s.armOrDeferLocked()
	s.feedLocked()
}

// sentLocked follows a call that may have left the engine with something to
// send later, which needs someone to poll.
func (s *Stream) sentLocked() {
	if s.e.Err() != nil {
		s.changedLocked()
	}
	if !s.e.Backlog() || s.watched {
		return
	}
	if s.pollLocked(); s.e.Backlog() {
		s.armOrDeferLocked()
	}
	s.feedLaterLocked()
}
