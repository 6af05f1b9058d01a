package main

import (
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
)

var output = regexp.MustCompile(`^process (\d+) connected to \S+ over (\w+)
Hello, Ada, from process (\d+)
Hello, Grace, from process \d+
Hello, Edsger, from process \d+
round trip: (\S+) \(median of \d+ calls\)
$`)

// hello runs the program and returns the network that it used.
func hello(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	m := output.FindStringSubmatch(string(out))
	require.NotNil(t, m, "%s", out)
	require.NotEqual(t, m[1], m[3], "client and server are one process")
	_, err = time.ParseDuration(m[4])
	require.NoError(t, err)
	return m[2]
}

func TestHello(t *testing.T) {
	program := testnet.Program(t, "examples/hello")
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		require.Equal(t, n.Network, hello(t, program, "-network", n.Network, "-address", n.Address()))
	})
	if !testnet.InRig() {
		require.Equal(t, testnet.All()[0].Network, hello(t, program), "without flags, the best network")
	}

	out, err := exec.CommandContext(t.Context(), program, "-network", "pigeon").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "pigeon")
}
