//go:build linux

package faults

import (
	"context"
	"encoding/binary"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/ringwire"
	"github.com/ringrpc/ringrpc/transport/verbs"
	"github.com/ringrpc/ringrpc/transport/verbs/ibv"
	"github.com/ringrpc/ringrpc/transport/verbs/iwarp"
	"github.com/ringrpc/ringrpc/transport/verbs/shm"
)

const (
	// rogueRing is the size of the ring each way, and rogueDepth that of the queues.
	rogueRing  = 64 << 10
	rogueDepth = 512
	slotSize   = 16
)

// A rogue is a client on bare verbs, which keeps to the ring protocol only as far
// as its test does. It never returns credits by itself.
type rogue struct {
	t        *testing.T
	endpoint verbs.Endpoint
	queues   verbs.QueuePair
	own      ringwire.Greeting
	peer     ringwire.Greeting
	// ring is where the server writes; slots take its signals; out holds what we send.
	ring, slots, out []byte
	localKey         uint32
	used             int // of out
	written          int // of the server's ring
}

func newRogue(t *testing.T, provider verbs.Provider, address string) *rogue {
	t.Helper()
	ep, err := provider.Resolve(patient(t), address, verbs.Options{})
	require.NoError(t, err)
	domain, err := ep.Device().NewDomain()
	require.NoError(t, err)
	mem, err := ep.Device().Alloc(4 * rogueRing)
	require.NoError(t, err)
	region, err := domain.Register(mem, verbs.LocalWrite|verbs.RemoteWrite)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(ep.Close(), region.Close(), domain.Close(), mem.Free())) })

	b := mem.Bytes()
	r := &rogue{t: t, endpoint: ep, ring: b[:rogueRing], slots: b[rogueRing : 2*rogueRing], out: b[2*rogueRing:], localKey: region.LocalKey()}
	r.queues, err = ep.CreateQueuePair(domain, verbs.QueueConfig{SendDepth: rogueDepth, RecvDepth: rogueDepth})
	require.NoError(t, err)
	for i := range rogueDepth {
		_, err := r.queues.PostRecv([]verbs.RecvRequest{{ID: uint64(i), SGEs: []verbs.SGE{{Buf: r.slots[i*slotSize:][:slotSize], Key: r.localKey}}}})
		require.NoError(t, err)
	}
	r.own = ringwire.Greeting{
		Version: ringwire.Version, Networks: ringwire.AllNetworks, Receives: rogueDepth, MaxMessage: 1 << 20,
		RingAddr: region.Remote().Addr, RingKey: region.Remote().Key, RingSize: rogueRing, SendSize: rogueRing,
	}
	return r
}

func (r *rogue) connect() error {
	err := r.endpoint.Connect(patient(r.t), r.own.Marshal())
	if err == nil {
		r.peer, err = ringwire.ParseGreeting(r.endpoint.PrivateData())
	}
	if err == nil && r.endpoint.Device().Abilities().InitiatorFirst {
		r.post(verbs.OpSend, nil, verbs.Remote{})
		// siw can leave a first message unread until a second one comes.
		for _, _, err = r.hear(20 * time.Millisecond); errors.Is(err, context.DeadlineExceeded); _, _, err = r.hear(time.Second) {
			r.post(verbs.OpWrite, nil, r.peerRing())
		}
	}
	return err
}

// dialRogue makes an honest connection, unless change alters the greeting.
func dialRogue(t *testing.T, server ports, change func(*ringwire.Greeting)) (*rogue, error) {
	t.Helper()
	provider := iwarp.New()
	if server.network == "rdma" {
		provider = ibv.New()
	}
	first := newRogue(t, provider, server.calls)
	if server.network != "shm" {
		change(&first.own)
		return first, first.connect()
	}

	first.own.Features, first.own.Networks = ringwire.HasHello, ringwire.SHM
	require.NoError(t, first.connect())
	_, length, err := first.hear(patience)
	require.NoError(t, err)
	hello, err := ringwire.ParseHello(first.ring[:binary.BigEndian.Uint32(length)])
	require.NoError(t, err)
	defer first.signal(ringwire.ControlSignal(ringwire.KindNotice, ringwire.Grant{}), 0, 0, 0, 1) // the choice
	r := newRogue(t, shm.New(), hello.Offers[0].Address)
	r.own.Features, r.own.Token = ringwire.HasToken, hello.Offers[0].Token
	change(&r.own)
	return r, r.connect()
}

func (r *rogue) peerRing() verbs.Remote {
	return verbs.Remote{Addr: r.peer.RingAddr, Key: r.peer.RingKey}
}

// post sends a copy of p. The server may have hung up, which hear reports.
func (r *rogue) post(op verbs.Op, p []byte, to verbs.Remote) {
	request := verbs.SendRequest{Op: op, Remote: to, Flags: verbs.Signaled}
	if len(p) > 0 {
		request.SGEs = []verbs.SGE{{Buf: r.out[r.used:][:len(p)], Key: r.localKey}}
		r.used += copy(request.SGEs[0].Buf, p)
	}
	_, err := r.queues.PostSend([]verbs.SendRequest{request})
	require.False(r.t, isAny(err, verbs.ErrQueueFull, verbs.ErrInvalid), "the test is at fault: %v", err)
}

func (r *rogue) signal(s ringwire.Signal, value ...byte) {
	r.post(verbs.OpSend, append(binary.BigEndian.AppendUint32(nil, uint32(s)), value...), verbs.Remote{})
}

// write adds p to the stream, and returns its place.
func (r *rogue) write(p []byte) verbs.Remote {
	at := r.peerRing().At(uint64(r.written))
	r.written += len(p)
	r.post(verbs.OpWrite, p, at)
	r.signal(ringwire.DataSignal(len(p), ringwire.Grant{}))
	return at
}

// hear returns the server's next signal and what follows it.
func (r *rogue) hear(limit time.Duration) (ringwire.Signal, []byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	cq, one := r.queues.Completions(), make([]verbs.Completion, 1)
	for {
		_ = cq.Arm() // Poll reports a failure
		n, err := cq.Poll(one)
		if n == 0 && err == nil {
			err = cq.Wait(ctx)
		}
		if err != nil {
			return 0, nil, err
		}
		if n == 1 && one[0].Op == verbs.OpRecv {
			message := r.slots[one[0].ID*slotSize:][:one[0].Len]
			return ringwire.Signal(binary.BigEndian.Uint32(message)), message[4:], nil
		}
	}
}

// requireLoss waits for the server to close or drop the connection.
func (r *rogue) requireLoss() {
	r.t.Helper()
	for {
		s, _, err := r.hear(patience)
		require.NotErrorIs(r.t, err, context.DeadlineExceeded, "the server has kept the connection")
		if err != nil || s.Kind() == ringwire.KindClose {
			return
		}
	}
}
