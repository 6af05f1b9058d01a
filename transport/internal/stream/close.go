package stream

import (
	"fmt"
	"math"
	"net"
	"time"

	"github.com/ringrpc/ringrpc/transport/verbs"
)

// Close wakes every waiter, and waits until what was written is in the peer's
// ring or CloseTimeout has passed. Teardown goes on in the background.
func (s *Stream) Close() error {
	raceRelease()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	if s.resetOnClose {
		s.abortLocked()
		return nil
	}
	s.shutLocked()
	_ = s.waitLocked(want{goal: toDeliver}, nil) // cannot be cancelled
	if s.e.Delivered() || s.reported || s.e.Counters().BytesWritten == 0 {
		return nil
	}
	return fmt.Errorf("written data may not have reached the peer: %w", s.brokenLocked())
}

// Shut is like Close, but does not wait.
func (s *Stream) Shut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.shutLocked()
	}
}

// Abort closes the stream and drops the connection at once. The peer sees a reset.
func (s *Stream) Abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abortLocked()
}

func (s *Stream) abortLocked() {
	s.markClosedLocked()
	s.failLocked(net.ErrClosed)
}

// SetLinger replaces CloseTimeout with so many seconds. With 0 Close aborts, and
// a negative number restores CloseTimeout.
func (s *Stream) SetLinger(seconds int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	s.resetOnClose, s.closeTimeout = seconds == 0, s.cfg.CloseTimeout
	if seconds > 0 {
		s.closeTimeout = time.Duration(min(seconds, math.MaxInt32)) * time.Second
	}
	return nil
}

// Released is closed once the connection has ended and the device has let go
// of all memory.
func (s *Stream) Released() <-chan struct{} { return s.released }

func (s *Stream) markClosedLocked() {
	s.closed = true
	stop(s.readDeadline.timer)
	stop(s.writeDeadline.timer)
}

func (s *Stream) shutLocked() {
	s.markClosedLocked()
	s.e.Close()
	s.changedLocked()
	s.watchLocked()
}

func (s *Stream) failLocked(err error) {
	s.e.Fail(err)
	s.changedLocked()
	s.feedLaterLocked()
}

// windDownLocked takes the next step, if one is due, for a stream that has
// failed or that either end has closed.
func (s *Stream) windDownLocked() {
	if s.e.Over() {
		s.e.Fail(net.ErrClosed)
	}
	switch err := s.e.Err(); {
	case err == nil:
		if s.linger == nil {
			s.linger = time.AfterFunc(s.closeTimeout, s.giveUp)
		}
	case !s.ending:
		s.ending, s.broken = true, &brokenError{err}
		stop(s.linger)
		stop(s.keepalive.timer)
		stop(s.takeover.timer)
		go s.teardown()
	case s.gone && s.closed && !s.reading && !s.writing && !s.freed:
		s.freed = true
		go s.cfg.FreeMemory()
	}
}

func (s *Stream) giveUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.e.Drain() // it may be this process that was held up
	s.failLocked(&verbs.Error{
		Cause: fmt.Sprintf("the peer did not confirm the close within CloseTimeout (%v)", s.closeTimeout),
		Err:   verbs.ErrUnreachable,
	})
}

// teardown lets go of the device without waiting for Close, because a device
// that is being removed waits for its last user. The ring stays readable.
func (s *Stream) teardown() {
	s.mu.Lock()
	s.feedLaterLocked()
	for w := (want{goal: toLeave}); !s.holdsLocked(w); {
		s.parkLocked(w, nil)
	}
	s.mu.Unlock()
	s.cfg.ReleaseDevice()
	close(s.released)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gone = true
	s.changedLocked()
}
