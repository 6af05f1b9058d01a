package shm

// A fifo is a queue in private memory. Its user bounds its length. It grows as
// needed, and entries keep their old contents for reuse.
type fifo[T any] struct {
	items      []T // a power of two of them
	head, tail uint32
}

func (f *fifo[T]) len() int { return int(f.tail - f.head) }

// at returns the ith entry from the front, which is valid until the next push.
func (f *fifo[T]) at(i int) *T { return &f.items[(f.head+uint32(i))&uint32(len(f.items)-1)] }

func (f *fifo[T]) push() *T {
	n := f.len()
	if n == len(f.items) {
		f.grow()
	}
	f.tail++
	return f.at(n)
}

// pop removes the first entry and returns it, valid until the next push.
func (f *fifo[T]) pop() *T {
	first := f.at(0)
	f.head++
	return first
}

func (f *fifo[T]) grow() {
	items := make([]T, max(4, 2*len(f.items)))
	for i := range f.items {
		items[i] = *f.at(i)
	}
	f.items, f.head, f.tail = items, 0, uint32(f.len())
}
