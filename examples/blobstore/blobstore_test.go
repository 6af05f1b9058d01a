package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
)

func TestPutAndGet(t *testing.T) {
	exe := testnet.Program(t, "examples/blobstore")
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		client, path := start(t, exe, n), filepath.Join(t.TempDir(), "blob")
		for _, size := range []int{2<<20 + 3, 0} {
			blob := make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(blob)
			require.NoError(t, os.WriteFile(path, blob, 0o600))
			output, err := client("put", "name", path).CombinedOutput()
			require.NoError(t, err, "%s", output)
			output, err = client("get", "name").Output()
			require.NoError(t, err)
			require.True(t, bytes.Equal(blob, output), "the blob of %d bytes differs", size)
		}
		output, err := client("get", "other").CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(output), "NotFound")
	})
}

// start runs a server until the test ends, and returns a maker of client commands.
func start(t *testing.T, exe string, n testnet.Network) func(args ...string) *exec.Cmd {
	server := exec.Command(exe, "-network", n.Network, "-address", n.Address(), "serve")
	server.Stderr = os.Stderr
	output, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	var address string
	_, err = fmt.Fscanf(output, "listening on %s\n", &address)
	require.NoError(t, err)
	return func(args ...string) *exec.Cmd {
		return exec.CommandContext(t.Context(), exe, append([]string{"-network", n.Network, "-address", address}, args...)...)
	}
}
