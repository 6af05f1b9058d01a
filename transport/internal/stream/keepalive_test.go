package stream

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestChecksOfManyStreamsFallTogether(t *testing.T) {
	const interval = 10 * time.Second
	ends := map[time.Duration]bool{}
	for now := time.Duration(0); now < interval; now += 7 * time.Millisecond {
		wait := sharedWait(now, interval)
		require.LessOrEqual(t, wait, interval)
		require.Greater(t, wait, interval-interval/64)
		ends[now+wait] = true
	}
	require.Len(t, ends, 64)
	require.EqualValues(t, 3, sharedWait(time.Second, 3))
}
