package ibv

import (
	"cmp"
	"errors"
	"slices"
)

// A queue pair is freed by its user's Close or, if the device is being removed,
// by another goroutine at any moment. So the user's calls reach the library only
// under useMu or stashMu, and free takes both.

// lock takes useMu, unless the queue pair can no longer be used.
func (q *queuePair) lock() error {
	if q.err != nil {
		return q.err
	}
	q.useMu.Lock()
	if q.freed {
		q.useMu.Unlock()
		return errRemoved(q.dev.name)
	}
	return nil
}

// closeFile returns when Wait has left the library for good.
func (q *queuePair) closeFile() {
	q.fileOnce.Do(func() {
		if q.file != nil {
			_ = q.file.Close() // nothing was written
		}
	})
}

// markClosed makes Wait, and any later call, fail with net.ErrClosed.
func (q *queuePair) markClosed() {
	q.closed.Store(true)
	q.err = errClosed
	q.closeFile()
}

func (q *queuePair) close() error {
	q.markClosed()
	return q.free()
}

// disconnect tells the peer, once.
func (q *queuePair) disconnect() {
	q.nudge.stop()
	if hangUp := q.hangUp; hangUp != nil {
		q.hangUp = nil
		hangUp()
	}
}

// free destroys, once, as much as was made. The queue pair must have been marked
// closed, or its lifeline have ended.
func (q *queuePair) free() (err error) {
	q.useMu.Lock()
	defer q.useMu.Unlock()
	q.stashMu.Lock()
	defer q.stashMu.Unlock()
	if q.freed {
		return nil
	}
	q.closeFile()
	q.disconnect()
	if !q.closed.Load() {
		q.drainLocked()
	}
	q.freed = true
	if q.unwatch != nil {
		q.unwatch()
	}
	if q.raw != nil {
		err = q.raw.Close()
	}
	if q.cq != nil {
		err = cmp.Or(err, q.cq.Close())
	}
	if q.channel != nil {
		err = cmp.Or(err, q.channel.Close())
	}
	if err = q.dev.closed("destroy a queue pair", err); q.freeExtras != nil {
		err = errors.Join(err, q.freeExtras())
	}
	return errors.Join(err, q.domain.release())
}

// drainLocked keeps the completions that the user has yet to poll.
func (q *queuePair) drainLocked() {
	all := slices.Clone(q.stash)
	for q.refillLocked() {
		all = append(all, q.stash...)
	}
	q.stash = all
}
