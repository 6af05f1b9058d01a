package stream

import (
	"errors"
	"slices"

	"github.com/ringrpc/ringrpc/transport/internal/ring"
)

// ErrCanceled is returned when the cancel channel of a call is closed.
var ErrCanceled = errors.New("canceled")

type goal uint8

const (
	toRead       goal = iota // unread bytes, and the turn to read them
	toWrite                  // the turn to write
	toHaveRoom               // n bytes of room, for the writer whose turn it is
	toHaveRoomAt             // the same for a link, which has no deadline
	toHear                   // the peer's first signal
	toDeliver                // the end of Close
	toTransfer               // the completion of t
	toNotify                 // credit for a notice
	toBeNotified             // a notice
	toLeave                  // nobody using the endpoint outside the mutex
)

// A want is a condition to wait for. It also holds when waiting has become
// pointless, so the waiter looks at the state afterwards.
type want struct {
	goal goal
	n    int
	t    *ring.Transfer
}

type parked struct {
	want want
	wake chan struct{}
}

func (s *Stream) holdsLocked(w want) bool {
	over := s.closed || s.ending
	switch w.goal {
	case toRead:
		return s.closed || s.readDeadline.expired ||
			!s.reading && (s.e.Unread() > 0 || s.e.PeerFinished() || s.ending || s.readShut)
	case toWrite:
		return !s.writing || s.writeDeadline.expired || s.cannotWriteLocked()
	case toHaveRoom:
		return s.e.Room() >= w.n || s.writeDeadline.expired || s.cannotWriteLocked()
	case toHaveRoomAt:
		return s.e.Room() >= w.n || s.cannotWriteLocked()
	case toHear:
		return over || s.e.Counters().Heard > 0
	case toDeliver:
		return s.ending || s.e.Delivered()
	case toTransfer:
		return s.ending || w.t.Done()
	case toNotify:
		return over || s.e.PeerClosed() || s.e.NoticeRoom()
	case toBeNotified:
		return over || s.e.PeerClosed() || s.e.HasNotice()
	default:
		return !s.spinning && !s.inWindow
	}
}

// waitLocked returns once w holds, or with ErrCanceled. It lets go of the mutex
// meanwhile.
func (s *Stream) waitLocked(w want, cancel <-chan struct{}) error {
	for !s.holdsLocked(w) {
		if s.spinLocked(w, nil) {
			break
		}
		if s.watchLocked(); s.holdsLocked(w) {
			break
		}
		if !s.parkLocked(w, cancel) {
			return ErrCanceled
		}
	}
	return nil
}

// parkLocked sleeps until w has held, and reports false if cancel came first.
func (s *Stream) parkLocked(w want, cancel <-chan struct{}) (woken bool) {
	var wake chan struct{}
	if n := len(s.spare); n > 0 {
		wake, s.spare = s.spare[n-1], s.spare[:n-1]
	} else {
		wake = make(chan struct{}, 1)
	}
	s.parked = append(s.parked, parked{w, wake})
	s.readStreak = 0
	s.mu.Unlock()
	if cancel == nil {
		<-wake
		woken = true
	} else {
		select {
		case <-wake:
			woken = true
		case <-cancel:
		}
	}
	s.mu.Lock()
	if !woken {
		s.parked = slices.DeleteFunc(s.parked, func(p parked) bool { return p.wake == wake })
		select {
		case <-wake:
		default:
		}
	}
	s.spare = append(s.spare, wake)
	return woken
}

// changedLocked follows every change of state that someone else may be waiting
// for.
func (s *Stream) changedLocked() {
	if s.spinning {
		s.stirred.Store(true)
	}
	s.wakeLocked()
}

// wakeLocked is changedLocked for the spinner itself.
func (s *Stream) wakeLocked() {
	if s.closed || s.e.Err() != nil || s.e.PeerClosed() {
		s.windDownLocked()
	}
	if len(s.parked) == 0 {
		return
	}
	s.parked = slices.DeleteFunc(s.parked, func(p parked) bool {
		if !s.holdsLocked(p.want) {
			return false
		}
		p.wake <- struct{}{}
		return true
	})
}
