package stream

import (
	"net"

	"github.com/ringrpc/ringrpc/internal/link"
)

var _ link.Link = (*Stream)(nil)

// Attach implements link.Link.
func (s *Stream) Attach(sink link.Sink) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sink = sink
	s.watchLocked()
}

// Spin implements link.Link.
func (s *Stream) Spin(w link.Waiter) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.feedArrivedLocked()
	done := w.Done() || !s.hungryLocked() && s.spinLocked(want{}, w)
	if !done {
		s.armOrDeferLocked()
		s.feedArrivedLocked()
	}
	s.feedLaterLocked()
	return done
}

// Watch implements link.Link.
func (s *Stream) Watch() {
	s.mu.Lock()
	s.watchLocked()
	s.mu.Unlock()
}

// Unwatch implements link.Link.
func (s *Stream) Unwatch() {
	if !s.cfg.CheapArm {
		return
	}
	s.mu.Lock()
	// Where no spin is likely to follow, the next step would be to watch again.
	if len(s.parked) == 0 && !s.e.Backlog() && s.backoff.credit > 0 {
		s.unwatchLocked()
	}
	s.mu.Unlock()
}

// Received implements link.Link.
func (s *Stream) Received() uint64 { return s.Counters().BytesRead }

// CheapWatch implements link.Link.
func (s *Stream) CheapWatch() bool { return s.cfg.CheapArm }

// MaxWrite implements link.Link.
func (s *Stream) MaxWrite() int { return s.e.ShortPiece() }

// TryWrite implements link.Link.
func (s *Stream) TryWrite(head, body []byte) (bool, error) {
	raceRelease()
	s.mu.Lock()
	defer s.mu.Unlock()
	n := len(head) + len(body)
	s.noteStallLocked(n)
	if s.cannotWriteLocked() {
		return false, s.writeErrorLocked()
	}
	if s.e.Room() < n {
		return false, nil
	}
	err := s.writeLocked(head, body)
	return err == nil, err
}

// WaitWritable implements link.Link.
func (s *Stream) WaitWritable(cancel <-chan struct{}, n int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waitLocked(want{goal: toHaveRoomAt, n: n}, cancel) == nil && s.cannotWriteLocked() {
		return s.writeErrorLocked()
	}
	return nil
}

func (s *Stream) hungryLocked() bool {
	return s.sink != nil && !s.reading && !s.sinkEnded &&
		(s.e.Unread() > 0 || s.closed || s.ending || s.e.PeerFinished())
}

// feedLocked feeds the sink for as long as the peer keeps ahead of it, which may
// be for ever.
func (s *Stream) feedLocked() {
	for s.hungryLocked() {
		s.feedArrivedLocked()
	}
}

// feedArrivedLocked gives the sink what has arrived so far, and returns how much
// that was. It lets go of the mutex meanwhile, so more may be unread on return.
func (s *Stream) feedArrivedLocked() (fed int) {
	for arrived := s.e.Unread(); s.hungryLocked(); {
		if s.closed || s.e.Unread() == 0 {
			s.endSinkLocked()
			break
		}
		if fed >= arrived {
			break
		}
		p, _ := s.e.Peek(min(s.e.Unread(), readPiece))
		s.reading = true
		s.mu.Unlock()
		raceAcquire()
		s.sink.Consume(p)
		s.mu.Lock()
		s.consumeLocked(len(p))
		s.reading = false
		fed += len(p)
	}
	return fed
}

func (s *Stream) endSinkLocked() {
	err := net.ErrClosed
	if !s.closed {
		err = s.endOfStreamLocked()
	}
	s.sinkEnded = true
	s.changedLocked() // memory may have been waiting for the last Consume
	s.mu.Unlock()
	defer s.mu.Lock()
	s.sink.Ended(err)
}

// feedLaterLocked is feedLocked for callers who may hold a lock that the sink
// needs.
func (s *Stream) feedLaterLocked() {
	if !s.hungryLocked() || s.feedSoon {
		return
	}
	s.feedSoon = true
	go func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.feedSoon = false
		s.feedLocked()
	}()
}
