package stream

import (
	"net"
	"os"
)

// Write is net.Conn's Write of head and then body, which also ends when cancel
// is closed. The bytes of one call are never mixed with another's.
func (s *Stream) Write(head, body []byte, cancel <-chan struct{}) (int, error) {
	raceRelease()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.awaitLocked(want{goal: toWrite}, cancel); err != nil {
		return 0, err
	}
	total := len(head) + len(body)
	if total <= min(s.e.Room(), s.e.Piece()) {
		if err := s.writeLocked(head, body); err != nil {
			return 0, err
		}
		return total, nil
	}

	s.writing = true
	defer s.endTurnLocked()
	for done := 0; done < total; {
		if err := s.awaitRoomLocked(cancel); err != nil {
			return done, err
		}
		n := min(total-done, s.e.Room(), s.e.Piece())
		h := min(n, len(head))
		if err := s.writeLocked(head[:h], body[:n-h]); err != nil {
			return done, err
		}
		head, body, done = head[h:], body[n-h:], done+n
		s.mu.Unlock() // let a reader in
		s.mu.Lock()
	}
	return total, nil
}

// WriteInPlace waits for room, calls f with the place of the next bytes, and
// sends as many as f returns, which the caller keeps within range.
func (s *Stream) WriteInPlace(f func(p []byte) int, cancel <-chan struct{}) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.awaitLocked(want{goal: toWrite}, cancel); err != nil {
		return err
	}
	s.writing = true
	defer s.endTurnLocked()
	if err := s.awaitRoomLocked(cancel); err != nil {
		return err
	}
	var p []byte
	p, s.inWindow = s.e.Reserve(min(s.e.Room(), s.e.ShortPiece()))
	n := s.fillLocked(f, p)
	if n == 0 {
		return nil
	}
	if s.cannotWriteLocked() {
		return s.writeErrorLocked()
	}
	raceRelease()
	s.e.Commit(n)
	return s.postedLocked()
}

func (s *Stream) fillLocked(f func(p []byte) int, p []byte) int {
	s.mu.Unlock()
	defer s.mu.Lock() // also if f panics
	return f(p)
}

// CloseWrite ends the outbound stream after what has been written.
func (s *Stream) CloseWrite() error {
	raceRelease()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return net.ErrClosed
	case s.e.PeerClosed():
		return nil
	case s.ending:
		return s.brokenLocked()
	}
	s.e.Finish()
	s.sentLocked()
	s.changedLocked()
	return nil
}

func (s *Stream) endTurnLocked() {
	s.writing, s.inWindow = false, false
	s.changedLocked()
}

func (s *Stream) writeLocked(head, body []byte) error {
	if s.device.untimed > 0 {
		s.timedWriteLocked(head, body)
	} else {
		s.e.Write(head, body)
	}
	return s.postedLocked()
}

func (s *Stream) postedLocked() error {
	failed := s.e.Err() != nil
	s.sentLocked()
	if failed {
		return s.writeErrorLocked()
	}
	return nil
}

func (s *Stream) awaitRoomLocked(cancel <-chan struct{}) error {
	s.noteStallLocked(1)
	return s.awaitLocked(want{goal: toHaveRoom, n: 1}, cancel)
}

// noteStallLocked counts a stall if there is no room for n bytes, even with the
// credits that have arrived.
func (s *Stream) noteStallLocked(n int) {
	if s.e.Room() >= n {
		return
	}
	s.activity++
	s.pollLocked()
	s.feedLaterLocked()
	if s.e.Room() < n {
		s.stalls++
		totalStalls.Add(1)
	}
}

// awaitLocked waits for one of a writer's wants, and says why if writing must stop.
func (s *Stream) awaitLocked(w want, cancel <-chan struct{}) error {
	if err := s.waitLocked(w, cancel); err != nil {
		return err
	}
	if s.writeDeadline.expired && !s.closed {
		return os.ErrDeadlineExceeded
	}
	if s.cannotWriteLocked() {
		return s.writeErrorLocked()
	}
	return nil
}

func (s *Stream) cannotWriteLocked() bool {
	return s.closed || s.ending || s.e.Finished() || s.e.PeerClosed()
}

func (s *Stream) writeErrorLocked() error {
	switch {
	case s.closed:
		return net.ErrClosed
	case s.e.Finished():
		return errWriteClosed
	case s.e.PeerClosed():
		return errPeerClosed
	}
	return s.brokenLocked()
}
