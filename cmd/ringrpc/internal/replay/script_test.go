package replay

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/rpcwire"
	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/transport"
)

// record returns a capture of a connection on which each side sent its frames.
func record(t *testing.T, requests, replies []byte) io.Reader {
	name := filepath.Join(t.TempDir(), "c.pcap")
	l, err := transport.Listen("iwarp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	client, err := (&transport.Dialer{Config: transport.Config{Capture: name}}).Dial("iwarp", l.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	server, err := l.Accept()
	require.NoError(t, err)
	defer server.Close()
	pass := func(from io.Writer, to io.Reader, frames []byte) {
		n, err := from.Write(append([]byte(rpcwire.Preface), frames...))
		require.NoError(t, err)
		_, err = io.ReadFull(to, make([]byte, n))
		require.NoError(t, err)
	}
	pass(client, server, requests)
	pass(server, client, replies)
	file, err := os.Open(name)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

// A client sends such calls again itself, so a replay of both would run them twice.
func TestCallsThatNeverRanAreSkipped(t *testing.T) {
	frame := func(kind rpcwire.Type, flags rpcwire.Flags, slot uint16, f rpcwire.Fields) []byte {
		return rpcwire.Header{Type: kind, Flags: flags, ID: rpcwire.ID{Slot: slot}}.Append(nil, &f, nil)
	}
	file := record(t, slices.Concat(
		frame(rpcwire.Request, 0, 0, rpcwire.Fields{Method: []byte("turned away")}),
		frame(rpcwire.Request, 0, 1, rpcwire.Fields{Method: []byte("served")}),
		frame(rpcwire.Request, 0, 2, rpcwire.Fields{Method: []byte("left by the goodbye")}),
		frame(rpcwire.Request, 0, 3, rpcwire.Fields{Method: []byte("not whole"), Size: 1 << 40}),
	), slices.Concat(
		frame(rpcwire.Reply, rpcwire.NotRun, 0, rpcwire.Fields{Code: uint64(rpc.Unavailable)}),
		frame(rpcwire.Reply, 0, 1, rpcwire.Fields{}),
		frame(rpcwire.Goodbye, 0, 0, rpcwire.Fields{}),
	))
	s, err := Load(file, nil, func(warning string) { t.Error(warning) })
	require.NoError(t, err)
	require.Len(t, s.calls, 1)
	assert.Equal(t, "served", s.calls[0].Method)
	assert.Equal(t, 3, s.Skipped)
}
