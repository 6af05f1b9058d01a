package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/codec"
	"github.com/ringrpc/ringrpc/internal/rpcwire"
	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/rpc"
)

func TestCall(t *testing.T) {
	eachNetwork(t, func(t *testing.T, n network) {
		c := serve(t, n).dial()
		var sum int
		require.NoError(t, c.Call(t.Context(), "add", pair{2, 3}, &sum))
		require.Equal(t, 5, sum)
		require.NoError(t, c.Call(t.Context(), "add", pair{}, nil))

		typed, err := add.Call(t.Context(), c, &pair{4, 5})
		require.NoError(t, err)
		require.Equal(t, 9, *typed)

		reply, err := c.CallBytes(t.Context(), "echo", []byte("tail"), []byte("head "))
		require.NoError(t, err)
		require.Equal(t, "head tail", string(reply))
	})
}

func TestSizesAroundEveryBoundary(t *testing.T) {
	eachNetwork(t, func(t *testing.T, n network) {
		for _, n := range []network{n, n.withTinyRing()} {
			c := serve(t, n).dial()
			data := noise(1, 1<<19)
			for size := 16; size <= scale(1<<18, 1<<16); size *= 2 {
				for _, d := range []int{-rpcwire.HeaderSize, -rpcwire.HeaderSize + 1, 0, 1} {
					require.True(t, echoes(t, c, data[d+16:][:size+d]))
				}
			}
		}
	})
}

func TestLargestMessageOnTheSmallestRing(t *testing.T) {
	t.Parallel()
	eachRing(t, func(t *testing.T, n network) {
		size := scale(64<<20, 1<<20)
		if n != bestNetwork() && !*long {
			size = min(size, 4<<20) // each 1 KiB costs a trip through the kernel
		}
		c := serve(t, n.withTinyRing()).dial()
		require.True(t, echoes(t, c, noise(1, size)))
		requireCode(t, rpc.ResourceExhausted, send(t.Context(), c, "echo", make([]byte, 64<<20+1)))
		requireSameConnection(t, c)
	})
}

func TestConcurrentCallsOfMixedSizes(t *testing.T) {
	eachNetwork(t, func(t *testing.T, n network) {
		for _, n := range []network{n, n.withTinyRing()} {
			s := serve(t, n)
			c := s.dial()
			data := noise(2, 1<<18)
			together(64, func(i int) {
				r := rand.New(rand.NewPCG(1, uint64(i)))
				for range scale(30, 4) {
					if !echoes(t, c, data[r.IntN(1<<16):][:r.IntN(1<<r.IntN(17))]) {
						return
					}
				}
			})
			s.awaitIdle(c)
			requireSameConnection(t, c)
		}
	})
}

func TestRepliesComeInAnyOrder(t *testing.T) {
	eachNetwork(t, func(t *testing.T, n network) {
		s := serve(t, n)
		gates := make([]chan struct{}, 20)
		rpc.Handle(s.Server, "gate", func(ctx context.Context, i *int) (*int, error) {
			s.entered <- ctx
			<-gates[*i]
			return i, nil
		})
		c := s.dial()
		gate := rpc.Method[int, int]{Name: "gate"}
		var calls []*rpc.Future[*int]
		for i := range gates {
			gates[i] = make(chan struct{})
			calls = append(calls, gate.Go(t.Context(), c, &i))
			receive(t, s.entered)
		}
		for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(len(gates)) {
			close(gates[i])
			receive(t, calls[i].Done())
			got, err := calls[i].Wait()
			require.NoError(t, err)
			require.Equal(t, i, *got)
		}
	})
}

// Calls that arrive together are run by one goroutine, and their replies wait to
// share a post. A handler that blocks among them must hold up neither.
func TestBlockedHandlerDelaysNoOtherCall(t *testing.T) {
	eachNetwork(t, func(t *testing.T, n network) {
		s := serve(t, n)
		c := s.dial()
		var blocked atomic.Int32
		results := make(chan error, 1024)
		together(16, func(i int) {
			for round := range testnet.Scale(100, 20) {
				if (round+i)%5 == 0 {
					blocked.Add(1)
					go func() { results <- send(t.Context(), c, "block", nil) }()
				}
				echoes(t, c, []byte{byte(i), byte(round)})
			}
		})
		for range blocked.Load() {
			receive(t, s.entered)
		}
		require.Empty(t, results)
		close(s.release)
		for range blocked.Load() {
			require.NoError(t, receive(t, results))
		}
	})
}

