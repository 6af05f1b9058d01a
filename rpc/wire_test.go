package rpc_test

import (
	"bytes"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/rpcwire"
	"github.com/ringrpc/ringrpc/rpc"
)

type fields = rpcwire.Fields

// frame encodes a frame about the first call in a slot.
func frame(t rpcwire.Type, flags rpcwire.Flags, slot uint16, f *fields, body []byte) []byte {
	return rpcwire.Header{Type: t, Flags: flags, ID: rpcwire.ID{Slot: slot, Generation: 1}}.Append(nil, f, body)
}

func join(frames ...[]byte) []byte { return bytes.Join(frames, nil) }

func request(slot uint16, method string, flags rpcwire.Flags, size uint64, body []byte) []byte {
	return frame(rpcwire.Request, flags, slot, &fields{Method: []byte(method), Codec: []byte("msgpack"), Size: size}, body)
}

var greeting = join([]byte(rpcwire.Preface),
	frame(rpcwire.Settings, 0, 0, &fields{MaxMessage: 64 << 20, MaxCalls: 16, MaxBuffered: 1 << 30, StreamWindow: 64 << 10}, nil))

// A wire is one end of a connection, worked frame by frame.
type wire struct {
	net.Conn
	t      *testing.T
	parser rpcwire.Parser
	frames []heard
}

type heard struct {
	rpcwire.Header
	code rpc.Code
	body []byte
}

func newWire(t *testing.T, conn net.Conn, err error) *wire {
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return &wire{Conn: conn, t: t}
}

func (s *server) dialWire() *wire {
	conn, err := s.network.dialContext(patient(s.t), s.network.Network.Network, s.address)
	return newWire(s.t.(*testing.T), conn, err)
}

func (w *wire) send(frames ...[]byte) {
	w.t.Helper()
	_, err := w.Write(join(frames...))
	require.NoError(w.t, err)
}

func (w *wire) Frame(f *rpcwire.Frame) error {
	w.frames = append(w.frames, heard{f.Header, rpc.Code(f.Fields.Code), bytes.Clone(f.Chunk)})
	return nil
}

// await skips to the next frame of a type.
func (w *wire) await(want rpcwire.Type) heard {
	w.t.Helper()
	buf := make([]byte, 64<<10)
	for {
		for len(w.frames) > 0 {
			f := w.frames[0]
			if w.frames = w.frames[1:]; f.Type == want {
				return f
			}
		}
		n, err := w.Read(buf)
		require.NoError(w.t, err, "waiting for %v", want)
		require.NoError(w.t, w.parser.Feed(buf[:n], w))
	}
}

// awaitEnd returns when the other end has closed the connection.
func (w *wire) awaitEnd() {
	w.t.Helper()
	for buf := make([]byte, 64<<10); ; {
		if _, err := w.Read(buf); err != nil {
			require.NotErrorIs(w.t, err, os.ErrDeadlineExceeded)
			return
		}
	}
}

// scriptedServer returns a client, and a function that accepts its next connection.
func scriptedServer(t *testing.T, n network, opts ...rpc.ClientOption) (c *rpc.Client, accept func() *wire) {
	l, err := n.listen(n.Address())
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	c, err = n.dial(t, l.Addr().String(), append(opts, rpc.WithLazyDial())...)
	require.NoError(t, err)
	return c, func() *wire {
		conn, err := l.Accept()
		w := newWire(t, conn, err)
		w.await(rpcwire.Settings)
		return w
	}
}
