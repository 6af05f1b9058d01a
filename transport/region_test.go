package transport_test

import (
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/buffers"
	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/transport"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

// piecesOf returns the addresses, lengths and keys in a handle.
func piecesOf(t testing.TB, h transport.Handle) []byte {
	b, err := h.MarshalBinary()
	require.NoError(t, err)
	return b[12:]
}

func TestSharedDomainRegistersOnce(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		pool, err := buffers.NewPool(buffers.PoolConfig{})
		require.NoError(t, err)
		defer pool.Close()
		buffer, err := pool.Get(patient(t), 100)
		require.NoError(t, err)
		defer buffer.Release()
		copy(buffer.Bytes(), "shared")
		domain := new(transport.Domain)
		region, err := domain.Register(buffer.Memory(), transport.RemoteRead)
		require.NoError(t, err)
		defer region.Close()

		l := listen(t, n.Network, n.Address(), transport.Config{Domain: domain})
		keys := map[string]bool{}
		for range 3 {
			client, server := connect(t, l, n.Network, transport.Config{})
			require.Same(t, domain, server.Domain())
			h := lendSpans(t, server, transport.RemoteRead, region.Span(0, 6))
			got := make([]byte, 6)
			require.NoError(t, client.ReadRemote(patient(t), h, 0, transport.Unregistered(got)))
			require.Equal(t, "shared", string(got))
			keys[string(piecesOf(t, h))] = true
			require.NoError(t, errors.Join(server.Close(), client.Close()))
		}
		require.Len(t, keys, 1)
	})
}

func TestRevokedHandleIsUseless(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		client, server := pair(t, n)
		far := newRegion(t, server.Domain(), 3, readWrite)
		write := func(h transport.Handle, text string) error {
			return client.WriteRemote(patient(t), h, 0, transport.Unregistered([]byte(text)))
		}
		old := lendSpans(t, server, readWrite, whole(far))
		require.NoError(t, write(old, "one"))
		require.NoError(t, far.Revoke())
		require.NoError(t, write(lendSpans(t, server, readWrite, whole(far)), "two"))
		require.Error(t, write(old, "bad"))
		require.Equal(t, "two", string(far.Bytes()))
	})
}

// The library refuses another connection's handle. Here the handle is relabelled,
// so that the key reaches the device.
func TestKeyIsUselessOnAnotherConnection(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		l := listen(t, n.Network, n.Address(), transport.Config{})
		first, firstServer := connect(t, l, n.Network, transport.Config{})
		secret := newRegion(t, firstServer.Domain(), 6, readWrite)
		copy(secret.Bytes(), "secret")
		h := lendSpans(t, firstServer, readWrite, whole(secret))

		for _, write := range []bool{false, true} {
			second, secondServer := connect(t, l, n.Network, transport.Config{})
			label, err := lendSpans(t, secondServer, readWrite, whole(newRegion(t, secondServer.Domain(), 6, readWrite))).MarshalBinary()
			require.NoError(t, err)
			var relabelled transport.Handle
			require.NoError(t, relabelled.UnmarshalBinary(append(label[:12], piecesOf(t, h)...)))
			use, p := second.ReadRemote, []byte("public")
			if write {
				use = second.WriteRemote
			}
			err = use(patient(t), relabelled, 0, transport.Unregistered(p))
			require.Error(t, err)
			require.NotErrorIs(t, err, verbs.ErrInvalid)
			require.Equal(t, "public", string(p))
		}
		got := make([]byte, 6)
		require.NoError(t, first.ReadRemote(patient(t), h, 0, transport.Unregistered(got)))
		require.Equal(t, "secret", string(got))
	})
}

func TestPlainConnectionHasNoRemoteMemory(t *testing.T) {
	testnet.HostOnly(t)
	l := listen(t, "tcp", "127.0.0.1:0", transport.Config{AllowPlain: true})
	socket, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	defer socket.Close()
	_, err = socket.Write([]byte("GET / HTTP/1.0\r\n\r\n"))
	require.NoError(t, err)
	accepted, err := l.Accept()
	require.NoError(t, err)
	defer accepted.Close()
	c := accepted.(*transport.Conn)

	_, err = c.Lend(readWrite, whole(newRegion(t, c.Domain(), 8, readWrite)))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorIs(t, c.ReadRemote(patient(t), transport.Handle{}, 0), errors.ErrUnsupported)
	_, err = c.FetchAdd(patient(t), transport.Handle{}, 0, 1)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = c.NextNotice(patient(t))
	require.ErrorIs(t, err, errors.ErrUnsupported)
}
