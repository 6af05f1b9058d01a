package main

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/transport"
)

// In the rig this is a capture on rxe and one on siw.
func TestCaptureOpensInTsharkAndReplays(t *testing.T) {
	var merged []byte // tshark is slow to start in the rig
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		file := recordDemo(t, n)
		o := cli(t, "replay", "--flat-out", "--network", n.Network, file, startDemo(t, n, "Hello, ").address)
		assert.Contains(t, o.ok(t), demoTotals)
		assert.Empty(t, o.stderr)
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.Contains(t, string(data), "recorded on "+n.Network)
		const fileHeader = 24
		merged = append(merged, data[min(len(merged), fileHeader):]...)
	})
	t.Run("tshark", func(t *testing.T) {
		needProgram(t, "tshark")
		file := filepath.Join(t.TempDir(), "merged.pcap")
		require.NoError(t, os.WriteFile(file, merged, 0o600))
		// Random ports may be those of other protocols.
		out := outcomeOf(t, exec.Command("tshark", "-n", "-r", file, "-o", "tcp.try_heuristic_first:TRUE",
			"-o", "tcp.check_checksum:TRUE", "-o", "ip.check_checksum:TRUE", "-Y", "tcp.len > 0 || _ws.expert.severity >= warning",
			"-T", "fields", "-e", "frame.protocols", "-e", "_ws.malformed", "-e", "_ws.expert.message")).ok(t)
		assert.Greater(t, strings.Count(out, "iwarp_ddp_rdmap"), 4*demoCalls)
		for line := range strings.Lines(out) {
			require.Regexp(t, `^raw:ip:tcp:iwarp_mpa(:iwarp_ddp_rdmap)?(:data)?\t\t\n$`, line)
		}
	})
}

func TestReplayReportsDifferences(t *testing.T) {
	testnet.HostOnly(t)
	n := testnet.IWARP
	file, other := recordDemo(t, n), startDemo(t, n, "Hi ")

	o := cli(t, "replay", file, other.address)
	o.fails(t, "3 of 29 calls had another outcome")
	assert.Contains(t, o.stdout, "greet: reply differs\n"+`  request:  {"Name":"Ada"}
  recorded: {"Name":"Hello, Dr Ada"}
  got:      {"Name":"Hi Dr Ada"}`)
	assert.Equal(t, 2, strings.Count(o.stdout, "count: message 1 differs"), o.stdout)

	o = cli(t, "replay", "--json", "--method", "gr*", "--method", "sum", "-H", "title=Prof", file, other.address)
	lines := strings.Split(strings.TrimSpace(o.stdout), "\n")
	require.Len(t, lines, 2, o.stderr)
	assert.Contains(t, lines[0], "Hi ProfAda")
	assert.Contains(t, lines[1], `"sent":3,"same":2,"different":1`)

	cli(t, "replay", "--method", "Greet", file, other.address).fails(t, `no call of "Greet"; the file has calls of ["add" "count"`)
	cli(t, "replay", file, closedPort(t)).fails(t, "refused")
	assert.Equal(t, []string{"Ada", "", "Ada", ""}, other.greeted())
}

func TestReplaySkipsBulkCalls(t *testing.T) {
	testnet.HostOnly(t)
	n, file := testnet.IWARP, filepath.Join(t.TempDir(), "bulk.pcap")
	d := startDemo(t, n, "")
	client := dialDemo(t, n, d.address, transport.Config{Capture: file})
	require.NoError(t, client.Call(t.Context(), "greet", demoName{"lender"}, nil, rpc.WithBulk(rpc.LendBytes(transport.RemoteRead, []byte("lent")))))
	var lent []*rpc.Bulk
	require.NoError(t, client.Call(t.Context(), "lend", nil, nil, rpc.CaptureBulk(&lent)))
	lent[0].Release()
	require.NoError(t, client.Call(t.Context(), "greet", demoName{"plain"}, nil))
	require.NoError(t, client.Close())

	o := cli(t, "replay", file, d.address)
	assert.Contains(t, o.ok(t), "1 same, 0 different, 0 unchecked; 2 skipped")
	assert.Contains(t, o.stderr, "bulk arguments")
	assert.Equal(t, []string{"lender", "plain", "plain"}, d.greeted())
}

func TestReplayKeepsThePace(t *testing.T) {
	testnet.HostOnly(t)
	const pause = 400 * time.Millisecond
	n, file := testnet.IWARP, filepath.Join(t.TempDir(), "paced.pcap")
	d := startDemo(t, n, "")
	client := dialDemo(t, n, d.address, transport.Config{Capture: file})
	require.NoError(t, client.Notify(t.Context(), "greet", demoName{"first"}))
	time.Sleep(pause)
	require.NoError(t, client.Call(t.Context(), "greet", demoName{"second"}, nil))
	require.NoError(t, client.Close())

	var sum replaySummary
	require.NoError(t, json.Unmarshal([]byte(cli(t, "replay", "--json", file, d.address).ok(t)), &sum))
	assert.GreaterOrEqual(t, sum.Seconds, pause.Seconds()*0.9)
	assert.Equal(t, []int{1, 1}, []int{sum.Same, sum.Unchecked})

	// Flat out, a pause of years takes no time.
	var years time.Duration
	file = rewriteCapture(t, file, func(info *gopacket.CaptureInfo, data []byte) bool {
		if bytes.Contains(data, []byte("second")) {
			years = 20_000 * time.Hour
		}
		info.Timestamp = info.Timestamp.Add(years)
		return true
	})
	assert.Contains(t, cli(t, "replay", "--flat-out", file, d.address).ok(t), "2 calls sent")
}
