package verbstest

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

func closeWakesWait(s *suite) {
	client, server := s.pair()
	require.NoError(s, client.cq.Arm()) // the server's queue stays unarmed
	for _, e := range []*end{client, server} {
		woken := s.background(func(ctx context.Context) error {
			for {
				if err := e.cq.Wait(ctx); err != nil {
					return err
				}
			}
		})
		s.within(patience/2000, func() bool { return false }) // most likely it has parked by then
		e.close()
		require.ErrorIs(s, woken(), net.ErrClosed)
		require.NoError(s, e.ep.Close(), "closing twice")
	}
}

func disconnectWakesWait(s *suite) {
	for _, clientCloses := range []bool{true, false} {
		closer, sleeper := s.pair()
		if !clientCloses {
			closer, sleeper = sleeper, closer
		}
		s.ends = nil
		woken := s.background(func(ctx context.Context) error {
			return sleeper.sleepUntil(ctx, func() bool { return false })
		})
		s.within(patience/2000, func() bool { return false })
		closer.close()
		require.ErrorIs(s, woken(), verbs.ErrDisconnected)
	}
}

func disconnectComesLast(s *suite) {
	const count = 12
	client, server := s.pair()
	server.expect(count + 2)
	s.ends = []*end{client} // the server looks only when all is over
	for i := range count {
		client.do(verbs.SendRequest{Op: verbs.OpSend, SGEs: client.spare.sge(0, i)})
	}
	client.close()

	s.ends = []*end{server}
	server.ended(verbs.ErrDisconnected)
	if client.can.Acknowledged {
		require.Len(s, server.received, count)
	}
	require.LessOrEqual(s, len(server.received), count)
	for i, c := range server.received {
		require.Equal(s, uint64(i), c.ID)
		require.Equal(s, uint32(i), c.Len)
	}
}

// One goroutine stays in Wait while another arms, polls and posts.
func waitBeforeArm(s *suite) {
	client, server := s.pair()
	var wakeUps atomic.Int64
	s.background(func(ctx context.Context) error {
		for server.cq.Wait(ctx) == nil {
			wakeUps.Add(1)
		}
		return nil
	})
	for i := range 20 {
		server.expect(1)
		if i%2 == 1 {
			require.NoError(s, server.cq.Arm())
			server.cq.Disarm()
		}
		before := wakeUps.Load()
		require.NoError(s, server.cq.Arm())
		require.NoError(s, server.cq.Arm())
		require.Zero(s, server.poll())
		s.ends = []*end{client}
		client.do(verbs.SendRequest{Op: verbs.OpSend})
		s.until("a wake-up", func() bool { return wakeUps.Load() > before })
		s.ends = []*end{server}
		server.receive()
	}
}

func ready(s *suite) {
	client, server := s.pair()
	for range 5 {
		server.expect(1)
		s.ends = nil
		client.post(verbs.SendRequest{Op: verbs.OpSend, Flags: verbs.Signaled})
		s.until("completions, polling only when ready", func() bool {
			for _, e := range []*end{client, server} {
				if e.cq.Ready() {
					e.poll()
				}
			}
			return len(client.finished) == 1 && len(server.received) == 1
		})
		client.finish()
		server.receive()
	}
	client.close()
	s.until("the end, polling only when ready", func() bool {
		if server.cq.Ready() {
			server.poll()
		}
		return server.err != nil
	})
}

// Both ends sleep whenever they can, so that one lost wake-up stops the test. The
// large requests outgrow a software provider's buffers.
func events(s *suite) {
	size, rounds := testnet.Scale(6<<20, 256<<10), testnet.Scale(300, 30)
	client, server := s.pair()
	size = min(size, client.can.MaxMessage)
	source, copied, echoed := client.area(size, 0).fill(1), client.area(size, verbs.LocalWrite), client.area(size, verbs.LocalWrite)
	target := server.area(size, everything)
	client.postRecv(0, echoed.all())
	server.expect(1)

	// step posts a request, and sleeps until the given totals have completed.
	step := func(ctx context.Context, e *end, r verbs.SendRequest, finished, received int) error {
		r.Flags = verbs.Signaled
		if _, err := e.qp.PostSend([]verbs.SendRequest{r}); err != nil {
			return err
		}
		return e.sleepUntil(ctx, func() bool { return len(e.finished) >= finished && len(e.received) >= received })
	}
	// rally sends a message and awaits the peer's next, if it is to come.
	rally := func(ctx context.Context, e *end, sges []verbs.SGE, received int) error {
		if _, err := e.qp.PostRecv([]verbs.RecvRequest{{SGEs: e.spare.all()}}); err != nil {
			return err
		}
		return step(ctx, e, verbs.SendRequest{Op: verbs.OpSend, SGEs: sges}, len(e.finished)+1, received)
	}
	served := s.background(func(ctx context.Context) error {
		err := server.sleepUntil(ctx, func() bool { return len(server.received) == 1 })
		for i, sges := 1, target.all(); i <= rounds && err == nil; i, sges = i+1, nil {
			err = rally(ctx, server, sges, min(i+1, rounds))
		}
		return err
	})
	ctx := s.ctx()
	require.NoError(s, step(ctx, client, verbs.SendRequest{Op: verbs.OpWrite, SGEs: source.all(), Remote: target.at(0)}, 1, 0))
	require.NoError(s, step(ctx, client, verbs.SendRequest{Op: verbs.OpRead, SGEs: copied.all(), Remote: target.at(0)}, 2, 0))
	for i := 1; i <= rounds; i++ {
		require.NoError(s, rally(ctx, client, nil, i), "round %d", i)
	}
	require.NoError(s, served())
	s.same(source.bytes, copied.bytes)
	s.same(source.bytes, echoed.bytes)
}
