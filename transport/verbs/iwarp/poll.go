package iwarp

import (
	"context"
	"net"

	wire "github.com/ringrpc/ringrpc/internal/iwarpwire"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

func (q *queuePair) Poll(batch []verbs.Completion) (int, error) {
	emptied := false
	if q.up && q.err == nil {
		q.domain.mu.RLock()
		if !q.drained.Swap(false) {
			emptied = q.receiveLocked()
		}
		if q.nudger.due.Load() {
			q.nudge()
		}
		q.transmitLocked(batchesPerCall)
		q.domain.mu.RUnlock()
	}
	n := min(len(batch), q.done.len())
	for i := range n {
		c := q.done.front()
		batch[i] = c.Completion
		if c.sendSlots == 0 {
			q.recvSlots--
		}
		q.sendSlots -= c.sendSlots
		q.done.pop()
	}
	if n > 0 && emptied {
		// The caller polls until it gets 0. Spare that call a read which would
		// find nothing, unless Ready, Arm or Wait comes first.
		q.drained.Store(true)
	}
	q.publish()
	if n == 0 && q.done.len() == 0 && q.err != nil {
		q.reported = true
		return 0, q.err
	}
	return n, nil
}

// publish ends each call that may have made work for Poll. It tells Ready, and
// an armed Wait, what the socket alone would not.
func (q *queuePair) publish() {
	pending := q.done.len() > 0 || q.err != nil
	wantOut := q.err == nil && q.hasOutput()
	if q.pending.Load() != pending {
		q.pending.Store(pending)
	}
	if q.wantOut.Load() != wantOut {
		q.wantOut.Store(wantOut)
	}
	switch {
	case !q.armed.Load():
	case pending:
		q.wake()
	case wantOut && !q.watchingOut:
		q.watch()
	}
}

func (q *queuePair) Ready() bool {
	if q.pending.Load() || q.nudger.due.Load() {
		return true
	}
	if !q.sock.ready(q.wantOut.Load()) {
		return false
	}
	q.drained.Store(false)
	return true
}

func (q *queuePair) Arm() error {
	if q.closed.Load() {
		return net.ErrClosed
	}
	q.drained.Store(false)
	if !q.armed.Swap(true) && q.up {
		q.watch()
	}
	if q.err != nil {
		q.wake()
	}
	return nil
}

func (q *queuePair) Disarm() {}

func (q *queuePair) watch() {
	q.watchingOut = q.wantOut.Load()
	if err := q.sock.watch(q.watchingOut); err != nil {
		q.fail(setupFailed("arm", err), wire.Terminate{})
		q.publish()
	}
}

// wake uses up the arming, if there is one. Any goroutine may call it.
func (q *queuePair) wake() {
	if q.armed.Swap(false) {
		q.woken.Store(true)
		q.sock.interrupt()
	}
}

func (q *queuePair) Wait(ctx context.Context) error {
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, q.sock.interrupt)()
	}
	for {
		switch {
		case q.closed.Load():
			return net.ErrClosed
		case ctx.Err() != nil:
			return ctx.Err()
		// A watch can outlast its arming, when wake came first.
		case q.woken.Swap(false), q.sock.wait() && q.armed.Swap(false):
			q.drained.Store(false)
			return nil
		}
	}
}
