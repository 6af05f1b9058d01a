package sim

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/transport/verbs"
)

// A rig is a small link with a region at each end.
type rig struct {
	*Link
	near, far []verbs.SGE
	at        verbs.Remote
}

func newRig(cfg Config) rig {
	sizes := verbs.QueueConfig{SendDepth: 2, RecvDepth: 2, SGEs: 1, Inline: 4}
	r := rig{Link: New(cfg, sizes, sizes)}
	near, far := []byte("12345678"), make([]byte, 8)
	r.at = r.Responder.Register(far, verbs.LocalWrite|verbs.RemoteWrite)
	r.near = []verbs.SGE{{Buf: near, Key: r.Initiator.Register(near, verbs.LocalWrite).Key}}
	r.far = []verbs.SGE{{Buf: far, Key: r.at.Key}}
	return r
}

func (r rig) post(batch ...verbs.SendRequest) { _, _ = r.Initiator.PostSend(batch) }

func (r rig) expect(n int) {
	for range n {
		_, _ = r.Responder.PostRecv([]verbs.RecvRequest{{SGEs: r.far}})
	}
}

func (r rig) settle() (steps int) {
	for r.Step() {
		steps++
	}
	return steps
}

func TestViolations(t *testing.T) {
	write := func(r rig) verbs.SendRequest { return verbs.SendRequest{Op: verbs.OpWrite, SGEs: r.near, Remote: r.at} }
	for name, c := range map[string]struct {
		kind error
		do   func(rig)
	}{
		"none":               {nil, func(r rig) { r.expect(1); r.post(write(r), verbs.SendRequest{}) }},
		"unsignalled slots":  {verbs.ErrQueueFull, func(r rig) { r.post(write(r), write(r)); r.settle(); r.post(write(r)) }},
		"receive queue full": {verbs.ErrQueueFull, func(r rig) { r.expect(3) }},
		"no receive":         {verbs.ErrNoReceive, func(r rig) { r.post(verbs.SendRequest{}) }},
		"too long":           {verbs.ErrTooLong, func(r rig) { r.far[0].Buf = r.far[0].Buf[1:]; r.expect(1); r.post(verbs.SendRequest{SGEs: r.near}) }},
		"responder first":    {verbs.ErrProtocol, func(r rig) { _, _ = r.Responder.PostSend([]verbs.SendRequest{{}}) }},
		"immediate":          {errors.ErrUnsupported, func(r rig) { r.post(verbs.SendRequest{Op: verbs.OpWriteImm}) }},
		"inline":             {verbs.ErrInvalid, func(r rig) { r.post(verbs.SendRequest{SGEs: r.near, Flags: verbs.Inline}) }},
		"source reused":      {verbs.ErrInvalid, func(r rig) { r.post(write(r)); r.near[0].Buf[0]++ }},
		"local key":          {verbs.ErrAccess, func(r rig) { r.near[0].Key++; r.post(write(r)) }},
		"remote key":         {verbs.ErrAccess, func(r rig) { r.at.Key++; r.post(write(r)) }},
		"bounds":             {verbs.ErrAccess, func(r rig) { r.at.Addr++; r.post(write(r)) }},
		"rights":             {verbs.ErrAccess, func(r rig) { r.post(verbs.SendRequest{Op: verbs.OpRead, SGEs: r.near, Remote: r.at}) }},
	} {
		r := newRig(Config{Abilities: verbs.Abilities{InitiatorFirst: true}})
		c.do(r)
		r.settle()
		require.ErrorIs(t, r.Violations(), c.kind, name)
	}
}

// history returns, step by step, whether a Send has arrived and completed.
func history(cfg Config) (states []string) {
	r := newRig(cfg)
	r.expect(1)
	r.post(verbs.SendRequest{SGEs: r.near, Flags: verbs.Signaled})
	for r.Step() || r.Release() {
		states = append(states, fmt.Sprint("placed ", r.far[0].Buf[0] != 0, ", sent ", r.Initiator.Ready(), ", received ", r.Responder.Ready()))
	}
	return states
}

func TestOrders(t *testing.T) {
	for _, c := range []struct {
		cfg    Config
		orders int
	}{
		{Config{}, 3},
		{Config{Abilities: verbs.Abilities{Acknowledged: true}}, 2},
		{Config{HoldSends: true}, 1},
	} {
		seen := map[string]bool{}
		for c.cfg.Seed = range uint64(100) {
			require.Equal(t, history(c.cfg), history(c.cfg), "one seed, one history")
			seen[fmt.Sprint(history(c.cfg))] = true
		}
		require.Len(t, seen, c.orders, "%+v", c.cfg)
	}
}

func TestEndComesAfterCompletions(t *testing.T) {
	r := newRig(Config{})
	r.expect(1)
	r.post(verbs.SendRequest{})
	require.True(t, r.Initiator.deliver())
	require.NoError(t, r.Responder.Arm())
	require.Error(t, r.Responder.Wait(t.Context()))
	r.Initiator.Close()
	require.Positive(t, r.settle())
	require.NoError(t, r.Responder.Wait(t.Context()))

	var batch [2]verbs.Completion
	n, err := r.Responder.Poll(batch[:])
	require.NoError(t, err)
	require.Equal(t, 1, n)
	_, err = r.Responder.Poll(batch[:])
	require.ErrorIs(t, err, verbs.ErrDisconnected)
}
