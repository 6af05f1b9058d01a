package stream

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/ringrpc/ringrpc/internal/link"
)

// At most GOMAXPROCS-1 goroutines spin in the process, so that a processor is
// always free for timers, the network poller and everyone else.
var spinners, spinLimit atomic.Int32

func refreshSpinLimit() {
	if limit := int32(runtime.GOMAXPROCS(0) - 1); spinLimit.Load() != limit {
		spinLimit.Store(limit)
	}
}

// backoff stops a stream from spinning while that does not pay: each spin that
// runs out doubles the number of waits that go straight to sleep.
type backoff struct {
	penalty, skip int
}

const maxPenalty = 1024

func (b *backoff) allow() bool {
	if b.skip > 0 {
		b.skip--
		return false
	}
	return true
}

func (b *backoff) paid() { b.penalty -= (b.penalty + 7) / 8 }

func (b *backoff) wasted() {
	b.skip = b.penalty
	b.penalty = min(2*b.penalty+1, maxPenalty)
}

// bytesPerTick makes a spinner that is kept busy by the peer look at the clock.
const bytesPerTick = 16 << 10

var epoch = time.Now()

// spinLocked polls until w holds or, if it is given, until is done, in which
// case it also feeds the sink. It reports false if it may not spin or gives up.
func (s *Stream) spinLocked(w want, until link.Waiter) (ok bool) {
	if s.spinning || s.ending || s.cfg.Spin <= 0 || !s.backoff.allow() {
		return false
	}
	if spinners.Add(1) > spinLimit.Load() {
		spinners.Add(-1)
		return false
	}
	s.unwatchLocked()
	s.spinning = true
	s.activity++

	clock := spinClock{budget: s.cfg.Spin, stride: 4}
	if s.cfg.CheapArm {
		clock.stride = 256 // Ready is a load, far cheaper than the clock
	}
	for live := true; live && !ok && !s.ending; {
		s.mu.Unlock()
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
			clock.left += s.feedArrivedLocked() / bytesPerTick
			ok = until.Done()
		}
	}

	s.spinning = false
	spinners.Add(-1)
	if ok {
		s.backoff.paid()
	} else {
		s.backoff.wasted()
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

// spinClock bounds a spin by time. It reads the clock only now and then, and not
// at all during a short spin.
type spinClock struct {
	budget, end  time.Duration
	stride, left int
	started      bool
	out          bool
}

func (c *spinClock) tick() bool {
	if c.left++; c.left < c.stride {
		return !c.out
	}
	return c.look()
}

func (c *spinClock) look() bool {
	c.left = 0
	now := time.Since(epoch)
	if !c.started {
		c.started, c.end = true, now+c.budget
	}
	c.out = now >= c.end
	return !c.out
}
