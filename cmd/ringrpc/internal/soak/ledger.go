package soak

import (
	"math/bits"
	"sync"
)

// damaged is the record of a request that did not arrive as it was sent. Any
// other record is the number of a call whose handler is about to run.
const damaged = ^uint64(0)

// A ledger has two bits for each call: a server ran it, and a client got its reply.
type ledger struct {
	mu            sync.Mutex
	issued        uint64
	ran, answered []uint64
}

// issue returns the number of a new call.
func (l *ledger) issue() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.issued%64 == 0 {
		l.ran, l.answered = append(l.ran, 0), append(l.answered, 0)
	}
	l.issued++
	return l.issued - 1
}

// noteRun books a server's record, and reports whether it names a call that was
// made and whether that had run before.
func (l *ledger) noteRun(id uint64) (known, again bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if id >= l.issued {
		return false, false
	}
	word, bit := &l.ran[id/64], uint64(1)<<(id%64)
	again = *word&bit != 0
	*word |= bit
	return true, again
}

func (l *ledger) noteAnswer(id uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answered[id/64] |= 1 << (id % 64)
}

// close counts the calls once every server's records are in.
func (l *ledger) close() (issued, ran, answeredUnrun uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, word := range l.ran {
		ran += uint64(bits.OnesCount64(word))
		answeredUnrun += uint64(bits.OnesCount64(l.answered[i] &^ word))
	}
	return l.issued, ran, answeredUnrun
}
