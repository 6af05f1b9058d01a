package stream

import (
	"runtime"
	"sync/atomic"
	"time"
)

// process is what all streams know about spinning.
var process struct {
	// At most limit goroutines, GOMAXPROCS-1, are in long spins, so that a
	// processor is free for timers, the network poller and everyone else.
	spinners, limit atomic.Int32
	// nextTrial is when, since epoch, a stream without credit may spin again.
	nextTrial atomic.Int64
	// rest is the pause after the next failed trial, as a multiple of its length.
	rest atomic.Int32
}

var epoch = time.Now()

func refreshSpinLimit() {
	if limit := int32(runtime.GOMAXPROCS(0) - 1); process.limit.Load() != limit {
		process.limit.Store(limit)
	}
}

// backoff stops a stream from spinning while that does not pay.
//
// Spins that pay earn credit, and those that run out lose it. Without credit a
// spin is a trial. Each failed trial doubles the number of the stream's waits that
// go straight to sleep, and holds up the trials of all other streams, of which
// there may be thousands.
type backoff struct {
	credit        int
	penalty, skip int
}

const (
	maxCredit  = 32
	wasteCost  = 8
	maxPenalty = 1024
	maxRest    = 63
)

func (b *backoff) allow() bool {
	switch {
	case process.spinners.Load() >= process.limit.Load():
		return false
	case b.credit > 0:
		return true
	case b.skip > 0:
		b.skip--
		return false
	}
	return int64(time.Since(epoch)) >= process.nextTrial.Load()
}

func (b *backoff) paid() {
	b.penalty -= (b.penalty + 7) / 8
	if b.credit == maxCredit {
		return
	}
	if b.credit++; b.credit == maxCredit {
		process.rest.Store(0)
	}
}

func (b *backoff) wasted(length time.Duration) {
	if b.credit = max(b.credit-wasteCost, 0); b.credit > 0 {
		return
	}
	b.skip = b.penalty
	b.penalty = min(2*b.penalty+1, maxPenalty)
	rest := process.rest.Load() // a lost update does no harm
	process.rest.Store(min(2*rest+1, maxRest))
	process.nextTrial.Store(int64(time.Since(epoch) + time.Duration(rest)*length))
}
