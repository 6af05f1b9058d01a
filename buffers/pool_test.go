package buffers_test

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/buffers"
)

func newPool(t *testing.T, cfg buffers.PoolConfig) *buffers.Pool {
	p, err := buffers.NewPool(cfg)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, p.Close())
		require.Zero(t, p.Stats())
	})
	return p
}

func get(t *testing.T, p *buffers.Pool, size int) *buffers.Buffer {
	t.Helper()
	b, err := p.Get(t.Context(), size)
	require.NoError(t, err)
	return b
}

func TestPoolSizes(t *testing.T) {
	p := newPool(t, buffers.PoolConfig{})
	for size, class := range map[int]int{1: page, page: page, page + 1: 2 * page, 3 * page: 4 * page, 256 << 20: 256 << 20} {
		b := get(t, p, size)
		require.Equal(t, size, cap(b.Bytes()))
		require.Equal(t, class, b.Memory().Len())
		require.True(t, aligned(b.Bytes()))
		b.Release()
	}
}

func TestPoolRefusals(t *testing.T) {
	p := newPool(t, buffers.PoolConfig{MaxBytes: 3 * page})
	for _, size := range []int{2*page + 1, math.MaxInt} {
		_, err := p.Get(t.Context(), size)
		require.ErrorIs(t, err, buffers.ErrTooLarge)
	}
	for _, size := range []int{0, -1} {
		_, err := p.Get(t.Context(), size)
		require.ErrorContains(t, err, "must be positive")
	}
	for _, cfg := range []buffers.PoolConfig{{MaxBytes: -1}, {MaxBytes: page - 1}, {MaxBuffers: -1}} {
		_, err := buffers.NewPool(cfg)
		require.Error(t, err)
	}
}

func TestPoolClearsWhatItReuses(t *testing.T) {
	for _, shared := range []bool{false, runtime.GOOS == "linux"} {
		p := newPool(t, buffers.PoolConfig{Shared: shared})
		first := get(t, p, 10)
		mem := first.Memory()
		_, hasFd := mem.Fd()
		require.Equal(t, shared, hasFd)
		mem.Bytes()[0], mem.Bytes()[page-1] = 1, 1
		first.Release()

		second := get(t, p, 20)
		require.Same(t, mem, second.Memory())
		require.Equal(t, make([]byte, page), mem.Bytes())
		require.PanicsWithValue(t, "buffers: Buffer released twice", first.Release, "although its memory is in use again")
		require.Panics(t, first.Discard)
		require.Panics(t, func() { first.Bytes() })
		second.Discard()
		require.Zero(t, p.Stats())
	}
}

func TestPoolFreesIdleMemoryToMakeRoom(t *testing.T) {
	for _, cfg := range []buffers.PoolConfig{{MaxBytes: 4 * page}, {MaxBuffers: 1}} {
		var freed []byte
		cfg.BeforeFree = func(m *buffers.Memory) { freed = append(freed, m.Bytes()[0]) }
		p := newPool(t, cfg)
		small := get(t, p, 1)
		small.Bytes()[0] = 7
		small.Release()
		require.Equal(t, buffers.PoolStats{Buffers: 1, Bytes: page, IdleBytes: page}, p.Stats())
		require.Empty(t, freed)
		large := get(t, p, 4*page)
		require.Equal(t, buffers.PoolStats{Buffers: 1, Bytes: 4 * page}, p.Stats())
		require.Equal(t, []byte{7}, freed)
		large.Release()
	}
}

func TestPoolWaitsAtTheCap(t *testing.T) {
	for _, cfg := range []buffers.PoolConfig{{MaxBytes: 2 * page}, {MaxBuffers: 1}} {
		synctest.Test(t, func(t *testing.T) {
			p := newPool(t, cfg)
			held := get(t, p, page)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := p.Get(ctx, 2*page)
			require.ErrorIs(t, err, context.DeadlineExceeded)

			// A small request does not overtake a large one.
			results := make(chan error, 2)
			var large *buffers.Buffer
			go func() {
				var err error
				large, err = p.Get(t.Context(), 2*page)
				results <- err
			}()
			synctest.Wait()
			go func() {
				_, err := p.Get(t.Context(), 1)
				results <- err
			}()
			synctest.Wait()
			require.Empty(t, results)
			held.Release()
			require.NoError(t, <-results)

			require.NoError(t, p.Close())
			require.ErrorIs(t, <-results, buffers.ErrPoolClosed)
			large.Bytes()[0] = 1 // still valid
			large.Release()
			_, err = p.Get(t.Context(), 1)
			require.ErrorIs(t, err, buffers.ErrPoolClosed)
		})
	}
}

func TestPoolUnderContention(t *testing.T) {
	cfg := buffers.PoolConfig{MaxBytes: 16 * page, MaxBuffers: 5}
	p := newPool(t, cfg)
	var users sync.WaitGroup
	for id := range byte(8) {
		users.Go(func() {
			rng := rand.New(rand.NewPCG(uint64(id), 0))
			for range 200 {
				b, err := p.Get(t.Context(), 1+rng.IntN(8*page))
				if !assert.NoError(t, err) {
					return
				}
				assert.Zero(t, b.Bytes()[0])
				b.Bytes()[0] = id + 1
				runtime.Gosched()
				assert.Equal(t, id+1, b.Bytes()[0])
				assert.LessOrEqual(t, p.Stats().Bytes, cfg.MaxBytes)
				assert.LessOrEqual(t, p.Stats().Buffers, cfg.MaxBuffers)
				b.Release()
			}
		})
	}
	users.Wait()
}
