// Package outbox puts the frames of many goroutines onto one link, in order.
//
// A frame goes straight from its sender's memory to the link when it can. It is
// copied to a backlog when the link is full, or when more frames are known to
// be on their way and can share its post.
package outbox

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/ringrpc/ringrpc/internal/link"
	"github.com/ringrpc/ringrpc/internal/rpcwire"
)

const (
	// A held backlog is sent at these sizes, so that the peer works on one part
	// of a batch while we make the next. Posts that enter the kernel cost more.
	cheapBatch = 2 << 10
	dearBatch  = 16 << 10

	// smallFrame is the largest frame that is copied rather than waited for.
	smallFrame = 8 << 10
	// softLimit is the backlog at which senders of messages wait.
	softLimit = 64 << 10
	// hardLimit is the backlog at which a peer that draws control frames out of
	// us without reading them loses its connection.
	hardLimit = 32 << 20
	// keptCapacity is the most memory that an empty backlog keeps.
	keptCapacity = 4 * softLimit
)

// ErrClosed means that the outbox had already failed or been closed, and that
// no part of the frame was sent.
var ErrClosed = errors.New("the connection is closed")

var errUnread = errors.New("the peer keeps sending but does not read")

// An Outbox is safe for concurrent use.
type Outbox struct {
	link     link.Link
	maxWrite int
	small    int // the largest frame that needs no turn
	batch    int
	failed   func(error)
	turn     chan struct{} // held by the large frame that is waiting for the link
	closed   chan struct{}
	holds    atomic.Int32
	backlog  atomic.Int64 // len(buf) - off, written under mu

	mu       sync.Mutex
	buf      []byte
	off      int           // how much of buf has been sent
	draining bool          // the link is full, and the drain goroutine waits for it
	room     chan struct{} // closed when the backlog is under softLimit; nil if no one waits
	dead     bool
	failure  error // why it is dead, unless it was closed
	sent     uint64
}

// New returns an outbox for l. It calls failed, once and on a new goroutine, if
// it can write no more.
func New(l link.Link, failed func(error)) *Outbox {
	o := &Outbox{
		link:     l,
		maxWrite: min(l.MaxWrite(), rpcwire.MaxBody),
		batch:    dearBatch,
		failed:   failed,
		turn:     make(chan struct{}, 1),
		closed:   make(chan struct{}),
	}
	o.small = min(smallFrame, o.maxWrite)
	if l.CheapWatch() {
		o.batch = cheapBatch
	}
	return o
}

// Hold makes small frames wait in the backlog until a matching Release.
func (o *Outbox) Hold() { o.holds.Add(1) }

// Held reports whether a Hold is in force.
func (o *Outbox) Held() bool { return o.holds.Load() > 0 }

// Release ends a Hold. The last one sends the backlog, and returns true.
func (o *Outbox) Release() bool {
	if o.holds.Add(-1) > 0 {
		return false
	}
	// Not Flush: a Push that saw the hold may not have counted its frame yet.
	o.mu.Lock()
	o.flushLocked()
	o.mu.Unlock()
	return true
}

// Flush sends the frames that Push was told to hold. It does not block.
func (o *Outbox) Flush() {
	if o.backlog.Load() != 0 {
		o.mu.Lock()
		o.flushLocked()
		o.mu.Unlock()
	}
}

// Push takes one frame, without blocking, and is done with head and body on
// return. With hold, the caller promises a Flush. After an error other than
// ErrClosed the peer may or may not get the frame.
func (o *Outbox) Push(head, body []byte, hold bool) error {
	o.mu.Lock()
	err := o.pushLocked(head, body, hold)
	o.mu.Unlock()
	return err
}

func (o *Outbox) pushLocked(head, body []byte, hold bool) error {
	if o.dead {
		return ErrClosed
	}
	n := len(head) + len(body)
	o.sent += uint64(n)
	hold = (hold || o.Held()) && len(o.buf)+n < o.batch
	if !hold {
		if n > o.small {
			o.flushLocked()
		}
		if len(o.buf) == 0 && n <= o.maxWrite && !o.dead {
			if ok, err := o.link.TryWrite(head, body); err != nil {
				o.failLocked(err)
				return err
			} else if ok {
				return nil
			}
		}
	}
	if len(o.buf) > hardLimit {
		o.failLocked(errUnread)
	}
	if o.dead {
		return ErrClosed
	}
	o.buf = append(append(o.buf, head...), body...)
	o.backlog.Store(int64(len(o.buf) - o.off))
	if !hold {
		o.flushLocked()
	}
	return nil
}

// flushLocked sends what the link has room for, and leaves the rest to drain.
func (o *Outbox) flushLocked() {
	if !o.draining && len(o.buf) > 0 && !o.writeLocked() {
		o.draining = true
		go o.drain()
	}
}

// writeLocked reports whether it emptied the backlog.
func (o *Outbox) writeLocked() bool {
	for o.off < len(o.buf) {
		n := min(len(o.buf)-o.off, o.maxWrite)
		ok, err := o.link.TryWrite(o.buf[o.off:o.off+n], nil)
		if err != nil {
			o.failLocked(err)
		}
		if !ok || err != nil {
			break
		}
		o.off += n
	}
	left := len(o.buf) - o.off
	switch {
	case left == 0 && cap(o.buf) > keptCapacity:
		o.buf, o.off = nil, 0
	case left <= o.off:
		o.buf, o.off = o.buf[:copy(o.buf, o.buf[o.off:])], 0
	}
	o.backlog.Store(int64(left))
	if o.room != nil && left < softLimit {
		close(o.room)
		o.room = nil
	}
	return left == 0
}

// drain runs while the link is too full for the backlog.
func (o *Outbox) drain() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.writeLocked() {
		n := min(len(o.buf)-o.off, o.maxWrite)
		o.mu.Unlock()
		err := o.link.WaitWritable(o.closed, n)
		o.mu.Lock()
		if err != nil {
			o.failLocked(err)
		}
	}
	o.draining = false
}

func (o *Outbox) failLocked(err error) {
	if !o.dead {
		o.closeLocked()
		o.failure = err
		go o.failed(err)
	}
}

func (o *Outbox) closeLocked() {
	o.dead, o.buf, o.off = true, nil, 0
	o.backlog.Store(0)
	close(o.closed)
}

// Close drops the backlog and refuses further frames. A sender that is waiting
// for the link itself returns when the connection is closed.
func (o *Outbox) Close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.dead {
		o.closeLocked()
	}
}

// Failure returns why the outbox failed, or nil if it has not.
func (o *Outbox) Failure() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.failure
}

// Sent returns the number of bytes taken so far.
func (o *Outbox) Sent() uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.sent
}

// Backlog returns the number of bytes that the link has not yet taken.
func (o *Outbox) Backlog() int64 { return o.backlog.Load() }
