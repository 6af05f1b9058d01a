// Package flow is the receiver's bookkeeping for a stream's flow control.
//
// A sender starts a message only when it has credit for all of it. If it has
// too little it asks, once, and waits.
package flow

import "sync/atomic"

const (
	// overhead is added to each message, so that empty ones are bounded too.
	overhead = 64
	// A window grows to hold pipelineDepth large messages, up to maxPipeline.
	pipelineDepth = 4
	maxPipeline   = 4 << 20
	// A window of small messages doubles, up to maxDoubled, while its reader keeps up.
	maxDoubled = 1 << 20
)

// Cost returns the credit that a message of the given size takes.
func Cost(size int) int64 { return int64(size) + overhead }

// A Reserve is the memory from which the windows of one connection grow. It is
// safe for concurrent use.
type Reserve struct{ left atomic.Int64 }

// Add puts n bytes into the reserve.
func (r *Reserve) Add(n int64) { r.left.Add(n) }

func (r *Reserve) take(n int64) bool {
	for {
		left := r.left.Load()
		if left < n {
			return false
		}
		if r.left.CompareAndSwap(left, left-n) {
			return true
		}
	}
}

// A Window bounds the unread messages of one stream.
type Window struct {
	reserve  *Reserve
	size     int64
	borrowed int64 // the part of size that came from the reserve
	credit   int64 // granted, and not yet used
	unread   int64
	wanted   int64 // what the sender has asked for, or 0
}

// NewWindow returns a window whose sender starts with size bytes of credit.
func NewWindow(size int64, r *Reserve) Window {
	return Window{reserve: r, size: size, credit: size}
}

// Arrive records the start of a message, and reports whether it had credit.
func (w *Window) Arrive(cost int64) bool {
	if cost > w.credit {
		return false
	}
	w.credit -= cost
	w.unread += cost
	w.wanted = 0
	return true
}

// Read records that the application has taken a message.
func (w *Window) Read(cost int64) { w.unread -= cost }

// Ask records what the next message needs. It reports false for a second Ask
// about the same message.
func (w *Window) Ask(cost int64) bool {
	first := w.wanted == 0
	w.wanted = cost
	return first
}

// Grant returns the credit to send now, often 0. reading says whether the
// application is waiting for a message; if so, and nothing is unread, the next
// message is let in whatever its size.
func (w *Window) Grant(reading bool) int64 {
	starved := reading && w.unread == 0
	short := w.wanted - w.credit
	if short > 0 {
		w.grow(starved)
	}
	grant := w.size - w.credit - w.unread
	switch {
	case short > 0 && starved:
		grant = max(grant, short)
	case short > 0 && w.unread == 0 && grant >= short:
	case grant < w.size/4:
		return 0
	}
	w.credit += grant
	return grant
}

func (w *Window) grow(starved bool) {
	var target int64
	switch {
	case w.wanted > w.size/pipelineDepth:
		target = max(w.wanted, min(pipelineDepth*w.wanted, maxPipeline))
	case starved:
		target = min(2*w.size, maxDoubled)
	}
	if more := target - w.size; more > 0 && w.reserve.take(more) {
		w.size += more
		w.borrowed += more
	}
}

// Close returns what the window borrowed. It must not be used afterwards,
// except to be closed again.
func (w *Window) Close() {
	w.reserve.Add(w.borrowed)
	w.borrowed = 0
}
