//go:build linux

package faults

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/transport"
)

// A load is calls of every kind on one server, some blocked and some moving
// data, with no deadline. Each goes on until its first error.
type load struct {
	client   *rpc.Client
	conns    []*transport.Conn
	running  int
	failures chan failure
}

type failure struct {
	what string
	err  error
	at   time.Time
}

// startLoad returns once all of the load is under way.
func startLoad(t *testing.T, server ports, cfg transport.Config) *load {
	t.Helper()
	l := &load{client: server.client(t, cfg), failures: make(chan failure, 8)}
	held, flooded := server.conn(t, rawHold, cfg), server.conn(t, rawFlood, cfg)
	l.conns = []*transport.Conn{held, flooded}
	ctx, large, buffer := context.Background(), pattern(largeSize()), make([]byte, testnet.Scale(64<<10, 256<<10))

	l.repeat("blocked call", func() error {
		_, err := l.client.CallBytes(ctx, "block", nil, nil)
		return err
	})
	await(t, "the call to block", func() bool { return stateOf(t, l.client).Blocked == 1 })
	l.repeat("blocked Read", func() error {
		_, err := held.Read(make([]byte, 1))
		return err
	})
	l.repeat("blocked Write", func() error {
		_, err := held.Write(large)
		return err
	})
	await(t, "the ring to fill", func() bool { return held.Stats().CreditStalls > 0 })
	echoes := l.repeat("large call", func() error { return echo(ctx, l.client, large) })
	reads := l.repeat("busy Read", func() error {
		n, err := flooded.Read(buffer)
		if bytes.Count(buffer[:n], []byte{floodByte}) != n {
			return errDamaged
		}
		return err
	})
	await(t, "data to move", func() bool { return len(l.failures) > 0 || echoes.Load() > 0 && reads.Load() > 0 })
	if len(l.failures) > 0 {
		f := <-l.failures
		require.NoError(t, f.err, "%s, before the fault", f.what)
	}
	return l
}

func (l *load) repeat(what string, f func() error) (successes *atomic.Int64) {
	successes = new(atomic.Int64)
	l.running++
	go func() {
		err := f()
		for ; err == nil; err = f() {
			successes.Add(1)
			// Flat out, an emulated guest has no time left to cause the fault.
			time.Sleep(time.Duration(testnet.Scale(0, 100)) * time.Millisecond)
		}
		l.failures <- failure{what, err, time.Now()}
	}()
	return successes
}

// requireFailure checks that all of the load fails within limit of a fault, as a
// broken connection should, and returns the errors of the raw connections.
func (l *load) requireFailure(t *testing.T, fault time.Time, limit time.Duration) (raw []error) {
	t.Helper()
	var last failure
	for range l.running {
		select {
		case last = <-l.failures:
		case <-time.After(limit + patience):
			require.Fail(t, "a call hangs", "the last to fail was %+v", last)
		}
		require.Less(t, last.at.Sub(fault), limit+slack, "%s: %v", last.what, last.err)
		require.NotErrorIs(t, last.err, errDamaged, last.what)
		require.NotErrorIs(t, last.err, io.EOF, last.what)
		if op, ok := last.err.(*net.OpError); ok { //nolint:errorlint // a call's error may wrap one
			require.NotNil(t, op.Addr)
			raw = append(raw, op)
		} else {
			require.Equal(t, rpc.Unavailable, rpc.CodeOf(last.err), "%s: %v", last.what, last.err)
		}
	}
	t.Logf("all failed within %v; the last was the %s: %v", last.at.Sub(fault), last.what, last.err)
	return raw
}

// requireClose closes the client and the connections, which must take no longer
// than limit each.
func (l *load) requireClose(t *testing.T, limit time.Duration) {
	t.Helper()
	for _, c := range []io.Closer{l.client, l.conns[0], l.conns[1]} {
		_ = closeWithin(t, c, limit) // the peer is gone
	}
}

func closeWithin(t *testing.T, c io.Closer, limit time.Duration) error {
	t.Helper()
	closed := make(chan error, 1)
	go func() { closed <- c.Close() }()
	select {
	case err := <-closed:
		return err
	case <-time.After(limit + slack):
		require.Failf(t, "Close hangs", "a %T took more than %v", c, limit+slack)
		return nil
	}
}
