package buffers_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ringrpc/ringrpc/buffers"
)

func TestSharedMemoryIsSealed(t *testing.T) {
	m, err := buffers.AllocShared(100)
	require.NoError(t, err)
	fd, _ := m.Fd()
	require.ErrorIs(t, unix.Ftruncate(fd, 0), unix.EPERM)
	require.ErrorIs(t, unix.Ftruncate(fd, int64(2*page)), unix.EPERM)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_FUTURE_WRITE)
	require.ErrorIs(t, err, unix.EPERM)
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	require.NoError(t, err)
	require.Equal(t, unix.FD_CLOEXEC, flags)

	other, err := unix.Mmap(fd, 0, 100, unix.PROT_READ, unix.MAP_SHARED)
	require.NoError(t, err)
	copy(m.Bytes(), "shared")
	require.NoError(t, m.Free())
	require.Equal(t, "shared", string(other[:6]))
	require.NoError(t, unix.Munmap(other))
	_, err = unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	require.ErrorIs(t, err, unix.EBADF)
}