func TestSmallCallsFlowBesideLargeOnes(t *testing.T) {
	eachNetwork(t, func(t *testing.T, n network) {
		s := serve(t, n)
		c := s.dial()
		size := scale(64<<20, 8<<20)
		req, buf := make([]byte, size), make([]byte, size)
		progress := func() [2]uint64 { return [2]uint64{s.Stats().BytesReceived, c.Stats().BytesReceived} }
		// Count the small calls that began and ended inside a request, and inside
		// a reply. A busy machine may not run the small caller for all of one.
		var inside [2]int
		eventually(t, "small calls have passed both ways", func() bool {
			start := progress()
			large := async(func() error {
				_, err := c.CallBytes(t.Context(), "echo", req, buf[:0])
				return err
			})
			for len(large) == 0 {
				before := progress()
				require.True(t, echoes(t, c, nil))
				for way, after := range progress() {
					if before[way]-start[way] > uint64(size/64) && after-start[way] < uint64(size) {
						inside[way]++
					}
				}
			}
			require.NoError(t, <-large)
			return min(inside[0], inside[1]) >= 3
		})
	})
}

type unencodable struct{ C chan int }

func TestFailuresAreDistinctAndTheConnectionLivesOn(t *testing.T) {
	eachNetwork(t, func(t *testing.T, n network) {
		var log logBook
		s := serve(t, n, rpc.WithMaxMessageSize(2000), log.option())
		for name, h := range map[string]func(){"panic": func() { panic("secret") }, "exit": runtime.Goexit} {
			rpc.HandleBytes(s.Server, name, func(context.Context, []byte, []byte) ([]byte, error) { h(); return nil, nil })
		}
		rpc.HandleAny(s.Server, "unencodable", func(context.Context, rpc.Request) (any, error) { return unencodable{}, nil })
		c := s.dial(rpc.WithMaxMessageSize(1000))
		sized := func(n int) rpc.RawMessage { return make([]byte, n) }
		for _, tc := range []struct {
			method    string
			req, resp any
			opts      []rpc.CallOption
			code      rpc.Code
			text      string
		}{
			{"nothing\n", 1, nil, nil, rpc.Unimplemented, `no method "nothing\n"`},
			{"panic", 1, nil, nil, rpc.Internal, "panicked"},
			{"exit", 1, nil, nil, rpc.Internal, "ended its goroutine"},
			{"add", "not a pair", nil, nil, rpc.InvalidArgument, "decode the request"},
			{"add", unencodable{}, nil, nil, rpc.InvalidArgument, "encode the request"},
			{"add", pair{}, new(pair), nil, rpc.Internal, "decode the reply"},
			{"unencodable", 1, nil, nil, rpc.Internal, "encode the reply"},
			{"add", pair{}, nil, []rpc.CallOption{rpc.WithCodec(jsonCodec{})}, rpc.Unimplemented, `lacks the codec "json"`},
			{"echo", sized(2001), nil, nil, rpc.ResourceExhausted, "server's limit is 2000"},
			{"echo", sized(1001), nil, nil, rpc.ResourceExhausted, "client's limit is 1000"},
			{"echo", sized(11), nil, []rpc.CallOption{rpc.WithMaxRequestSize(10)}, rpc.ResourceExhausted, "request is 11 bytes"},
			{"echo", sized(11), nil, []rpc.CallOption{rpc.WithMaxReplySize(10)}, rpc.ResourceExhausted, "reply is 11 bytes"},
			{"", 1, nil, nil, rpc.InvalidArgument, "name of a method"},
			{strings.Repeat("x", 1025), 1, nil, nil, rpc.InvalidArgument, "name of a method"},
		} {
			err := c.Call(patient(t), tc.method, tc.req, tc.resp, tc.opts...)
			requireCode(t, tc.code, err)
			require.Contains(t, statusOf(t, err).Message, tc.text)
			require.NotContains(t, err.Error(), "secret")
			require.NotContains(t, err.Error(), "\n")
			requireSameConnection(t, c)
		}
		log.await(t, "panic=secret")
		require.EqualValues(t, 2, s.Stats().Panics)
		require.EqualValues(t, 14, c.Stats().Failures)
		s.awaitIdle(c)
	})
}

