package buffers_test

import (
	"errors"
	"math"
	"os"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/buffers"
)

var page = os.Getpagesize()

func aligned(b []byte) bool { return uintptr(unsafe.Pointer(&b[0]))%uintptr(page) == 0 }

func TestAlloc(t *testing.T) {
	for name, alloc := range map[string]func(int) (*buffers.Memory, error){"private": buffers.Alloc, "shared": buffers.AllocShared} {
		t.Run(name, func(t *testing.T) {
			if name == "shared" && runtime.GOOS != "linux" {
				_, err := alloc(1)
				require.ErrorIs(t, err, errors.ErrUnsupported)
				return
			}
			for _, size := range []int{1, page, page + 1} {
				m, err := alloc(size)
				require.NoError(t, err)
				require.Equal(t, size, m.Len())
				require.Equal(t, size, cap(m.Bytes()))
				require.Equal(t, make([]byte, size), m.Bytes())
				require.True(t, aligned(m.Bytes()))
				_, hasFd := m.Fd()
				require.Equal(t, name == "shared", hasFd)
				m.Bytes()[size-1] = 1
				require.NoError(t, m.Free())
				require.PanicsWithValue(t, "buffers: Memory freed twice", func() { _ = m.Free() })
			}
			for _, size := range []int{0, -1, math.MaxInt, math.MaxInt - page} {
				_, err := alloc(size)
				require.Error(t, err, "%d bytes", size)
			}
		})
	}
}

func TestAllocIsOutsideTheHeap(t *testing.T) {
	const size = 64 << 20
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	m, err := buffers.Alloc(size)
	require.NoError(t, err)
	runtime.ReadMemStats(&after)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size/64))
	require.NoError(t, m.Free())
}

func TestWrap(t *testing.T) {
	_, err := buffers.Wrap(nil)
	require.Error(t, err)

	b := []byte("hello, world")
	m, err := buffers.Wrap(b[:5])
	require.NoError(t, err)
	require.Same(t, &b[0], &m.Bytes()[0])
	require.Equal(t, 5, cap(m.Bytes()))
	_, hasFd := m.Fd()
	require.False(t, hasFd)
	require.NoError(t, m.Free())
	require.Equal(t, "hello, world", string(b))
}

// The runtime would end the process over a pin that was left behind.
func TestWrapMayBeForgotten(t *testing.T) {
	collected := make(chan struct{})
	b := make([]byte, 1024)
	runtime.AddCleanup(&b[0], func(c chan struct{}) { close(c) }, collected)
	_, err := buffers.Wrap(b)
	require.NoError(t, err)
	for range 10_000 {
		runtime.GC()
		select {
		case <-collected:
			return
		default:
		}
	}
	t.Fatal("the slice is still pinned")
}
