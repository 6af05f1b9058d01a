package stream

import (
	"runtime"
	"slices"
	"sync"
	"time"
)

// When a process has far more busy streams than processors, they cannot each spin,
// and a wake-up through the kernel costs several times what a small call does. One
// goroutine, the sweeper, then spins for all of them. It only looks: the work is
// done by each stream's background goroutine, so it spreads over the processors and
// a large message holds up no other stream.

const (
	// A sweep starts when crowdPerProcessor streams for each processor have been
	// woken for data within a crowdWindow, and ends when half as many are left.
	crowdPerProcessor = 8
	crowdWindow       = 4 * time.Millisecond
	// maxSwept bounds the time of one pass. Further streams sleep as usual.
	maxSwept = 4096
	// sweptQuiet is how long a stream stays in the sweep without an arrival.
	sweptQuiet = 20 * time.Millisecond
	// wakeCost is about what it costs to put a stream to sleep and wake it. A sweep
	// that finds nothing goes on for that much for each stream, beyond Spin.
	wakeCost = 4 * time.Microsecond
	// pollerPeriod is how often the sweeper lets Go's network poller run.
	pollerPeriod = 250 * time.Microsecond
)

var sweeper sweep

type sweep struct {
	mu      sync.Mutex
	running bool
	members int       // streams in the sweep, waiting or at work
	joining []*Stream // those that have begun to wait since the last pass
	window  time.Duration
	woken   int // streams woken in that window
}

// seat is a stream's place in the sweep.
type seat struct {
	taken  bool          // under the stream's mutex
	window time.Duration // when it was last counted; under the sweep's mutex
	since  time.Duration // when it began to wait; the sweeper's
	found  chan bool     // ends a wait: true for an arrival, false to leave the sweep
}

// sweepLocked lets the sweeper watch the stream, which has just been woken and is
// not armed, for as long as that is worth while. To everyone else it is a long spin.
func (s *Stream) sweepLocked() {
	if !s.cfg.CheapArm || s.cfg.Spin <= 0 || s.spinning || s.ending {
		return
	}
	if s.pollLocked(); s.e.Unread() == 0 || !sweeper.join(s) {
		return
	}
	s.seat.taken, s.spinning = true, true
	for found := true; found && !s.ending; {
		s.feedLocked()
		s.mu.Unlock()
		found = sweeper.await(s)
		if s.stirred.Load() {
			s.stirred.Store(false)
		}
		s.mu.Lock()
		if s.e.Poll() {
			s.wakeLocked()
		}
	}
	sweeper.leave()
	s.seat.taken, s.spinning, s.watchAfterSpin = false, false, false
	s.wakeLocked()
}

func crowd() int { return crowdPerProcessor * int(process.limit.Load()+1) }

// join counts a wake-up of s, and reports whether s is now a member.
func (w *sweep) join(s *Stream) bool {
	if process.limit.Load() == 0 {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.running {
		if now := time.Since(epoch); now > w.window+crowdWindow {
			w.window, w.woken = now, 0
		}
		if s.seat.window == w.window {
			return false
		}
		s.seat.window = w.window
		if w.woken++; w.woken != crowd() { // so at most once in a window
			return false
		}
		w.running = true
		go w.run(s.cfg.Spin)
	}
	if w.members >= maxSwept {
		return false
	}
	w.members++
	if s.seat.found == nil {
		s.seat.found = make(chan bool, 1)
	}
	return true
}

func (w *sweep) leave() {
	w.mu.Lock()
	w.members--
	w.mu.Unlock()
}

// await parks until s may have work, or else returns false when it is to leave.
func (w *sweep) await(s *Stream) bool {
	w.mu.Lock()
	if !w.running {
		w.mu.Unlock()
		return false
	}
	w.joining = append(w.joining, s)
	w.mu.Unlock()
	return <-s.seat.found
}

// run is the sweeper.
func (w *sweep) run(spin time.Duration) {
	var waiting []*Stream
	defer func() { w.stop(waiting) }()
	poller, err := newPollerTurn()
	if err != nil {
		return // out of descriptors: the streams sleep as usual
	}
	defer poller.close()
	process.spinners.Add(1)
	defer process.spinners.Add(-1)

	began := time.Since(epoch)
	for lastFound, polled := began, began; ; {
		var members int
		var found bool
		now := time.Since(epoch)
		waiting, members = w.admit(waiting, now)
		if waiting, found = pass(waiting, now); found {
			lastFound = now
		}
		switch {
		case now-lastFound > spin+time.Duration(members)*wakeCost, members <= crowd()/2 && now-began > crowdWindow:
			return
		case now-polled > pollerPeriod:
			if poller.take() != nil {
				return
			}
			polled = time.Since(epoch)
			lastFound += polled - now // that time was not spent looking
		case found:
			runtime.Gosched()
		default:
			yieldCore() // the peers may be waiting for it
			runtime.Gosched()
		}
	}
}

// admit adds the streams that have begun to wait, and counts the members.
func (w *sweep) admit(waiting []*Stream, now time.Duration) (_ []*Stream, members int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.joining {
		s.seat.since = now
	}
	waiting = append(waiting, w.joining...)
	w.joining = slices.Delete(w.joining, 0, len(w.joining))
	return waiting, w.members
}

// pass looks at each stream once, and returns those that go on waiting.
func pass(waiting []*Stream, now time.Duration) (_ []*Stream, found bool) {
	waiting = slices.DeleteFunc(waiting, func(s *Stream) bool {
		ready := s.cq.Ready() || s.stirred.Load()
		if !ready && now-s.seat.since <= sweptQuiet {
			return false
		}
		found = found || ready
		s.seat.found <- ready
		return true
	})
	return waiting, found
}

func (w *sweep) stop(waiting []*Stream) {
	w.mu.Lock()
	w.running = false
	waiting = append(waiting, w.joining...)
	w.joining = nil
	w.mu.Unlock()
	for _, s := range waiting {
		s.seat.found <- false
	}
}