func statusOf(t *testing.T, err error) (status *rpc.Error) {
	t.Helper()
	require.ErrorAs(t, err, &status)
	return status
}

func TestStatusReachesTheCaller(t *testing.T) {
	s := serve(t, bestNetwork())
	c := s.dial()
	fail := func(name string, err error) *rpc.Error {
		rpc.HandleBytes(s.Server, name, func(context.Context, []byte, []byte) ([]byte, error) { return []byte("ignored"), err })
		reply, err := c.CallBytes(t.Context(), name, nil, []byte("kept"))
		require.Equal(t, "kept", string(reply))
		return statusOf(t, err)
	}
	details := []rpc.Detail{{Type: "a", Value: []byte{0, 255}}, {Type: "b", Value: []byte("x")}}
	got := fail("coded", fmt.Errorf("wrapped: %w", &rpc.Error{Code: rpc.NotFound, Message: "no \x1b[2J", Details: details}))
	require.Equal(t, &rpc.Error{Code: rpc.NotFound, Message: "no \x1b[2J", Details: details, Method: "coded", Address: s.address, Remote: true}, got)
	require.EqualError(t, got, `rpc: call "coded" at `+s.address+`: NotFound: "no \x1b[2J"`)

	require.Equal(t, rpc.Unknown, fail("plain", errors.New("plain")).Code)
	require.Equal(t, rpc.Unknown, fail("ok", &rpc.Error{Code: rpc.OK}).Code)
	require.Equal(t, "Code(99)", fail("novel", rpc.Errorf(99, "")).Code.String())
	require.ErrorIs(t, fail("context", context.DeadlineExceeded), context.DeadlineExceeded)
	require.Len(t, fail("long", rpc.Errorf(rpc.Aborted, "%s", strings.Repeat("x", 1<<20))).Message, 16<<10)

	got = fail("huge", &rpc.Error{Code: rpc.Aborted, Details: []rpc.Detail{{Value: make([]byte, 1<<16)}}})
	require.Equal(t, rpc.Aborted, got.Code)
	require.Contains(t, got.Message, "details and trailer dropped")
	requireSameConnection(t, c)
}

func TestCodecsPerClientAndPerCall(t *testing.T) {
	s := serve(t, bestNetwork(), rpc.WithCodecs(jsonCodec{}))
	rpc.HandleAny(s.Server, "describe", func(ctx context.Context, req rpc.Request) (any, error) {
		return rpc.RawMessage(rpc.CodecOf(ctx) + " " + rpc.MethodOf(ctx) + " " + string(req.Bytes())), nil
	})
	c := s.dial(rpc.WithCodec(jsonCodec{}))
	var reply rpc.RawMessage
	require.NoError(t, c.Call(t.Context(), "describe", pair{1, 2}, &reply))
	require.Equal(t, `json describe {"A":1,"B":2}`, string(reply))
	require.NoError(t, c.Call(t.Context(), "describe", []byte("bytes"), &reply, rpc.WithCodec(codec.Raw)))
	require.Equal(t, "raw describe bytes", string(reply))

	sum, err := c.CallBytes(t.Context(), "add", []byte(`{"A":40,"B":2}`), nil)
	require.NoError(t, err)
	require.Equal(t, "42", string(sum))
}

