// Package flow is the receiver's bookkeeping for a stream's flow control.
//
// A sender starts a message only when it has credit for all of it. If it has
// too little it asks, once, and waits.
package flow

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

// A Window bounds the unread messages of one stream.
type Window struct {
	reserve *Reserve
	retry   func()
	loan    *loan // for a message that is larger than the window
	size    int64
	grown   int64 // the part of size that came from the reserve
	credit  int64 // granted, and not yet used
	unread  int64
	wanted  int64 // what the sender has asked for, or 0
}

// NewWindow returns a window whose sender starts with size bytes of credit.
// It calls retry, on a new goroutine, when memory that Grant lacked has come free.
func NewWindow(size int64, r *Reserve, retry func()) Window {
	return Window{reserve: r, retry: retry, size: size, credit: size}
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
func (w *Window) Read(cost int64) {
	if w.unread -= cost; w.credit+w.unread <= w.size {
		w.repay()
	}
}

// Ask records what the next message needs. It reports false for a second Ask
// about the same message.
func (w *Window) Ask(cost int64) bool {
	first := w.wanted == 0
	w.wanted = cost
	return first
}

// Grant returns the credit to send now, often 0. reading says whether the
// application is waiting for a message; if so, and nothing is unread, the next
// message is let in whatever its size, as soon as the reserve can lend that much.
func (w *Window) Grant(reading bool) int64 {
	starved := reading && w.unread == 0
	short := w.wanted - w.credit
	if short > 0 {
		w.grow(starved)
	}
	grant := w.size - w.credit - w.unread
	switch {
	case short > 0 && w.unread == 0 && grant >= short:
	case short > 0 && starved && w.borrow():
		grant = short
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
	if more := target - w.size; more > 0 && w.reserve.grow(more) {
		w.size += more
		w.grown += more
	}
}

// borrow reports whether the window has a loan that covers the next message.
func (w *Window) borrow() bool {
	if w.loan == nil {
		w.loan = w.reserve.borrow(w.wanted, w.retry)
	}
	return w.loan.size >= w.wanted && w.reserve.made(w.loan)
}

func (w *Window) repay() {
	if w.loan != nil {
		w.reserve.repay(w.loan)
		w.loan = nil
	}
}

// Close returns what the window took. It must not be used afterwards,
// except to be closed again.
func (w *Window) Close() {
	w.repay()
	if w.grown > 0 {
		w.reserve.grow(-w.grown)
		w.grown = 0
	}
}
