package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
)

const pings = "20"

// A process is a program that is killed when its test ends, or after a minute.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdout *bufio.Reader
	stderr bytes.Buffer
}

func start(t *testing.T, args ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	p := &process{t: t, cmd: exec.CommandContext(ctx, args[0], args[1:]...)}
	p.cmd.Stderr = &p.stderr
	stdout, err := p.cmd.StdoutPipe()
	require.NoError(t, err)
	p.stdout = bufio.NewReader(stdout)
	require.NoError(t, p.cmd.Start())
	t.Cleanup(func() {
		cancel()
		_ = p.cmd.Wait()
	})
	return p
}

// address reads the first line of our server.
func (p *process) address() string {
	p.t.Helper()
	line, _ := p.stdout.ReadString('\n')
	address, ok := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	if !ok {
		p.t.Fatalf("the server said %q", line+p.succeed())
	}
	return address
}

// succeed waits for a clean exit and returns the rest of the output.
func (p *process) succeed() string {
	p.t.Helper()
	out, _ := io.ReadAll(p.stdout)
	require.NoError(p.t, p.cmd.Wait(), "%v: %s", p.cmd.Args, &p.stderr)
	return string(out)
}

func TestAgainstItself(t *testing.T) {
	testnet.HostOnly(t)
	ours := testnet.Program(t, "examples/rping")
	server := start(t, ours, "-listen", "127.0.0.1:0")
	client := start(t, ours, "-connect", server.address(), "-count", pings, "-size", "65535")
	require.Equal(t, pings+" pings of 65535 bytes came back intact over iwarp\n", client.succeed())
	require.Equal(t, "answered "+pings+" pings over iwarp\n", server.succeed())

	for want, args := range map[string][]string{
		"either -listen or -connect": {},
		"unknown provider":           {"-provider", "tcp", "-listen", "127.0.0.1:0"},
		"-size must be":              {"-size", "65536", "-listen", "127.0.0.1:0"},
		"deadline exceeded":          {"-timeout", "10ms", "-listen", "127.0.0.1:0"},
	} {
		out, err := exec.CommandContext(t.Context(), ours, args...).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(out), want)
	}
}

func TestAgainstRDMACore(t *testing.T) {
	testnet.NeedRig(t)
	ours := testnet.Program(t, "examples/rping")
	port := 7174
	for provider, theirs := range map[string]testnet.Network{"iwarp": testnet.SIW, "ibv": testnet.RXE} {
		for _, size := range []string{"61", "65535"} {
			name := fmt.Sprintf("%s to %s/%s bytes", provider, theirs.Name, size)
			t.Run(name+"/as server", func(t *testing.T) {
				server := start(t, ours, "-provider", provider, "-listen", theirs.Address())
				host, port, err := net.SplitHostPort(server.address())
				require.NoError(t, err)
				// With -V it fails if a ping comes back changed, and -v prints those that do not.
				out := start(t, "rping", "-c", "-a", host, "-p", port, "-C", pings, "-S", size, "-V", "-v").succeed()
				require.Equal(t, pings, strconv.Itoa(strings.Count(out, "ping data: ")))
				require.Contains(t, server.succeed(), "answered "+pings+" pings")
			})
			t.Run(name+"/as client", func(t *testing.T) {
				port++
				address := net.JoinHostPort(theirs.Host, strconv.Itoa(port))
				server := start(t, "rping", "-s", "-a", theirs.Host, "-p", strconv.Itoa(port), "-S", size, "-V")
				testnet.Shell(t, fmt.Sprintf(
					"for i in $(seq 600); do rdma resource show cm_id | grep -q 'LISTEN.*%s' && exit; sleep 0.05; done; exit 1", address))
				client := start(t, ours, "-provider", provider, "-connect", address, "-count", pings, "-size", size)
				require.Contains(t, client.succeed(), pings+" pings of "+size+" bytes came back intact")
				server.succeed()
			})
		}
	}
}
