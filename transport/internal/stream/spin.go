package stream

import (
	"time"

	"github.com/ringrpc/ringrpc/internal/link"
)

const (
	// bytesPerTick makes a spinner that is kept busy by the peer look at the clock.
	bytesPerTick = 16 << 10
	// maxRenewals is how often arriving data can start a spin's time afresh. A
	// spinner does not see its context end, so that must not go on for long.
	maxRenewals = 10
	// spinsPerYield is how often a stream whose spins enter no system call offers its
	// core to other threads. The kernel would make them wait for milliseconds. More
	// often than this, it slows a connection that has many callers.
	spinsPerYield = 512
)

// spinLocked polls until w holds or, if it is given, until is done, in which
// case it also feeds the sink. It reports false if it may not spin or gives up.
func (s *Stream) spinLocked(w want, until link.Waiter) (ok bool) {
	if s.spinning || s.ending || s.cfg.Spin <= 0 || !s.backoff.allow() {
		return false
	}
	if s.cfg.Device && s.pauseLocked() {
		if until == nil && s.holdsLocked(w) || until != nil && until.Done() {
			return true
		}
		if s.spinning || s.ending || until != nil && s.hungryLocked() {
			return false
		}
	}
	s.unwatchLocked()
	s.spinning = true
	s.activity++

	clock := spinClock{budget: s.cfg.Spin, yields: s.cfg.Device, stride: 4}
	if s.cfg.CheapArm {
		clock.stride = 512 // Ready is a load, far cheaper than the clock
	}
	s.spins++
	yield := s.cfg.CheapArm && s.spins%spinsPerYield == 0
	for live := true; live && !ok && !s.ending; yield = false {
		s.mu.Unlock()
		if yield {
			yieldCore()
		}
		for !s.cq.Ready() && !s.stirred.Load() && (until == nil || !until.Done()) && clock.tick() { //nolint:revive // the condition does the work
		}
		live = clock.tick()
		if s.stirred.Load() {
			s.stirred.Store(false)
		}
		s.mu.Lock()
		if s.e.Poll() {
			s.wakeLocked()
		}
		if until == nil {
			ok = s.holdsLocked(w)
		} else {
			clock.fed(s.feedArrivedLocked())
			ok = until.Done()
		}
	}

	s.spinning = false
	if clock.started {
		process.spinners.Add(-1)
	}
	if clock.wasted {
		s.backoff.wasted(clock.budget)
	} else if ok {
		s.backoff.paid()
	}
	if s.ending {
		s.wakeLocked()
	} else if s.watchAfterSpin || len(s.parked) > 0 || s.e.Backlog() {
		s.watchLocked()
	} else if until == nil {
		s.feedLaterLocked()
	}
	s.watchAfterSpin = false
	return ok
}

// spinClock bounds a spin by time. It reads the clock only now and then. A short
// spin does not read it at all, nor count towards the process's spinners.
type spinClock struct {
	budget, end  time.Duration
	stride, left int
	renewals     int
	yields       bool // to other threads, once it has spun for a while
	started      bool
	busy         bool // a large piece of data has come since end was set
	out, wasted  bool
}

func (c *spinClock) tick() bool {
	if c.left++; c.left < c.stride {
		return !c.out
	}
	return c.look()
}

func (c *spinClock) fed(n int) {
	if n >= bytesPerTick {
		c.left += n / bytesPerTick
		c.busy = true
	}
}

func (c *spinClock) look() bool {
	c.left = 0
	switch now := time.Since(epoch); {
	case !c.started:
		c.started, c.end = true, now+c.budget
		c.out = process.spinners.Add(1) > process.limit.Load()
	case c.out:
	case now < c.end:
		if c.yields && now > c.end-c.budget+c.budget/keepCore {
			yieldCore()
		}
	case c.busy && c.renewals < maxRenewals:
		c.busy, c.end = false, now+c.budget
		c.renewals++
	default:
		c.out, c.wasted = true, !c.busy
	}
	return !c.out
}
