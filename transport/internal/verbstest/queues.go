package verbstest

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/transport/verbs"
)

func selectiveSignalling(s *suite) {
	client, server := s.connect(plan{cfg: verbs.QueueConfig{SendDepth: 8}})
	depth := client.qp.Config().SendDepth
	require.GreaterOrEqual(s, depth, 8)
	source, target := client.area(depth+1, 0), server.area(depth+1, verbs.RemoteWrite)
	for round := range 5 {
		source.fill(round)
		batch := make([]verbs.SendRequest, depth+1)
		for i := range batch {
			batch[i] = verbs.SendRequest{ID: uint64(i), Op: verbs.OpWrite, SGEs: source.sge(i, 1), Remote: target.at(i)}
		}
		batch[depth-1].Flags = verbs.Signaled
		n, err := client.qp.PostSend(batch)
		require.ErrorIs(s, err, verbs.ErrQueueFull)
		require.Equal(s, depth, n)
		n, err = client.qp.PostSend(batch[depth:])
		require.ErrorIs(s, err, verbs.ErrQueueFull, "slots are held until a completion is polled")
		require.Zero(s, n)

		require.Equal(s, uint64(depth-1), client.finish().ID)
		client.flush(server)
		s.same(source.bytes[:depth], target.bytes[:depth])
		require.Zero(s, target.bytes[depth], "the refused request took effect")
	}
}

func receiveQueueFull(s *suite) {
	client, server := s.connect(plan{cfg: verbs.QueueConfig{RecvDepth: 4}})
	depth := server.qp.Config().RecvDepth
	for range 3 {
		n, err := server.qp.PostRecv(slices.Repeat([]verbs.RecvRequest{{SGEs: server.spare.all()}}, depth+1))
		require.ErrorIs(s, err, verbs.ErrQueueFull)
		require.Equal(s, depth, n)
		for range depth {
			client.do(verbs.SendRequest{Op: verbs.OpSend})
			server.receive()
		}
	}
}

// refused checks that r is refused with cause, and that a request before it in the
// batch is taken.
func (e *end) refused(peer *end, why string, cause error, r verbs.SendRequest) {
	e.s.Helper()
	peer.expect(1)
	r.Flags |= verbs.Signaled
	n, err := e.qp.PostSend([]verbs.SendRequest{{ID: 77, Op: verbs.OpSend, Flags: verbs.Signaled}, r})
	require.ErrorIs(e.s, err, cause, why)
	require.Equal(e.s, 1, n, why)
	require.Equal(e.s, uint64(77), e.finish().ID, why)
	peer.receive()
	e.flush(peer)
}

func refusals(s *suite) {
	client, server := s.connect(plan{cfg: verbs.QueueConfig{SGEs: 2, Inline: 32}})
	cfg, can := client.qp.Config(), client.can
	access := everything
	if can.Atomics {
		access |= verbs.RemoteAtomic
	}
	local, target := client.area(4096, verbs.LocalWrite).fill(1), server.area(4096, access)
	refused := func(why string, cause error, op verbs.Op, flags verbs.Flags, sges []verbs.SGE, offset int) {
		s.Helper()
		client.refused(server, why, cause, verbs.SendRequest{Op: op, Flags: flags, SGEs: sges, Remote: target.at(offset), Operand: 1})
	}
	list := func(n int) []verbs.SGE { return slices.Repeat(local.sge(0, 1), n) }

	refused("a receive in the send queue", verbs.ErrInvalid, verbs.OpRecv, 0, list(1), 0)
	refused("an unknown operation", verbs.ErrInvalid, 200, 0, list(1), 0)
	refused("too many SGEs", verbs.ErrInvalid, verbs.OpWrite, 0, list(cfg.SGEs+1), 0)
	refused("too many SGEs for a Read", verbs.ErrInvalid, verbs.OpRead, 0, list(min(cfg.SGEs, can.MaxReadSGEs)+1), 0)
	refused("an inline Read", verbs.ErrInvalid, verbs.OpRead, verbs.Inline, list(1), 0)
	if cfg.Inline < len(local.bytes) {
		refused("too much inline data", verbs.ErrInvalid, verbs.OpWrite, verbs.Inline, local.sge(0, cfg.Inline+1), 0)
	}
	if !can.Immediates && can.InitiatorFirst && can.PinsMemory {
		// An iWARP adapter may have immediates without our knowing, so they may be tried.
		s.Log("immediates are not known to work")
	} else if !can.Immediates {
		refused("no immediates", errors.ErrUnsupported, verbs.OpWriteImm, 0, list(1), 0)
	}
	for _, op := range []verbs.Op{verbs.OpFetchAdd, verbs.OpCompareSwap} {
		if !can.Atomics {
			refused("no atomics", errors.ErrUnsupported, op, 0, local.sge(0, 8), 0)
			continue
		}
		refused("a misaligned atomic", verbs.ErrInvalid, op, 0, local.sge(0, 8), 4)
		refused("an atomic of 4 bytes", verbs.ErrInvalid, op, 0, local.sge(0, 4), 0)
		refused("an atomic without an SGE", verbs.ErrInvalid, op, 0, nil, 0)
	}
	for _, sges := range [][]verbs.SGE{nil, list(cfg.SGEs + 1)} {
		n, err := client.qp.PostRecv([]verbs.RecvRequest{{SGEs: sges}})
		require.ErrorIs(s, err, verbs.ErrInvalid, "a receive with %d SGEs", len(sges))
		require.Zero(s, n)
	}
	server.flush(client)
	s.same(make([]byte, len(target.bytes)), target.bytes)
}

func noReadDepth(s *suite) {
	client, server := s.connect(plan{cfg: verbs.QueueConfig{ReadDepth: -1}})
	require.Zero(s, client.qp.Config().ReadDepth)
	r := verbs.SendRequest{Op: verbs.OpRead, SGEs: client.spare.sge(0, 8), Remote: server.area(8, verbs.RemoteRead).at(0)}
	client.refused(server, "a Read", verbs.ErrInvalid, r)
	if client.can.Atomics {
		r.Op = verbs.OpFetchAdd
		client.refused(server, "an atomic", verbs.ErrInvalid, r)
	}
}

func noAllocation(s *suite) {
	client, server := s.pair()
	local, target := client.area(4096, verbs.LocalWrite), server.area(4096, everything)
	recv := []verbs.RecvRequest{{SGEs: server.spare.all()}}
	send := []verbs.SendRequest{
		{Op: verbs.OpWrite, SGEs: local.sge(0, 1024), Remote: target.at(0)},
		{Op: verbs.OpSend, SGEs: local.sge(0, 64), Flags: verbs.Signaled},
		{Op: verbs.OpRead, SGEs: local.sge(2048, 1024), Remote: target.at(2048), Flags: verbs.Signaled},
	}
	var batch [4]verbs.Completion
	var failure error
	note := func(n int, err error) int {
		if err != nil {
			failure = err
		}
		return n
	}
	var left int
	drained := func() bool {
		left -= note(client.cq.Poll(batch[:])) + note(server.cq.Poll(batch[:]))
		return left == 0 || failure != nil
	}
	s.ends = nil
	round := func() {
		note(server.qp.PostRecv(recv))
		note(client.qp.PostSend(send))
		left = 3
		s.until("three completions", drained)
	}
	for range 10 {
		round()
	}
	allocs := testing.AllocsPerRun(50, round)
	require.NoError(s, failure)
	require.Zero(s, allocs)
}
