//go:build race

package stream

import "sync/atomic"

// The race detector sees that a socket's read follows the write, but sees no
// order through mapped memory. One shared word supplies it, as in package syscall.
var ordering atomic.Uint64

func raceRelease() { ordering.Add(1) }
func raceAcquire() { ordering.Load() }
