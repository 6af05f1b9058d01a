package stream

import (
	"cmp"
	"os"
	"syscall"
)

// A pollerTurn parks a goroutine until Go's network poller has run. The scheduler
// runs that only when it is out of goroutines, or else every 10 ms, so work that
// never touches the network has to make room for it.
type pollerTurn struct {
	r, w *os.File
	raw  syscall.RawConn
	one  [1]byte
}

func newPollerTurn() (*pollerTurn, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p := &pollerTurn{r: r, w: w}
	if p.raw, err = r.SyscallConn(); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// take makes the pipe readable, and parks as if it were not.
func (p *pollerTurn) take() error {
	var written bool
	var writeErr error
	err := p.raw.Read(func(uintptr) bool {
		if written {
			return true
		}
		written = true
		_, writeErr = p.w.Write(p.one[:])
		return writeErr != nil
	})
	if err = cmp.Or(err, writeErr); err == nil {
		_, err = p.r.Read(p.one[:])
	}
	return err
}

func (p *pollerTurn) close() {
	_ = p.r.Close()
	_ = p.w.Close()
}
