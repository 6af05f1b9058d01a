//go:build !rig

package interop

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/transport"
	"github.com/ringrpc/ringrpc/transport/verbs"
	"github.com/ringrpc/ringrpc/transport/verbs/iwarp"
)

func needTshark(t *testing.T) {
	if _, err := exec.LookPath("tshark"); err != nil {
		require.Empty(t, os.Getenv("RINGRPC_CI"), "tshark is missing")
		t.Skip("needs tshark")
	}
}

// dissect checks that tshark finds a handshake and then nothing but sound FPDUs,
// and returns its account of each of those.
func dissect(t *testing.T, r *recording) []string {
	// RPC-over-RDMA tries the payload of every Send, and calls a short one malformed.
	out, err := exec.CommandContext(patient(t), "tshark", "-n", "-r", r.pcap(t), "-V", "-o", "tcp.try_heuristic_first:TRUE",
		"--disable-protocol", "rpcordma").Output()
	require.NoError(t, err)
	frames := strings.Split(strings.TrimSpace(string(out)), "\n\nFrame ")
	require.Len(t, frames, len(r.packets))
	require.NotContains(t, string(out), "Malformed")
	require.Contains(t, frames[0], "Request frame header")
	require.Contains(t, frames[1], "Reply frame header")
	for _, fpdu := range frames[2:] {
		mentions(t, fpdu, "(Good CRC32)", "DDP header", "RDMAP header")
		require.NotContains(t, fpdu, "Expert Info (Error")
	}
	return frames[2:]
}

func mentions(t *testing.T, fpdu string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		require.Contains(t, fpdu, phrase)
	}
}

func TestTsharkDecodesAStreamWhoseServerSpeaksFirst(t *testing.T) {
	needTshark(t)
	l, err := transport.Listen("iwarp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	r := record(t, l.Addr().String())
	greeting, served := noise(200_001), make(chan error, 1)
	go func() {
		conn, err := l.Accept()
		if err == nil {
			defer conn.Close()
			if _, err = conn.Write(greeting); err == nil {
				_, err = io.Copy(io.Discard, conn)
			}
		}
		served <- err
	}()
	conn, err := new(transport.Dialer).DialContext(patient(t), "iwarp", r.address)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	got := make([]byte, len(greeting))
	_, err = io.ReadFull(conn, got)
	require.NoError(t, err)
	require.True(t, bytes.Equal(greeting, got))
	_, err = io.WriteString(conn, "bye")
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	require.NoError(t, <-served)

	fpdus := dissect(t, r)
	mentions(t, fpdus[0], fmt.Sprint("Source Port: ", clientPort), "ULPDU length: 18 bytes", "OpCode: Send (0x3)", "Message sequence number: 1\n")
	mentions(t, strings.Join(fpdus, ""), "OpCode: Write (0x0)")
}

func TestTsharkDecodesEveryMessage(t *testing.T) {
	needTshark(t)
	l := listen(t, iwarp.New(), "127.0.0.1:0")
	r := record(t, l.Address())
	client, server := connect(t, iwarp.New(), r.address, l)
	at := server.region.Remote()
	for _, request := range []verbs.SendRequest{
		{Op: verbs.OpRead, SGEs: client.first(70_001), Remote: at},
		{Op: verbs.OpFetchAdd, SGEs: client.first(8), Remote: at, Operand: 41},
		{Op: verbs.OpCompareSwap, SGEs: client.first(8), Remote: at, Compare: 41, Operand: 42},
	} {
		request.Flags = verbs.Signaled
		client.post(request)
		client.await(server, request.Op)
	}
	server.expect(70_002)
	client.post(verbs.SendRequest{Op: verbs.OpSend, SGEs: client.first(70_002)})
	server.await(client, verbs.OpRecv)
	client.post(verbs.SendRequest{Op: verbs.OpWrite, SGEs: client.first(3), Remote: at.At(1 << 20)})
	_, err := client.next(server)
	require.ErrorIs(t, err, verbs.ErrAccess)
	require.NoError(t, client.ep.Close())
	require.NoError(t, server.ep.Close())

	fpdus := dissect(t, r)
	mentions(t, strings.Join(fpdus, ""), "OpCode: Read Request", "RDMA Read Message Size: 70001", "OpCode: Read Response",
		"OpCode: FetchAdd", "Add Data: 41", "OpCode: CmpSwap", "Compare Data: 41", "Swap Data: 42",
		"OpCode: Atomic Response", "Message offset: 64744")
	mentions(t, fpdus[len(fpdus)-1], "OpCode: Terminate", "Layer: DDP", "Tagged Buffer Error", "Base or bounds violation")
}
