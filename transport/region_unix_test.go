//go:build unix

package transport_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/buffers"
	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/transport"
)

func TestLendAFileMappedForReading(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		want, path := scramble(make([]byte, 10_000), 1), filepath.Join(t.TempDir(), "file")
		require.NoError(t, os.WriteFile(path, want, 0o600))
		file, err := os.Open(path)
		require.NoError(t, err)
		defer file.Close()
		mapped, err := syscall.Mmap(int(file.Fd()), 0, len(want), syscall.PROT_READ, syscall.MAP_SHARED)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, syscall.Munmap(mapped)) })
		mem, err := buffers.Wrap(mapped)
		require.NoError(t, err)

		client, server := pair(t, n)
		h := lendSpans(t, server, transport.RemoteRead, whole(regionOf(t, server.Domain(), mem, transport.RemoteRead)))
		got := make([]byte, len(want))
		require.NoError(t, client.ReadRemote(patient(t), h, 0, transport.Unregistered(got)))
		requireSameBytes(t, want, got)
	})
}
