package stream

import (
	"runtime"
	"time"
)

// Spinning on an RDMA device differs from spinning on the built-in providers. Each
// poll is a call into C, and a software device does its work on kernel threads,
// which need a core and take far longer than an adapter.

const (
	// Spin and takeoverDelay suit a device that takes a post within quickPost. For
	// a slower one they are stretched in proportion, up to these factors.
	quickPost          = time.Microsecond
	maxSpinStretch     = 60
	maxTakeoverStretch = 16
	timedPosts         = 8

	// pausePeriod is under the 10 ms after which the runtime preempts a goroutine.
	// If it finds one in C, it takes the processor away and then wakes its monitor
	// thread every 20 µs for a while, which with a spinner would be for ever.
	pausePeriod = 4 * time.Millisecond
	// keepCore is the part of its time for which a spinner keeps its core to itself.
	keepCore = 20
)

type device struct {
	untimed  int // posts that are still to be timed
	quickest time.Duration
	paused   time.Duration // when the spinner last let the scheduler run, since epoch
}

// timedWriteLocked writes, and learns from the first few posts how slow the device is.
func (s *Stream) timedWriteLocked(head, body []byte) {
	d, posts, start := &s.device, s.e.Counters().Posts, time.Now()
	s.e.Write(head, body)
	if s.e.Counters().Posts == posts {
		return
	}
	if took := time.Since(start); d.untimed == timedPosts || took < d.quickest {
		d.quickest = took
	}
	if d.untimed--; d.untimed == 0 {
		stretch := max(d.quickest/quickPost, 1)
		s.cfg.Spin *= min(stretch, maxSpinStretch)
		s.takeover.delay.Store(int64(takeoverDelay * min(stretch, maxTakeoverStretch)))
	}
}

// pauseLocked lets the scheduler run, if it is time for that, and reports whether
// it has let go of the mutex.
func (s *Stream) pauseLocked() bool {
	now := time.Since(epoch)
	if now-s.device.paused < pausePeriod {
		return false
	}
	s.device.paused = now
	s.mu.Unlock()
	runtime.Gosched()
	s.mu.Lock()
	return true
}
