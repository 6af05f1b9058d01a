package main

import (
	"bufio"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
)

func TestHTTP(t *testing.T) {
	program := testnet.Program(t, "examples/http")
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		t.Setenv("RINGRPC_NETWORK", n.Network)
		greeting := `Hello, \S+:\d+, over ` + n.Network + "\n$"
		out, err := exec.CommandContext(t.Context(), program, "-address", n.Address()).CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Regexp(t, greeting, string(out))

		server := exec.CommandContext(t.Context(), program, "-serve", "-address", n.Address())
		stdout, err := server.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, server.Start())
		t.Cleanup(func() { _ = server.Wait() })
		line, err := bufio.NewReader(stdout).ReadString('\n')
		require.NoError(t, err)
		out, err = exec.CommandContext(t.Context(), program, "-get", strings.Fields(line)[1]).CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Regexp(t, greeting, string(out))
	})
}
