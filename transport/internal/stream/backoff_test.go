package stream

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func freshProcess(t *testing.T) {
	reset := func() {
		process.limit.Store(1)
		process.spinners.Store(0)
		process.rest.Store(0)
		process.nextTrial.Store(0)
	}
	reset()
	t.Cleanup(reset)
}

func TestAStreamThatNeverGainsHardlySpins(t *testing.T) {
	freshProcess(t)
	var b backoff
	spins := 0
	for range 100 * maxPenalty {
		if b.allow() {
			spins++
			b.wasted(0)
		}
	}
	require.InDelta(t, 110, spins, 10)
}

func TestFailedTrialsHoldUpOnlyStreamsWithoutCredit(t *testing.T) {
	freshProcess(t)
	var proven backoff
	for range maxCredit {
		proven.paid()
	}
	for range 2 {
		var fresh backoff
		require.True(t, fresh.allow())
		fresh.wasted(time.Hour)
	}
	require.False(t, new(backoff).allow())

	proven.wasted(time.Hour)
	require.True(t, proven.allow(), "one miss does not use up its credit")
	process.spinners.Store(1)
	require.False(t, proven.allow(), "the last processor stays free")
}

func TestArrivingDataRenewsASpinButNotForEver(t *testing.T) {
	freshProcess(t)
	looks := func(busy bool) (n int, wasted bool) {
		defer process.spinners.Store(0)
		var c spinClock // with no budget, each look finds the time up
		for ; c.look(); n++ {
			if busy {
				c.fed(bytesPerTick)
			}
		}
		return n, c.wasted
	}
	n, wasted := looks(false)
	require.Equal(t, 1, n)
	require.True(t, wasted)
	n, wasted = looks(true)
	require.Equal(t, 1+maxRenewals, n)
	require.False(t, wasted)
}
