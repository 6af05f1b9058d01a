package rpc_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/transport"
)

// repeat has some callers make the given number of echo calls between them.
func repeat(t testing.TB, c *rpc.Client, callers, calls, size int) {
	together(callers, func(int) {
		req, buf := make([]byte, size), make([]byte, size)
		for range (calls + callers - 1) / callers {
			if _, err := c.CallBytes(context.Background(), "echo", req, buf[:0]); err != nil {
				t.Error(err)
				return
			}
		}
	})
}

// A tap lets a test count the posts of both ends of a connection.
type tap struct {
	net.Listener
	ends [2]atomic.Pointer[transport.Conn]
}

func (p *tap) Accept() (net.Conn, error) {
	conn, err := p.Listener.Accept()
	if err == nil {
		p.ends[1].Store(conn.(*transport.Conn))
	}
	return conn, err
}

func (p *tap) postsPerCall(t *testing.T, c *rpc.Client, callers, calls int) (perCall [2]float64) {
	for _, sign := range []float64{-1, 1} {
		repeat(t, c, callers, calls, 64)
		for i := range perCall {
			perCall[i] += sign * float64(p.ends[i].Load().Stats().Posts) / float64(calls)
		}
	}
	t.Logf("%d callers: %.3f posts per call from client and server", callers, perCall)
	return perCall
}

func TestConcurrentCallersSharePosts(t *testing.T) {
	eachRing(t, func(t *testing.T, n network) {
		l, err := n.listen(n.Address())
		require.NoError(t, err)
		p, s := &tap{Listener: l}, serve(t, n)
		go func() { _ = s.Serve(p) }()
		c, err := n.dial(t, l.Addr().String(), rpc.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := n.dialContext(ctx, network, address)
			if err == nil {
				p.ends[0].Store(conn.(*transport.Conn))
			}
			return conn, err
		}))
		require.NoError(t, err)
		for _, posts := range p.postsPerCall(t, c, 1, 200) {
			require.InDelta(t, 1, posts, 0.1)
		}
		for _, posts := range p.postsPerCall(t, c, 64, testnet.Scale(12800, 1280)) {
			require.Less(t, posts, 0.25)
		}
	})
}

func BenchmarkCallBytes(b *testing.B) {
	for _, n := range append(ringNetworks(), plainTCP) {
		for _, load := range []struct{ callers, size int }{{1, 64}, {64, 64}, {1, 1 << 20}} {
			b.Run(fmt.Sprintf("%s/callers=%d/size=%d", n.Name, load.callers, load.size), func(b *testing.B) {
				c := dialProcess(b, n)
				b.SetBytes(int64(load.size))
				repeat(b, c, load.callers, b.N, load.size)
				b.StopTimer()
			})
		}
	}
}

func BenchmarkCallWithDeadline(b *testing.B) {
	c := dialProcess(b, bestNetwork())
	for b.Loop() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		_, err := add.Call(ctx, c, &pair{1, 2})
		cancel()
		if err != nil {
			b.Fatal(err)
		}
	}
}

func dialProcess(b *testing.B, n network) *rpc.Client {
	c, err := n.dial(b, startProcess(b, n.processSpec("")).Address)
	require.NoError(b, err)
	b.ReportAllocs()
	b.ResetTimer()
	return c
}
