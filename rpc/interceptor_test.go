package rpc_test

import (
	"context"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/rpc"
)

// A trace records what interceptors saw.
type trace chan string

func (tr trace) add(format string, args ...any) { tr <- fmt.Sprintf(format, args...) }

func (tr trace) take() (events []string) {
	for len(tr) > 0 {
		events = append(events, <-tr)
	}
	return events
}

func TestUnaryInterceptors(t *testing.T) {
	tr := make(trace, 100)
	onServer := func(name string) rpc.ServerInterceptor {
		return func(ctx context.Context, method string, req any, next rpc.UnaryHandler) (any, error) {
			tr.add("%s %s %T %v", name, method, req, rpc.IncomingMetadata(ctx)["via"])
			defer tr.add("/%s", name)
			if rpc.IncomingMetadata(ctx).Get("swap") != "" {
				req = "wrong"
			}
			return next(ctx, req)
		}
	}
	onClient := func(name string) rpc.ClientInterceptor {
		return func(ctx context.Context, method string, req, resp any, next rpc.Invoker, opts ...rpc.CallOption) error {
			tr.add("%s %s %T", name, method, req)
			defer tr.add("/%s", name)
			return next(rpc.AppendMetadata(ctx, rpc.Metadata{"via": {name}}), method, req, resp, opts...)
		}
	}
	s := serve(t, bestNetwork(), rpc.WithServerInterceptors(onServer("s1")), rpc.WithServerInterceptors(onServer("s2")))
	c := s.dial(rpc.WithClientInterceptors(onClient("c1"), onClient("c2")))

	sum, err := add.Call(t.Context(), c, &pair{1, 2})
	require.NoError(t, err)
	require.Equal(t, 3, *sum)
	require.Equal(t, []string{
		"c1 add *rpc_test.pair", "c2 add *rpc_test.pair", "s1 add *rpc_test.pair [c1 c2]", "s2 add *rpc_test.pair [c1 c2]",
		"/s2", "/s1", "/c2", "/c1",
	}, tr.take())

	reply, err := c.CallBytes(t.Context(), "echo", []byte("tail"), append(make([]byte, 0, 64), "head "...))
	require.NoError(t, err)
	require.Equal(t, "head tail", string(reply))
	require.Subset(t, tr.take(), []string{"c2 echo rpc.RawMessage", "s2 echo rpc.RawMessage [c1 c2]"})

	swap := rpc.AppendMetadata(t.Context(), rpc.Metadata{"swap": {"yes"}})
	for _, method := range []string{"add", "echo", rpc.HealthMethod} {
		require.ErrorContains(t, c.Call(swap, method, pair{}, nil), "an interceptor passed a string")
	}
}

type doublingStream struct{ rpc.ServerStream }

func (s doublingStream) Send(message any) error {
	_ = s.ServerStream.Send(message) // the second would fail too
	return s.ServerStream.Send(message)
}

type tracedStream struct {
	rpc.ClientStream
	tr trace
}

func (s tracedStream) Send(message any) error {
	s.tr.add("send %d", *message.(*int))
	return s.ClientStream.Send(message)
}

func TestStreamInterceptors(t *testing.T) {
	tr := make(trace, 100)
	s := serve(t, bestNetwork(), rpc.WithDefaultHandler(mirror), rpc.WithServerStreamInterceptors(
		func(ctx context.Context, method string, stream rpc.ServerStream, next rpc.StreamHandler) error {
			defer tr.add("served %s", method)
			return next(ctx, doublingStream{stream})
		}))
	c := s.dial(rpc.WithClientStreamInterceptors(
		func(ctx context.Context, method string, next rpc.StreamOpener, opts ...rpc.CallOption) (rpc.ClientStream, error) {
			tr.add("open %s", method)
			stream, err := next(ctx, method, opts...)
			return tracedStream{stream, tr}, err
		}))
	for _, method := range []string{"mirror", "unknown"} {
		call, err := rpc.ServerStreamMethod[int, int]{Name: method}.Open(patient(t), c, new(7))
		require.NoError(t, err)
		for range 2 {
			got, err := call.Recv()
			require.NoError(t, err)
			require.Equal(t, 7, *got)
		}
		_, err = call.Recv()
		require.Equal(t, io.EOF, err)
		require.Equal(t, []string{"open " + method, "send 7", "served " + method}, tr.take())
	}
}
