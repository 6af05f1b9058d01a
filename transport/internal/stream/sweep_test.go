package stream

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/transport/verbs"
)

type fixedQueue struct {
	verbs.CompletionQueue
	ready bool
}

func (q fixedQueue) Ready() bool { return q.ready }

func TestAPassWakesTheBusyAndSendsTheQuietAway(t *testing.T) {
	const now = time.Hour
	seated := func(ready bool, waited time.Duration) *Stream {
		return &Stream{cq: fixedQueue{ready: ready}, seat: seat{since: now - waited, found: make(chan bool, 1)}}
	}
	arrived, stirred, quiet, recent := seated(true, now), seated(false, 0), seated(false, sweptQuiet+1), seated(false, sweptQuiet)
	stirred.stirred.Store(true)

	waiting, found := pass([]*Stream{arrived, recent, stirred, quiet}, now)
	require.True(t, found)
	require.Len(t, waiting, 1)
	require.Same(t, recent, waiting[0])
	require.True(t, <-arrived.seat.found)
	require.True(t, <-stirred.seat.found)
	require.False(t, <-quiet.seat.found)

	waiting, found = pass(waiting, now+1)
	require.False(t, found, "a departure is not a reason to keep sweeping")
	require.Empty(t, waiting)
}
