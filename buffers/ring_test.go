package buffers_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/buffers"
)

func TestRing(t *testing.T) {
	const size = 16
	mem, err := buffers.Alloc(size + 8)
	require.NoError(t, err)
	defer func() { require.NoError(t, mem.Free()) }()
	for _, bad := range []int{0, -16, 12, 32} {
		_, err := buffers.NewRing(mem, bad)
		require.Error(t, err, "size %d", bad)
	}
	r, err := buffers.NewRing(mem, size)
	require.NoError(t, err)
	require.Equal(t, size, r.Size())

	// Every length at every position, on both sides of the positions' wrap.
	for pos := uint64(math.MaxUint64 - size); pos != size; pos++ {
		for n := range size + 1 {
			data, want := []byte("abcdefghijklmnop")[:n], make([]byte, mem.Len())
			for i, c := range data {
				want[(pos+uint64(i))%size] = c
			}
			clear(mem.Bytes())
			r.CopyIn(pos, data)
			require.Equal(t, want, mem.Bytes())

			first, second := r.Span(pos, n)
			require.Equal(t, string(data), string(first)+string(second))
			require.Len(t, first, min(n, size-int(pos%size)))
			require.Equal(t, n, cap(first)+cap(second))
			got := make([]byte, n)
			r.CopyOut(got, pos)
			require.Equal(t, data, got)
		}
	}
}
