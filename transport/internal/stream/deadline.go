package stream

import (
	"net"
	"time"
)

type deadline struct {
	at      time.Time
	timer   *time.Timer
	expired bool
}

// SetDeadlines moves the read deadline, the write deadline or both. It also
// affects calls that are already blocked.
func (s *Stream) SetDeadlines(t time.Time, read, write bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	if read {
		s.setDeadlineLocked(&s.readDeadline, t)
	}
	if write {
		s.setDeadlineLocked(&s.writeDeadline, t)
	}
	return nil
}

func (s *Stream) setDeadlineLocked(d *deadline, t time.Time) {
	d.at, d.expired = t, false
	if t.IsZero() {
		stop(d.timer)
		return
	}
	switch left := time.Until(t); {
	case left <= 0:
		d.expired = true
		stop(d.timer)
		s.changedLocked()
	case d.timer == nil:
		d.timer = time.AfterFunc(left, func() { s.checkDeadline(d) })
	default:
		d.timer.Reset(left)
	}
}

// checkDeadline looks at the time again, because the timer that has fired may
// have been set for a deadline that has since been moved.
func (s *Stream) checkDeadline(d *deadline) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.setDeadlineLocked(d, d.at)
	}
}

func stop(t *time.Timer) {
	if t != nil {
		t.Stop()
	}
}
