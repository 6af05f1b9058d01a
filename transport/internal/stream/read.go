package stream

import (
	"io"
	"net"
	"os"
)

const (
	// smallCopy is the most that is copied without letting go of the mutex.
	smallCopy = 4 << 10
	// readPiece is the most that a reader takes before it returns the room, so
	// that the writer works meanwhile.
	readPiece = 64 << 10
	// streakToUnwatch is how many reads in a row must find their data waiting
	// before the reader is trusted to do the polling.
	streakToUnwatch = 4
)

// Read is net.Conn's Read, which also ends when cancel is closed.
func (s *Stream) Read(p []byte, cancel <-chan struct{}) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(p) == 0 && !s.closed {
		return 0, nil
	}
	if err := s.awaitDataLocked(cancel); err != nil {
		return 0, err
	}
	n := min(len(p), s.e.Unread())
	if n <= smallCopy {
		first, second := s.e.Peek(n)
		copy(p[copy(p, first):], second)
		s.consumeLocked(n)
		return n, nil
	}
	s.reading = true
	for done := 0; done < n; {
		piece := min(n-done, readPiece)
		first, second := s.e.Peek(piece)
		s.mu.Unlock()
		copy(p[done+copy(p[done:], first):], second)
		s.mu.Lock()
		s.consumeLocked(piece)
		done += piece
	}
	s.reading = false
	s.changedLocked()
	return n, nil
}

// ReadInPlace waits for data, calls f with some of it where it lies, and
// consumes as many bytes as f returns, which the caller keeps within range.
func (s *Stream) ReadInPlace(f func(p []byte) int, cancel <-chan struct{}) error {
	s.mu.Lock()
	if err := s.awaitDataLocked(cancel); err != nil {
		s.mu.Unlock()
		return err
	}
	p, _ := s.e.Peek(min(s.e.Unread(), 4*readPiece))
	s.reading = true
	s.mu.Unlock()
	n := 0
	defer func() { // also if f panics
		s.mu.Lock()
		defer s.mu.Unlock()
		s.consumeLocked(n)
		s.reading = false
		s.changedLocked()
	}()
	n = f(p)
	return nil
}

// awaitDataLocked returns nil when there are unread bytes and no other reader.
func (s *Stream) awaitDataLocked(cancel <-chan struct{}) error {
	if s.readStreak++; s.readStreak >= streakToUnwatch && len(s.parked) == 0 && !s.e.Backlog() && !s.readShut {
		s.unwatchLocked()
	}
	if err := s.waitLocked(want{goal: toRead}, cancel); err != nil {
		return err
	}
	switch {
	case s.closed:
		return net.ErrClosed
	case s.readDeadline.expired:
		return os.ErrDeadlineExceeded
	case s.e.Unread() > 0:
		raceAcquire()
		return nil
	}
	return s.endOfStreamLocked()
}

// endOfStreamLocked returns the reason why no more data will come.
func (s *Stream) endOfStreamLocked() error {
	if s.e.PeerFinished() || s.readShut && !s.ending {
		raceAcquire()
		return io.EOF
	}
	return s.brokenLocked()
}

// CloseRead makes reads return io.EOF where they would have waited, as Linux's
// shutdown does. The peer is not told.
func (s *Stream) CloseRead() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	s.readShut = true
	s.watchLocked() // no reader will poll again
	s.changedLocked()
	return nil
}

func (s *Stream) consumeLocked(n int) {
	s.e.Consume(n)
	s.sentLocked()
}
