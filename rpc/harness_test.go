package rpc_test

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/rpc"
)

func TestCall(t *testing.T) {
	type pair struct{ A, B int }
	s := rpc.NewServer()
	rpc.Handle(s, "add", func(_ context.Context, p *pair) (*int, error) { return new(p.A + p.B), nil })
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = s.Serve(l) }()
	defer s.Close()
	c, err := rpc.Dial(t.Context(), "tcp", l.Addr().String(), rpc.WithDialer(new(net.Dialer).DialContext))
	require.NoError(t, err)
	defer c.Close()
	var sum int
	require.NoError(t, c.Call(t.Context(), "add", pair{2, 3}, &sum))
	require.Equal(t, 5, sum)
}
