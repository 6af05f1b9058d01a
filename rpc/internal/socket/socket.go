// Package socket makes any net.Conn look like a link, so that package rpc has
// one way to read and write.
package socket

import (
	"net"
	"sync"
	"sync/atomic"

	"github.com/ringrpc/ringrpc/internal/link"
)

const (
	maxWrite = 64 << 10
	capacity = 2 * maxWrite // of each of the two write buffers
	minRead  = 4 << 10
	maxRead  = 128 << 10
)

// A Link reads on one goroutine, so it is always watched, and writes on another,
// so a peer that stops reading blocks no caller. Attach starts both. They end
// when the connection is closed.
type Link struct {
	conn     net.Conn
	running  sync.WaitGroup
	filled   chan struct{} // wakes the writer
	received atomic.Uint64

	mu   sync.Mutex
	buf  []byte
	room chan struct{} // closed when buf is emptied; nil if no one waits
	err  error
}

// New returns a link over c.
func New(c net.Conn) *Link { return &Link{conn: c, filled: make(chan struct{}, 1)} }

// Attach implements link.Link.
func (l *Link) Attach(s link.Sink) {
	l.running.Go(func() { l.read(s) })
	l.running.Go(l.write)
}

// Wait returns when both goroutines have ended.
func (l *Link) Wait() { l.running.Wait() }

func (l *Link) read(s link.Sink) {
	buf := make([]byte, minRead)
	for {
		n, err := l.conn.Read(buf)
		if n > 0 {
			l.received.Add(uint64(n))
			s.Consume(buf[:n])
		}
		if err != nil {
			s.Ended(err)
			l.fail(err)
			return
		}
		if n == len(buf) && n < maxRead {
			buf = make([]byte, 2*n)
		}
	}
}

func (l *Link) write() {
	var batch []byte
	for range l.filled {
		l.mu.Lock()
		batch, l.buf = l.buf, batch[:0]
		err := l.err
		l.announceRoomLocked()
		l.mu.Unlock()
		if err == nil && len(batch) > 0 {
			_, err = l.conn.Write(batch)
		}
		if err != nil {
			l.fail(err)
			return
		}
	}
}

func (l *Link) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.err = err
	}
	l.announceRoomLocked()
	l.wakeWriter()
}

func (l *Link) announceRoomLocked() {
	if l.room != nil {
		close(l.room)
		l.room = nil
	}
}

func (l *Link) wakeWriter() {
	select {
	case l.filled <- struct{}{}:
	default:
	}
}

// TryWrite implements link.Link.
func (l *Link) TryWrite(head, body []byte) (bool, error) {
	l.mu.Lock()
	if err := l.err; err != nil || len(l.buf)+len(head)+len(body) > capacity {
		l.mu.Unlock()
		return false, err
	}
	l.buf = append(append(l.buf, head...), body...)
	l.mu.Unlock()
	l.wakeWriter()
	return true, nil
}

// WaitWritable implements link.Link.
func (l *Link) WaitWritable(cancel <-chan struct{}, n int) error {
	l.mu.Lock()
	if err := l.err; err != nil || len(l.buf)+n <= capacity {
		l.mu.Unlock()
		return err
	}
	if l.room == nil {
		l.room = make(chan struct{})
	}
	room := l.room
	l.mu.Unlock()
	select {
	case <-room:
	case <-cancel:
	}
	return nil
}

// MaxWrite implements link.Link.
func (*Link) MaxWrite() int { return maxWrite }

// Spin implements link.Link. There is nothing to poll.
func (*Link) Spin(link.Waiter) bool { return false }

// Watch implements link.Link.
func (*Link) Watch() {}

// Unwatch implements link.Link.
func (*Link) Unwatch() {}

// Received implements link.Link.
func (l *Link) Received() uint64 { return l.received.Load() }

// CheapWatch implements link.Link.
func (*Link) CheapWatch() bool { return true }
