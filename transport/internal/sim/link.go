// Package sim is a connection in memory for testing what runs on verbs. It is
// seeded and has no goroutine or clock: nothing moves until the test calls Step.
// It takes every liberty that verbs allows, and records each one that its user
// takes.
package sim

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/ringrpc/ringrpc/transport/verbs"
)

// Config describes the fabric.
type Config struct {
	Seed uint64
	// Abilities are those of both ends. Immediates, InitiatorFirst and
	// Acknowledged take effect. There are no atomics.
	Abilities verbs.Abilities
	// Windows makes QueuePair.Window return the peer's memory.
	Windows bool
	// HoldSends keeps send completions back until the test calls Release.
	HoldSends bool
}

// A Link is two connected queue pairs.
type Link struct {
	// Initiator and Responder are its ends.
	Initiator, Responder *End

	cfg        Config
	rng        *rand.Rand
	events     Schedule
	lastKey    uint32
	violations []error
}

// New returns a link whose ends have exactly the given sizes.
func New(cfg Config, initiator, responder verbs.QueueConfig) *Link {
	l := &Link{cfg: cfg, rng: rand.New(rand.NewPCG(cfg.Seed, 0x51a))}
	l.Initiator = &End{link: l, name: "initiator", cfg: initiator, mayPost: true}
	l.Responder = &End{link: l, name: "responder", cfg: responder, mayPost: !cfg.Abilities.InitiatorFirst}
	l.Initiator.peer, l.Responder.peer = l.Responder, l.Initiator
	for _, e := range []*End{l.Initiator, l.Responder} {
		tries := []func() bool{e.deliver, e.completeReceive, e.reportEnd}
		if !cfg.HoldSends {
			tries = append(tries, e.completeSend, e.completeRead)
		}
		for _, try := range tries { // each kind of event is sometimes far slower than the others
			l.events.Add(try, 1<<l.rng.IntN(6))
		}
	}
	return l
}

// Step lets one thing happen, and reports false if nothing could.
func (l *Link) Step() bool { return l.events.Step(l.rng) }

// Release lets one held send completion through, and reports whether there was one.
func (l *Link) Release() bool {
	e := l.Initiator
	if l.rng.IntN(2) == 0 {
		e = e.peer
	}
	return e.completeSend() || e.completeRead() || e.peer.completeSend() || e.peer.completeRead()
}

// Fail cuts the link. A Write on its way may land in part, and completions that
// cannot yet be polled may be lost. Each end learns of it in a later step.
func (l *Link) Fail() {
	for _, e := range []*End{l.Initiator, l.Responder} {
		if e.cause == nil {
			e.tear()
			if !l.cfg.Abilities.Acknowledged {
				e.arrived = e.arrived[:l.rng.IntN(len(e.arrived)+1)]
			}
		}
	}
	l.end(verbs.ErrUnreachable)
}

func (l *Link) end(cause error) {
	for _, e := range []*End{l.Initiator, l.Responder} {
		if e.cause == nil {
			e.cause = &verbs.Error{Op: "sim", Err: cause}
		}
	}
}

// Violations returns the rules of verbs that the link's user has broken, or nil.
func (l *Link) Violations() error { return errors.Join(l.violations...) }

// violate records a broken rule, and returns it.
func (e *End) violate(kind error, format string, args ...any) error {
	err := &verbs.Error{Op: e.name, Cause: fmt.Sprintf(format, args...), Err: kind}
	e.link.violations = append(e.link.violations, err)
	return err
}

// abort records a broken rule that ends the connection.
func (e *End) abort(kind error, format string, args ...any) {
	_ = e.violate(kind, format, args...)
	e.link.end(kind)
}
