package flow

import (
	"container/list"
	"sync"
)

// A Reserve is the memory that the windows of one connection share. Part of it
// lets windows grow. The rest is lent, in turn, for single messages that are
// larger than their window. It is safe for concurrent use.
type Reserve struct {
	mu       sync.Mutex
	growth   int64
	lendable int64
	queue    list.List // of *loan, oldest first
}

// NewReserve returns a reserve. lendable must cover the largest message.
func NewReserve(growth, lendable int64) *Reserve {
	return &Reserve{growth: growth, lendable: lendable}
}

// grow takes n bytes for a window if they are there. A negative n gives them back.
func (r *Reserve) grow(n int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n > r.growth {
		return false
	}
	r.growth -= n
	return true
}

type loan struct {
	size  int64
	ready func()
	place *list.Element // nil once the loan is made; guarded by the reserve's lock
}

// borrow applies for a loan. If that has to wait, ready is called on a new
// goroutine when it has been made.
func (r *Reserve) borrow(size int64, ready func()) *loan {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := &loan{size: size, ready: ready}
	if r.queue.Len() == 0 && size <= r.lendable {
		r.lendable -= size
	} else {
		l.place = r.queue.PushBack(l)
	}
	return l
}

func (r *Reserve) made(l *loan) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return l.place == nil
}

// repay ends a loan, whether or not it was made.
func (r *Reserve) repay(l *loan) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.place != nil {
		r.queue.Remove(l.place)
	} else {
		r.lendable += l.size
	}
	for r.queue.Len() > 0 {
		next := r.queue.Front().Value.(*loan)
		if next.size > r.lendable {
			return
		}
		r.queue.Remove(next.place)
		next.place = nil
		r.lendable -= next.size
		go next.ready()
	}
}
