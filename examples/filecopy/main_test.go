package main

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/transport"
)

func TestFilecopy(t *testing.T) {
	program := testnet.Program(t, "examples/filecopy")
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		command := func(args ...string) *exec.Cmd {
			return exec.CommandContext(t.Context(), program, append([]string{"-network", n.Network}, args...)...)
		}
		startReceiver := func(name string) (cmd *exec.Cmd, address string) {
			cmd = command("receive", n.Address(), name)
			stdout, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			line, err := bufio.NewReader(stdout).ReadString('\n')
			require.NoError(t, err)
			return cmd, strings.Fields(line)[2]
		}

		for _, size := range []int{0, step + 12345} {
			from, to, content := filepath.Join(t.TempDir(), "from"), filepath.Join(t.TempDir(), "to"), make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(content)
			require.NoError(t, os.WriteFile(from, content, 0o600))
			receiver, address := startReceiver(to)
			out, err := command("send", address, from).CombinedOutput()
			require.NoError(t, err, "%s", out)
			require.NoError(t, receiver.Wait())
			require.Contains(t, string(out), fmt.Sprintf("sent %d bytes over %s", size, n.Network))
			require.Equal(t, size > 0, bytes.Contains(out, []byte("100%")), "%s", out)

			out, err = command("receive", n.Address(), to).CombinedOutput()
			require.Error(t, err)
			require.Contains(t, string(out), "exists")
			got, err := os.ReadFile(to)
			require.NoError(t, err)
			require.True(t, bytes.Equal(content, got))
		}

		partial := filepath.Join(t.TempDir(), "partial")
		receiver, address := startReceiver(partial)
		conn, err := transport.Dial(n.Network, address)
		require.NoError(t, err)
		_, err = conn.Write([]byte("\x00\x00\x00\x00\x00\x00\x00\x09short"))
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		require.Error(t, receiver.Wait())
		require.NoFileExists(t, partial)
	})
}
