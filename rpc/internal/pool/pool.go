// Package pool recycles the private buffers that messages are copied into.
package pool

import (
	"math/bits"
	"sync"
)

// Capacities are the powers of two from 1<<minShift to 1<<maxShift.
const (
	minShift = 6
	maxShift = 26
)

var classes [maxShift + 1]sync.Pool

// A Buffer holds one message.
type Buffer struct{ B []byte }

// Get returns an empty buffer with room for n bytes, and for less than twice
// that unless n is tiny.
func Get(n int) *Buffer {
	shift := max(bits.Len(uint(max(n, 1)-1)), minShift)
	if shift > maxShift {
		return &Buffer{B: make([]byte, 0, n)}
	}
	if b, ok := classes[shift].Get().(*Buffer); ok {
		return b
	}
	return &Buffer{B: make([]byte, 0, 1<<shift)}
}

// Release gives b up. It must not have been grown.
func (b *Buffer) Release() {
	if cap(b.B) <= 1<<maxShift {
		b.B = b.B[:0]
		classes[bits.Len(uint(cap(b.B)-1))].Put(b)
	}
}

// MaxScratch is the largest capacity that a Scratch keeps.
const MaxScratch = 4 << 20

// A Scratch is a buffer for a message whose size is not known beforehand. It
// grows to fit the messages that pass through it.
type Scratch struct {
	b    []byte
	want int // the capacity that Bytes should give
}

var scratches = sync.Pool{New: func() any { return &Scratch{b: make([]byte, 0, 1<<10)} }}

// GetScratch returns a Scratch.
func GetScratch() *Scratch { return scratches.Get().(*Scratch) }

// Bytes returns an empty slice to append to.
func (s *Scratch) Bytes() []byte {
	if s.want > cap(s.b) {
		s.b = make([]byte, 0, s.want)
	}
	return s.b
}

// Keep adopts b, the result of appending to Bytes, if it had to grow.
func (s *Scratch) Keep(b []byte) {
	if cap(b) > cap(s.b) && cap(b) <= MaxScratch {
		s.b = b[:0]
	}
}

// Fit makes room for n bytes next time. It allocates nothing yet: the message
// that did not fit may have long to wait, with thousands like it.
func (s *Scratch) Fit(n int) {
	if n > cap(s.b) && n <= MaxScratch {
		s.want = 1 << bits.Len(uint(n-1))
	}
}

// Release gives s up.
func (s *Scratch) Release() { scratches.Put(s) }
