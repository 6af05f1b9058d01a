// Package payload makes the messages that the benchmarks send, and checks them.
//
// A message is a fixed pseudo-random pattern with a stamp in its first and last
// 8 bytes. The stamp says who sent it and which in their sequence it is.
package payload

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
)

const (
	// MinSize is the length of the shortest message.
	MinSize = 2 * stampSize

	stampSize = 8
	ackBit    = 1 << 63
	seqBits   = 40

	// Comparing every long message whole would measure the comparison.
	alwaysWhole = 4096
	wholeEvery  = 64
)

// Fill writes the pattern to b.
func Fill(b []byte) {
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
}

// New returns a message that has the pattern and no stamp.
func New(size int) []byte {
	b := make([]byte, size)
	Fill(b)
	return b
}

// A Stamp identifies a message. Adding 1 gives that of the sender's next.
type Stamp uint64

// First returns the stamp of a sender's first message.
func First(sender int) Stamp { return Stamp(sender+1) << seqBits }

// Of returns the stamp at the start of msg.
func Of(msg []byte) Stamp { return Stamp(binary.LittleEndian.Uint64(msg)) }

// Put stamps msg.
func (s Stamp) Put(msg []byte) {
	binary.LittleEndian.PutUint64(msg, uint64(s))
	binary.LittleEndian.PutUint64(msg[len(msg)-stampSize:], uint64(s))
}

// On reports whether msg has the given size and s at both ends.
func (s Stamp) On(msg []byte, size int) bool {
	return len(msg) == size && Of(msg) == s && Of(msg[size-stampSize:]) == s
}

// WithAck marks a one-way message that the receiver must acknowledge.
func (s Stamp) WithAck() Stamp { return s | ackBit }

// WantsAck reports whether s came from WithAck.
func (s Stamp) WantsAck() bool { return s&ackBit != 0 }

// SameBody compares what lies between the stamps of two messages of one size.
func SameBody(a, b []byte) bool {
	end := len(a) - stampSize
	return bytes.Equal(a[stampSize:end], b[stampSize:end])
}

// CheckBody compares the bodies of msg, which has the stamp s, and want. It does so
// for every short message, and for a sender's first and every 64th long one.
func (s Stamp) CheckBody(msg, want []byte) error {
	if (len(want) <= alwaysWhole || s%wholeEvery == 0) && !SameBody(msg, want) {
		return fmt.Errorf("%w: message %#x is corrupt", ErrWrong, s)
	}
	return nil
}

// ErrWrong is the cause of every failed check.
var ErrWrong = errors.New("payload check failed")

// Mismatch describes a message for which On was false.
func (s Stamp) Mismatch(msg []byte, size int) error {
	if len(msg) != size {
		return fmt.Errorf("%w: got %d bytes, want %d", ErrWrong, len(msg), size)
	}
	return fmt.Errorf("%w: got stamps %#x and %#x, want %#x", ErrWrong, Of(msg), Of(msg[size-stampSize:]), s)
}

// A Sink checks the one-way messages of one sender.
type Sink struct {
	pattern []byte
	next    Stamp
}

// NewSink returns a Sink for messages like pattern, which came from New.
func NewSink(pattern []byte) *Sink { return &Sink{pattern: pattern} }

// Take checks that msg is intact and next in order, and reports whether its
// sender is waiting for an acknowledgement.
func (k *Sink) Take(msg []byte) (ack bool, err error) {
	size := len(k.pattern)
	if len(msg) != size {
		return false, k.next.Mismatch(msg, size)
	}
	if k.next == 0 {
		k.next = Of(msg) &^ ackBit >> seqBits << seqBits
	}
	want := k.next | Of(msg)&ackBit
	if !want.On(msg, size) {
		return false, want.Mismatch(msg, size)
	}
	k.next++
	return want.WantsAck(), want.CheckBody(msg, k.pattern)
}
