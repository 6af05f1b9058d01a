package main

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ringrpc/ringrpc/internal/testnet"
)

func TestEightProcessesReachTheExactSum(t *testing.T) {
	exe := testnet.Program(t, "examples/counter")
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		client := start(t, exe, n)
		if n == testnet.SIW {
			output, err := client().CombinedOutput()
			require.Error(t, err)
			require.Contains(t, string(output), "has no atomics")
			return
		}
		times := testnet.Scale(2000, 100)
		var clients errgroup.Group
		for range 8 {
			cmd := client("-times", fmt.Sprint(times))
			cmd.Stderr = os.Stderr
			clients.Go(cmd.Run)
		}
		require.NoError(t, clients.Wait())
		output, err := client("-times", "0").Output()
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintln(8*times), string(output))
	})
}

// start runs a server until the test ends, and returns a maker of client commands.
func start(t *testing.T, exe string, n testnet.Network) func(args ...string) *exec.Cmd {
	server := exec.Command(exe, "-network", n.Network, "-address", n.Address(), "-serve")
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
