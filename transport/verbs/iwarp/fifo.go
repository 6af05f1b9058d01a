package iwarp

import (
	wire "github.com/ringrpc/ringrpc/internal/iwarpwire"
)

// A fifo is a queue that grows as needed, so that a deep queue pair costs only
// what it uses. An element keeps its index for life.
type fifo[T any] struct {
	slots      []T // a power of two of them
	head, tail uint64
}

func (f *fifo[T]) len() int { return int(f.tail - f.head) }

// at returns the element with index i. The pointer is good until the next push.
func (f *fifo[T]) at(i uint64) *T { return &f.slots[i&uint64(len(f.slots)-1)] }

func (f *fifo[T]) front() *T { return f.at(f.head) }

func (f *fifo[T]) push(v T) {
	if f.len() == len(f.slots) {
		old := *f
		f.slots = make([]T, max(4, 2*len(old.slots)))
		for i := f.head; i < f.tail; i++ {
			*f.at(i) = *old.at(i)
		}
	}
	*f.at(f.tail) = v
	f.tail++
}

// dropTo removes the elements before index i.
func (f *fifo[T]) dropTo(i uint64) {
	var zero T
	for ; f.head < i; f.head++ {
		*f.front() = zero
	}
}

func (f *fifo[T]) pop() { f.dropTo(f.head + 1) }

// A piece is what is left to transfer of an SGE, or of the memory that a peer's
// message names. Its region is nil if the request is inline.
type piece struct {
	buf    []byte
	region *region
}

// revokedLocked reports whether the memory must no longer be touched.
func (p *piece) revokedLocked() bool { return p.region != nil && p.region.data == nil }

// A span is one request's pieces, none of them empty, in a fifo.
type span struct{ next, end uint64 }

// takeLocked uses up and returns the span's next bytes, at most n. There must
// be some.
func (s *span) takeLocked(pieces *fifo[piece], n int) ([]byte, error) {
	p := pieces.at(s.next)
	if p.revokedLocked() {
		return nil, wire.Faultf(wire.CodeLocal, "the region of key %#x was closed while a request was using it", p.region.key)
	}
	n = min(n, len(p.buf))
	b := p.buf[:n]
	if p.buf = p.buf[n:]; len(p.buf) == 0 {
		s.next++
	}
	return b, nil
}

// fillLocked copies b into the span, which must have room.
func (s *span) fillLocked(pieces *fifo[piece], b []byte) error {
	for len(b) > 0 {
		to, err := s.takeLocked(pieces, len(b))
		if err != nil {
			return err
		}
		b = b[copy(to, b):]
	}
	return nil
}

// A backlog is a queue of bytes, which borrows its memory from a pool.
type backlog struct {
	buf  *[]byte
	used int // bytes at the front that have been taken
}

// maxPooledBacklog keeps one huge inline request from being paid for ever after.
const maxPooledBacklog = 16 << 20

var backlogs pool[[]byte]

// bytes returns the contents, which are good until the next add or trim.
func (b *backlog) bytes() []byte {
	if b.buf == nil {
		return nil
	}
	return (*b.buf)[b.used:]
}

func (b *backlog) len() int { return len(b.bytes()) }

func (b *backlog) add(p []byte) {
	switch {
	case len(p) == 0:
		return
	case b.buf == nil:
		b.buf = backlogs.get()
	case len(*b.buf)+len(p) > cap(*b.buf) && b.used >= b.len():
		*b.buf, b.used = append((*b.buf)[:0], b.bytes()...), 0
	}
	*b.buf = append(*b.buf, p...)
}

// take removes and returns the first n bytes.
func (b *backlog) take(n int) []byte {
	p := b.bytes()[:n]
	b.used += n
	return p
}

// trim gives the memory back if the backlog is empty.
func (b *backlog) trim() {
	if b.buf == nil || b.len() > 0 {
		return
	}
	if cap(*b.buf) <= maxPooledBacklog {
		*b.buf = (*b.buf)[:0]
		backlogs.put(b.buf)
	}
	*b = backlog{}
}
