package pool

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBuffersAreEmptyAndWasteLessThanHalf(t *testing.T) {
	for _, n := range []int{0, 1, 64, 65, 4095, 4096, 4097, 1<<maxShift + 1} {
		for range 2 { // new, and then perhaps reused
			b := Get(n)
			require.Empty(t, b.B)
			require.GreaterOrEqual(t, cap(b.B), n)
			require.Less(t, cap(b.B), max(2*n, 1<<minShift+1))
			b.B = append(b.B, 1)
			b.Release()
		}
	}
}

func TestScratchGrowsOnlyWhenNextUsed(t *testing.T) {
	var s Scratch
	s.Fit(3 << 10)
	require.Zero(t, cap(s.b))
	require.Equal(t, 4<<10, cap(s.Bytes()))

	s.Fit(MaxScratch + 1)
	s.Keep(make([]byte, MaxScratch+1))
	require.Equal(t, 4<<10, cap(s.Bytes()))

	s.Keep(make([]byte, 8<<10))
	require.Empty(t, s.Bytes())
	require.Equal(t, 8<<10, cap(s.Bytes()))
}
