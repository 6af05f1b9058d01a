// Package link is the short path between rpc and a ringrpc connection. It lets
// the goroutine that waits for a reply do the polling, and frames be parsed
// straight out of the ring, neither of which net.Conn can express.
package link

import "net"

// Of returns the link under c, or nil if c does not run the ring protocol.
// Package transport sets it. Keep c reachable for as long as the link is in use.
var Of = func(net.Conn) Link { return nil }

// A Sink takes a connection's inbound bytes. Calls never overlap. They come
// from the background poller or from inside Spin, never from inside another
// method of Link. They must not block or run a user's code, and may call
// TryWrite.
type Sink interface {
	// Consume takes all of p, which is cut at any byte. p is ring memory that
	// the peer can rewrite, so copy a byte before looking at it.
	Consume(p []byte)
	// Ended is the last call. err is io.EOF after a clean close by the peer.
	Ended(err error)
}

// A Waiter is what a goroutine spins for.
type Waiter interface {
	// Done reports whether the wait is over. It is called in a tight loop.
	Done() bool
}

// A Link is safe for concurrent use. It ignores the connection's deadlines.
//
// A link is watched when an arrival is sure to reach the sink at once, because
// a goroutine is spinning or the background poller is armed. An unwatched link
// becomes watched by itself, but only after a millisecond or two.
type Link interface {
	// Attach sends all unread and future bytes to s, in place of Read.
	Attach(s Sink)

	// Spin polls and feeds the sink until w is done, and then returns true
	// and leaves the link unwatched. It returns false, and leaves the link
	// watched, if the spin time is up, another goroutine is spinning, spinning
	// has not paid lately, or the connection has ended.
	Spin(w Waiter) bool

	// Watch makes the link watched, until the next successful Spin to start.
	Watch()

	// Unwatch takes Watch back, if CheapWatch. Spin or Watch should follow.
	Unwatch()

	// CheapWatch reports whether Watch and Unwatch together cost only tens of
	// nanoseconds. Otherwise each Watch costs a wake-up at the next arrival.
	CheapWatch() bool

	// Received returns the number of bytes that the sink has been given.
	Received() uint64

	// MaxWrite returns the most bytes that TryWrite takes at once: at least
	// 1 KiB, and a size at which the two ends work in parallel.
	MaxWrite() int

	// TryWrite sends head and then body in one post, or nothing at all if
	// there is no room. It does not block, and is done with both on return.
	TryWrite(head, body []byte) (bool, error)

	// WaitWritable blocks until there is room for n bytes, which another
	// writer may yet take. It also returns, with nil, when cancel is closed.
	WaitWritable(cancel <-chan struct{}, n int) error
}
