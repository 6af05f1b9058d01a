//go:build !rig

package transport_test

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/transport"
)

// A gatedWriter holds writes back while its gate is locked.
type gatedWriter struct {
	io.Writer
	gate *sync.Mutex
}

func (w gatedWriter) Write(p []byte) (int, error) {
	w.gate.Lock()
	defer w.gate.Unlock()
	return w.Writer.Write(p)
}

// gatedPair connects two ends through a relay, whose gate holds back what the
// server sends.
func gatedPair(t *testing.T) (client, server *transport.Conn, gate *sync.Mutex) {
	l := listen(t, "iwarp", "127.0.0.1:0", transport.Config{})
	relay, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer relay.Close()
	gate = new(sync.Mutex)
	go func() {
		near, err := relay.Accept()
		if err != nil {
			return
		}
		defer near.Close()
		far, err := net.Dial("tcp", l.Addr().String())
		if err != nil {
			return
		}
		defer far.Close()
		go func() { _, _ = io.Copy(gatedWriter{near, gate}, far) }()
		_, _ = io.Copy(far, near)
	}()
	dialled, err := new(transport.Dialer).DialContext(patient(t), "iwarp", relay.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = dialled.Close() })
	accepted, err := l.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = accepted.Close() })
	return dialled.(*transport.Conn), accepted.(*transport.Conn), gate
}

// A lateContext reports its end only after some rounds have been posted, however
// slow the machine is.
type lateContext struct {
	context.Context
	rounds int
}

func (c *lateContext) Err() error {
	if c.rounds--; c.rounds >= 0 {
		return nil
	}
	return context.DeadlineExceeded
}

func TestCancelledReadLeavesItsSpanAlone(t *testing.T) {
	client, server, gate := gatedPair(t)
	far, near := newRegion(t, server.Domain(), 4096, readWrite), newRegion(t, client.Domain(), 4096, 0)
	scramble(far.Bytes(), 1)
	h := lendSpans(t, server, readWrite, whole(far))

	gate.Lock()
	done, cancel := context.WithCancel(t.Context())
	cancel()
	err := client.ReadRemote(&lateContext{done, 1}, h, 0, whole(near))
	gate.Unlock()
	require.ErrorIs(t, err, context.DeadlineExceeded)

	// Only the end of the connection could keep the answer out.
	require.NoError(t, client.SetReadDeadline(time.Now().Add(patience)))
	_, err = client.Read(make([]byte, 1))
	require.ErrorContains(t, err, "a cancelled operation on remote memory was still under way")
	requireSameBytes(t, make([]byte, 4096), near.Bytes())
}

// A long transfer is cancelled between two rounds, at no cost to the connection.
func TestCancelledTransferKeepsTheConnection(t *testing.T) {
	client, server, _ := gatedPair(t)
	far, near := newRegion(t, server.Domain(), 1<<20, readWrite), newRegion(t, client.Domain(), 1<<20, 0)
	h := lendSpans(t, server, readWrite, whole(far))
	var long transport.Batch
	for range 1000 {
		long.Read(h, 0, whole(near))
	}
	require.ErrorIs(t, client.RunBatch(&lateContext{patient(t), 3}, &long), context.DeadlineExceeded)
	requireStreamWorks(t, client, server)
}
