package ibv

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"time"

	"github.com/ringrpc/ringrpc/transport/verbs"
	"github.com/ringrpc/ringrpc/transport/verbs/ibv/internal/sys"
)

func (q *queuePair) Poll(batch []verbs.Completion) (int, error) {
	return q.poll(len(batch), func(i int, wc *sys.WC, c verbs.Completion) {
		if c.Op == verbs.OpRecv && wc.Opcode == sys.OpRecvImm {
			c.Op, c.Len, c.Imm = verbs.OpRecvImm, 0, binary.BigEndian.Uint32(wc.Imm[:])
		}
		batch[i] = c
	})
}

// poll passes up to room completions to emit, numbered from 0.
func (q *queuePair) poll(room int, emit func(int, *sys.WC, verbs.Completion)) (int, error) {
	if q.err != nil {
		return 0, q.err
	}
	q.stashMu.Lock()
	defer q.stashMu.Unlock()
	n := 0
	for n < room {
		if len(q.stash) == 0 {
			if n > 0 {
				break // one call to the library is enough
			}
			// What ended the connection came after its completions, so look in this order.
			ended := q.life.cause.Load() != nil
			if !q.refillLocked() {
				if ended {
					return 0, q.finishLocked()
				}
				break
			}
		}
		wc := &q.stash[0]
		q.stash = q.stash[1:]
		switch t := tag(wc.ID); {
		case wc.Status != 0:
			q.life.end(completionCause(t.op(), wc))
		case t.record() != noRecord:
			c := verbs.Completion{ID: q.slots.complete(t), Op: t.op()}
			if c.Op == verbs.OpRecv {
				if c.Len = wc.Len; !q.nudge.heard.Load() {
					q.nudge.heard.Store(true)
				}
			}
			emit(n, wc, c)
			n++
		}
	}
	return n, nil
}

// refillLocked fills the empty stash, and reports whether there was anything.
func (q *queuePair) refillLocked() bool {
	if q.freed {
		return false
	}
	n, err := q.cq.Poll(q.polled[:])
	if err != nil {
		q.life.end(asyncCauses[sys.AsyncCQError])
	}
	q.stash = q.polled[:n]
	return n > 0
}

// finishLocked settles the cause of the connection's end, and tells the peer.
func (q *queuePair) finishLocked() *verbs.Error {
	// An event that is still unread may say more than the completions did.
	for more := !q.freed; more; {
		more = q.dev.nextEvent() == nil
	}
	if q.err = q.life.cause.Load(); q.dev.removed.Load() && errors.Is(q.err, verbs.ErrDisconnected) {
		q.err = errRemoved(q.dev.name) // the kernel disconnects before it tells us why
	}
	q.disconnect()
	if !q.dev.iwarp && !q.freed {
		// Disconnecting leaves the queue pair answering the peer.
		_ = q.raw.Modify(sys.QPAttr{State: sys.StateError}, sys.AttrState) // the device may have gone
	}
	return q.err
}

func (q *queuePair) Ready() bool {
	if q.life.cause.Load() != nil || !q.stashMu.TryLock() {
		return true
	}
	ready := len(q.stash) > 0 || q.closed.Load() || q.refillLocked()
	q.stashMu.Unlock()
	return ready
}

func (q *queuePair) Arm() error {
	if q.lock() != nil {
		return nil // Poll has the cause, and Wait does not park
	}
	defer q.useMu.Unlock()
	if err := q.cq.Arm(); err != nil {
		q.life.end(q.dev.explain("arm a completion queue", err))
	}
	return nil
}

func (q *queuePair) Disarm() {}

// interrupt makes the present or next Wait return.
func (q *queuePair) interrupt() { _ = q.file.SetReadDeadline(longAgo) } // fails once closed

func (q *queuePair) Wait(ctx context.Context) error {
	if ctx.Done() != nil {
		if err := ctx.Err(); err != nil {
			return err
		}
		defer context.AfterFunc(ctx, q.interrupt)()
	}
	var err error
	if q.life.cause.Load() == nil && q.rawFile.Read(q.takeEvent) != nil {
		// Whoever interrupts has set a lasting mark first, so none is lost here.
		_ = q.file.SetReadDeadline(time.Time{})
		err = ctx.Err()
	}
	if q.closed.Load() {
		return net.ErrClosed
	}
	return err
}
