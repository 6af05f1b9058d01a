package verbstest

import (
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/transport/verbs"
)

// offend posts a request that must end the connection with one of causes, unless
// this side is not told why. It then checks that the peer sees the end too.
func (e *end) offend(peer *end, r verbs.SendRequest, causes ...error) {
	e.s.Helper()
	r.Flags |= verbs.Signaled
	_, err := e.qp.PostSend([]verbs.SendRequest{r})
	require.False(e.s, errors.Is(err, verbs.ErrInvalid) || errors.Is(err, verbs.ErrQueueFull), "refused: %v", err)
	e.ended(append(causes, verbs.ErrDisconnected)...)
	e.close()
	peer.ended()
}

func noReceive(s *suite) {
	client, server := s.pair()
	client.offend(server, verbs.SendRequest{Op: verbs.OpSend, SGEs: client.spare.sge(0, 8)}, verbs.ErrNoReceive)
	require.Empty(s, server.received)
}

func tooLong(s *suite) {
	client, server := s.pair()
	server.postRecv(0, server.spare.sge(0, 8))
	// InfiniBand tells the sender only that its request was invalid, and siw
	// reports a short receive as a missing one.
	client.offend(server, verbs.SendRequest{Op: verbs.OpSend, SGEs: client.spare.fill(1).sge(0, 9)},
		verbs.ErrTooLong, verbs.ErrNoReceive, verbs.ErrProtocol)
	require.Empty(s, server.received)
	s.same(make([]byte, len(server.spare.bytes)-8), server.spare.bytes[8:])
}

func violations(s *suite) {
	const size = 1000
	probe, _ := s.pair()
	can := probe.can
	all := everything
	ops := map[verbs.Op]verbs.Access{verbs.OpWrite: verbs.RemoteWrite, verbs.OpRead: verbs.RemoteRead}
	if can.Immediates {
		ops[verbs.OpWriteImm] = verbs.RemoteWrite
	}
	if can.Atomics {
		ops[verbs.OpFetchAdd] = verbs.RemoteAtomic
		all |= verbs.RemoteAtomic
	}
	for op, right := range ops {
		// try aims op at the place that aim returns, which must stay as it is.
		try := func(name string, aim func(s *suite, client, server *end) (*area, verbs.Remote)) {
			s.sub(op.String()+"/"+name, func(s *suite) {
				client, server := s.pair()
				target, at := aim(s, client, server)
				target.fill(1)
				local := client.area(8, verbs.LocalWrite).fill(2)
				server.expect(1)
				client.offend(server, verbs.SendRequest{Op: op, SGEs: local.all(), Remote: at, Operand: 1}, verbs.ErrAccess)
				require.Empty(s, server.received)
				s.same(noise(1, size), target.bytes)
				s.same(noise(2, 8), local.bytes)
			})
		}
		try("BadKey", func(_ *suite, _, server *end) (*area, verbs.Remote) {
			a := server.area(size, all)
			return a, verbs.Remote{Addr: a.at(0).Addr, Key: a.at(0).Key ^ 0x5a5a00}
		})
		try("PastTheEnd", func(_ *suite, _, server *end) (*area, verbs.Remote) {
			a := server.area(size, all)
			if op == verbs.OpFetchAdd {
				return a, a.at(size)
			}
			return a, a.at(size - 7)
		})
		try("BeforeTheStart", func(_ *suite, _, server *end) (*area, verbs.Remote) {
			a := server.area(size, all)
			return a, a.at(-8)
		})
		try("OtherDomain", func(s *suite, _, server *end) (*area, verbs.Remote) {
			server.area(size, all) // so that a key is in use here, too
			a := s.register(server.ep.Device(), s.newDomain(server.ep.Device()), size, all)
			return a, a.at(0)
		})
		try("Revoked", func(s *suite, client, server *end) (*area, verbs.Remote) {
			a := server.area(size, all)
			at := a.at(0)
			client.do(verbs.SendRequest{Op: verbs.OpRead, SGEs: client.spare.sge(0, 8), Remote: at})
			require.NoError(s, a.region.Close())
			return a, at
		})
		if op == verbs.OpRead && can.InitiatorFirst && can.PinsMemory {
			continue // siw does not check the right to read
		}
		try("NoRight", func(_ *suite, _, server *end) (*area, verbs.Remote) {
			a := server.area(size, all&^right)
			return a, a.at(0)
		})
	}
}
