package buffers

import "fmt"

// A Ring lays an endless stream of bytes over a block of memory. It holds no
// positions of its own: its reader and writer are on different machines and each
// keeps count. Positions may wrap around at 2^64.
//
// The block is mapped once, because a second mapping would double its charge
// against the locked-memory limit. So a span that crosses the end comes in two
// pieces.
type Ring struct {
	data []byte
}

// NewRing returns a ring over the first size bytes of mem. The size must be a
// power of two. The ring is valid until mem is freed.
func NewRing(mem *Memory, size int) (Ring, error) {
	if size <= 0 || size&(size-1) != 0 || size > mem.Len() {
		return Ring{}, fmt.Errorf("buffers: ring size %d is not a power of two within the memory's %d bytes", size, mem.Len())
	}
	return Ring{data: mem.Bytes()[:size:size]}, nil
}

// Size returns the number of bytes that the ring holds.
func (r Ring) Size() int { return len(r.data) }

// Span returns the n bytes of the stream that start at pos, for n up to Size.
// The second piece is empty unless they cross the end of the block.
func (r Ring) Span(pos uint64, n int) (first, second []byte) {
	start := int(pos & uint64(len(r.data)-1))
	if end := start + n; end <= len(r.data) {
		return r.data[start:end:end], nil
	}
	rest := start + n - len(r.data)
	return r.data[start:], r.data[:rest:rest]
}

// CopyIn stores p, which is no longer than the ring, at pos.
func (r Ring) CopyIn(pos uint64, p []byte) {
	first, second := r.Span(pos, len(p))
	copy(second, p[copy(first, p):])
}

// CopyOut fills p, which is no longer than the ring, from pos.
func (r Ring) CopyOut(p []byte, pos uint64) {
	first, second := r.Span(pos, len(p))
	copy(p[copy(p, first):], second)
}
