package sim

import (
	"math/rand/v2"
	"slices"
)

// A Schedule picks at random among things that may happen next.
type Schedule struct {
	events []func() bool
	lots   []int // indexes of events, each as often as its weight
}

// Add adds an event. try makes it happen, or reports false if it cannot now.
func (s *Schedule) Add(try func() bool, weight int) {
	s.lots = append(s.lots, slices.Repeat([]int{len(s.events)}, weight)...)
	s.events = append(s.events, try)
}

// Step makes one event happen, and reports false if none can.
func (s *Schedule) Step(rng *rand.Rand) bool {
	first := s.lots[rng.IntN(len(s.lots))]
	for i := range s.events {
		if s.events[(first+i)%len(s.events)]() {
			return true
		}
	}
	return false
}
