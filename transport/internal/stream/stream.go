// Package stream makes the ring protocol's state machine into something that
// goroutines can share and block on: it decides who polls, when to spin and when
// to sleep, and keeps deadlines, keepalives and the order of teardown.
//
// One mutex guards the engine and the queue pair. A goroutine that has to wait
// polls for itself, spins for a while, then arms the completion queue and parks.
// The stream's one background goroutine sleeps on that queue, polls when it
// fires, and wakes whoever can go on. The stream is called watched while it is
// meant to stay armed. When callers poll for themselves it is not, which spares
// the peer a wake-up for each message, and a timer watches it again once they
// have stopped. With many busy streams, one sweeper looks at all their queues in
// place of the sleeps.
package stream

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringrpc/ringrpc/internal/link"
	"github.com/ringrpc/ringrpc/transport/internal/ring"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

// Config is what a stream is made of.
type Config struct {
	// Engine has been started, and Queue is its completion queue.
	Engine   *ring.Engine
	Queue    verbs.CompletionQueue
	CheapArm bool
	// Device is set for an RDMA device, and FitSpin if Spin may be stretched to
	// suit a slow one.
	Device, FitSpin bool

	// Spin and KeepAlive are off unless positive.
	Spin, KeepAlive time.Duration
	CloseTimeout    time.Duration

	// ReleaseDevice closes the endpoint and all else that holds the device.
	// It is called once, soon after the connection ends for any reason.
	ReleaseDevice func()
	// FreeMemory is called once after that, when the stream has been closed and
	// no call is using its memory.
	FreeMemory func()
}

// A Stream is safe for concurrent use. Its errors are bare causes: the caller
// adds the operation and the addresses.
type Stream struct {
	cfg Config
	cq  verbs.CompletionQueue

	// stirred tells the spinner that someone else has changed the state.
	stirred atomic.Bool
	// released is closed when ReleaseDevice has returned.
	released chan struct{}

	mu sync.Mutex
	e  *ring.Engine

	// Who is using what, outside the mutex.
	spinning bool // the completion queue
	reading  bool // the ring, for a reader or the sink
	writing  bool // the turn to write, and perhaps staging memory
	inWindow bool // the peer's ring

	parked []parked
	spare  []chan struct{}

	watched, armed bool
	watchAfterSpin bool
	activity       uint32 // counts callers' polls, for the takeover timer
	spins          uint32
	takeover       takeover
	backoff        backoff
	seat           seat
	device         device
	readStreak     int // reads in a row that did not park

	readDeadline, writeDeadline deadline
	keepalive                   keepalive

	sink      link.Sink
	sinkEnded bool
	feedSoon  bool // a goroutine is on its way to feed the sink

	readShut bool // CloseRead has been called
	closed   bool
	linger   *time.Timer
	ending   bool  // the engine has failed and teardown has begun
	broken   error // the engine's error, as callers get it
	reported bool  // a caller has been given it
	gone     bool  // released is closed
	freed    bool

	closeTimeout time.Duration
	resetOnClose bool

	stalls uint64
}

// New starts a stream, which then owns all that cfg names. It must be closed or
// aborted.
func New(cfg Config) *Stream {
	s := &Stream{cfg: cfg, cq: cfg.Queue, e: cfg.Engine, closeTimeout: cfg.CloseTimeout, released: make(chan struct{})}
	s.takeover.delay.Store(int64(takeoverDelay))
	if cfg.Device && cfg.FitSpin {
		s.device.untimed = timedPosts
	}
	refreshSpinLimit()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startKeepaliveLocked()
	s.watchLocked()
	go s.background()
	return s
}

// Counters are the engine's counters and the number of writes that had to wait
// for room in the peer's ring.
type Counters struct {
	ring.Counters
	Stalls uint64
}

// Counters returns the stream's counters.
func (s *Stream) Counters() Counters {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Counters{s.e.Counters(), s.stalls}
}

var totalStalls atomic.Uint64

// TotalStalls returns the sum of Stalls over all streams there have been.
func TotalStalls() uint64 { return totalStalls.Load() }