func TestMoreMethodsThanNumbers(t *testing.T) {
	testnet.HostOnly(t)
	c := serve(t, bestNetwork(), rpc.WithDefaultHandler(func(ctx context.Context, stream rpc.ServerStream) error {
		return stream.Send(rpc.MethodOf(ctx))
	})).dial()
	for i := range 2 * (rpcwire.MaxMethods + 10) {
		var got string
		name := fmt.Sprint("method", i%(rpcwire.MaxMethods+10))
		require.NoError(t, c.Call(t.Context(), name, 0, &got))
		require.Equal(t, name, got)
	}
}

func TestHandlerAddedWhileServing(t *testing.T) {
	s := serve(t, bestNetwork())
	c := s.dial()
	requireCode(t, rpc.Unimplemented, send(t.Context(), c, "late", nil))
	rpc.HandleBytes(s.Server, "late", echo)
	require.NoError(t, send(t.Context(), c, "late", nil))
	require.Panics(t, func() { rpc.HandleBytes(s.Server, "late", echo) })
	require.Panics(t, func() { rpc.HandleBytes(s.Server, "", echo) })
}

func TestOneWayCalls(t *testing.T) {
	eachNetwork(t, func(t *testing.T, n network) {
		s := serve(t, n, rpc.WithMaxCallsPerConnection(8))
		seen := make([]atomic.Int32, testnet.Scale(1000, 100))
		note := rpc.Method[int, int]{Name: "note"}
		note.Handle(s.Server, func(ctx context.Context, i *int) (*int, error) {
			if ctx.Err() == nil {
				seen[*i].Add(1)
			}
			return nil, errors.New("nobody hears this")
		})
		c := s.dial()
		for i := range seen {
			ctx, cancel := context.WithCancel(t.Context())
			require.NoError(t, note.Notify(ctx, c, &i))
			cancel()
		}
		require.NoError(t, c.Close())
		s.awaitIdle(c)
		for i := range seen {
			require.EqualValues(t, 1, seen[i].Load(), "call %d", i)
		}
	})
}

func TestGoAndBuiltinMethods(t *testing.T) {
	s := serve(t, bestNetwork())
	c := s.dial(rpc.WithCodec(codec.Raw))
	var sum int
	_, err := c.Go(t.Context(), "add", pair{1, 2}, &sum, rpc.WithCodec(codec.MessagePack)).Wait()
	require.NoError(t, err)
	require.Equal(t, 3, sum)

	for _, want := range []bool{true, false, true} {
		serving, err := c.Health(t.Context())
		require.NoError(t, err)
		require.Equal(t, want, serving)
		s.SetServing(!want)
	}
	methods, err := c.Methods(t.Context())
	require.NoError(t, err)
	require.Equal(t, []rpc.MethodInfo{
		{Name: "add", Kind: rpc.KindUnary, Request: "rpc_test.pair", Reply: "int"},
		{Name: "block", Kind: rpc.KindUnary},
		{Name: "echo", Kind: rpc.KindUnary},
		{Name: "mirror", Kind: rpc.KindBidiStream},
		{Name: rpc.HealthMethod, Kind: rpc.KindUnary},
		{Name: rpc.ListMethod, Kind: rpc.KindUnary},
	}, methods)
}

func TestStatsAgree(t *testing.T) {
	s := serve(t, bestNetwork())
	c := s.dial()
	echoes(t, c, make([]byte, 5000))
	assert.Error(t, send(t.Context(), c, "nothing", nil))
	eventually(t, "the two sides agree", func() bool {
		mirrored := s.Stats()
		mirrored.BytesSent, mirrored.BytesReceived = mirrored.BytesReceived, mirrored.BytesSent
		return mirrored == c.Stats()
	})
	before := c.Stats()
	require.Equal(t, rpc.Stats{Calls: 2, Failures: 1, Connects: 1, Connections: 1, BytesSent: before.BytesSent, BytesReceived: before.BytesReceived}, before)
	require.InDelta(t, 5100, before.BytesSent, 100)

	require.NoError(t, c.Close())
	before.Connections = 0
	require.Equal(t, before, c.Stats())
	eventually(t, "the server has no connection", func() bool { return s.Stats().Connections == 0 })
	require.EqualValues(t, 2, s.Stats().Calls)
}
