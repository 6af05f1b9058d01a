package transport

import (
	"fmt"
	"io"
)

// ReadInPlace is Read without the copy. It waits for data, calls f once with some
// of it where it lies in the ring, and consumes as many bytes as f returns. It
// returns that number, and the connection's error or else f's.
//
// p is valid only until f returns, and other readers wait until then. A peer that
// breaks the protocol can change p meanwhile, so copy what must be checked.
func (c *Conn) ReadInPlace(f func(p []byte) (n int, err error)) (int, error) {
	call := inPlace{f: f}
	return call.result(c.opError("read", c.pipe.ReadInPlace(call.run, nil)))
}

// WriteInPlace is Write without the copy. It waits for room, calls f once with
// the place of the next bytes, and sends as many as f returns. It returns that
// number, and the connection's error or else f's.
//
// p has from 1 byte to 64 KiB and is valid only until f returns. Other writers wait
// until then. On shm it is the peer's memory, so put nothing there that the peer
// must not see.
func (c *Conn) WriteInPlace(f func(p []byte) (n int, err error)) (int, error) {
	call := inPlace{f: f}
	return call.result(c.opError("write", c.pipe.WriteInPlace(call.run, nil)))
}

// inPlace is one call of a user's function on ring memory.
type inPlace struct {
	f   func(p []byte) (int, error)
	n   int
	err error
}

func (c *inPlace) run(p []byte) int {
	if c.n, c.err = c.f(p[:len(p):len(p)]); c.n < 0 || c.n > len(p) {
		c.n, c.err = 0, fmt.Errorf("transport: a function that was given %d bytes returned a count of %d", len(p), c.n)
	}
	return c.n
}

func (c *inPlace) result(connErr error) (int, error) {
	if connErr != nil {
		return 0, connErr
	}
	return c.n, c.err
}

// ReadFrom writes all that r yields, by letting r read into the ring. Other
// writers wait while r is reading.
func (c *Conn) ReadFrom(r io.Reader) (total int64, err error) {
	if c.end == nil { // a socket can take part of a buffer, which only Write counts
		return io.Copy(struct{ io.Writer }{c}, r)
	}
	call := inPlace{f: r.Read}
	for run := call.run; err == nil; {
		var n int
		n, err = call.result(c.opError("readfrom", c.pipe.WriteInPlace(run, nil)))
		total += int64(n)
	}
	if err == io.EOF { //nolint:errorlint // as in io.Copy
		err = nil
	}
	return total, err
}

// WriteTo reads until io.EOF, and lets w write from the ring.
func (c *Conn) WriteTo(w io.Writer) (total int64, err error) {
	call := inPlace{f: func(p []byte) (int, error) {
		n, err := w.Write(p)
		if n < len(p) && err == nil {
			err = io.ErrShortWrite
		}
		return n, err
	}}
	for run := call.run; call.err == nil; total += int64(call.n) {
		if err := c.pipe.ReadInPlace(run, nil); err == io.EOF { //nolint:errorlint // as in io.Copy
			return total, nil
		} else if err != nil {
			return total, c.opError("writeto", err)
		}
	}
	return total, call.err
}
