package load

import (
	"slices"
	"sync"
	"time"
)

var epoch = time.Now()

// now reads only the monotonic clock, at about half the cost of time.Now.
func now() time.Duration { return time.Since(epoch) }

// clockCost is what timing an operation that does nothing gives. It is taken
// off every timing: left in, it would flatter whatever is compared with the
// fastest peer.
var clockCost = sync.OnceValue(func() time.Duration {
	var costs [1001]time.Duration
	for i := range costs {
		start := now()
		costs[i] = now() - start
	}
	slices.Sort(costs[:])
	return costs[len(costs)/2]
})

// timerSlack is how late the runtime's timers may fire on an idle process.
const timerSlack = 2 * time.Millisecond

// waitUntil returns at the given time, and not a timer's delay later.
func waitUntil(t time.Duration) {
	time.Sleep(t - now() - timerSlack)
	for left := t - now(); left > 0; {
		left = t - now()
	}
}
