package verbstest

import (
	"context"
	"encoding/binary"
	"errors"
	"math"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

func atomics(s *suite) {
	client, server := s.pair()
	if !client.can.Atomics {
		return // refusals covers this
	}
	target, result := server.area(24, verbs.RemoteAtomic), client.area(8, verbs.LocalWrite)
	const big = 0x01020304_fffffffe
	for _, c := range []struct {
		op                              verbs.Op
		operand, compare, before, after uint64
	}{
		{verbs.OpFetchAdd, big, 0, 0, big},
		{verbs.OpFetchAdd, 3, 0, big, big + 3},
		{verbs.OpCompareSwap, 9, big, big + 3, big + 3},
		{verbs.OpCompareSwap, 9, big + 3, big + 3, 9},
		{verbs.OpFetchAdd, math.MaxUint64, 0, 9, 8},
	} {
		client.do(verbs.SendRequest{Op: c.op, SGEs: result.all(), Remote: target.at(8), Operand: c.operand, Compare: c.compare})
		require.Equal(s, c.before, binary.NativeEndian.Uint64(result.bytes))
		want := make([]byte, 24)
		binary.NativeEndian.PutUint64(want[8:], c.after)
		s.same(want, target.bytes)
	}
}

// Eight clients, each end on a goroutine of its own, add to one counter.
func sharedCounter(s *suite) {
	const clients = 8
	adds := testnet.Scale(200, 20)
	client, server := s.pair()
	if !client.can.Atomics {
		return
	}
	counter := server.area(8, verbs.RemoteAtomic)
	for range clients - 1 {
		s.connect(plan{serverDomain: server.domain})
	}
	var results []*area
	var running []func() error
	for i := range clients {
		client, server := s.ends[2*i], s.ends[2*i+1]
		result := client.area(8*adds, verbs.LocalWrite)
		results = append(results, result)
		server.expect(1)
		running = append(running, s.background(func(ctx context.Context) error {
			return server.sleepUntil(ctx, func() bool { return len(server.received) > 0 })
		}), s.background(func(ctx context.Context) error {
			for j := range adds + 1 {
				r := verbs.SendRequest{Op: verbs.OpSend, Flags: verbs.Signaled}
				if j < adds {
					r.Op, r.SGEs, r.Remote, r.Operand = verbs.OpFetchAdd, result.sge(8*j, 8), counter.at(0), 1
				}
				if _, err := client.qp.PostSend([]verbs.SendRequest{r}); err != nil {
					return err
				}
				if err := client.sleepUntil(ctx, func() bool { return len(client.finished) > j }); err != nil {
					return err
				}
			}
			return nil
		}))
	}
	var err error
	for _, result := range running {
		err = errors.Join(err, result())
	}
	require.NoError(s, err)
	seen := map[uint64]bool{}
	for _, result := range results {
		for j := range adds {
			seen[binary.NativeEndian.Uint64(result.bytes[8*j:])] = true
		}
	}
	require.Equal(s, clients*adds, len(seen), "each addition finds another value")
	last := s.ends[0].area(8, verbs.LocalWrite)
	s.ends[0].finished = nil
	s.ends[0].do(verbs.SendRequest{Op: verbs.OpFetchAdd, SGEs: last.all(), Remote: counter.at(0)})
	require.Equal(s, uint64(clients*adds), binary.NativeEndian.Uint64(last.bytes))
}
