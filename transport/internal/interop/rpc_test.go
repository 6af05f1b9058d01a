package interop

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/transport"
)

var connections = flag.Int("connections", 100, "how many connections in a row to make with siw, in each role")

// bothRoles runs test with siw as the server, and then as the client. Small rings
// spare the emulator the clearing of memory, and make large messages wrap.
func bothRoles(t *testing.T, test func(t *testing.T, l net.Listener, dialer *transport.Dialer, network string)) {
	testnet.NeedRig(t)
	cfg := transport.Config{RingSize: 64 << 10}
	for _, role := range []struct{ name, client, server string }{{"siw serves", "iwarp", "rdma"}, {"siw dials", "rdma", "iwarp"}} {
		t.Run(role.name, func(t *testing.T) {
			l, err := (&transport.ListenConfig{Config: cfg}).Listen(t.Context(), role.server, testnet.SIW.Address())
			require.NoError(t, err)
			defer l.Close()
			test(t, l, &transport.Dialer{Config: cfg}, role.client)
		})
	}
}

func TestCallsOnConnectionsInARowWithSIW(t *testing.T) {
	bothRoles(t, func(t *testing.T, l net.Listener, dialer *transport.Dialer, network string) {
		server := rpc.NewServer()
		defer server.Close()
		rpc.HandleBytes(server, "echo", func(_ context.Context, req, buf []byte) ([]byte, error) { return append(buf, req...), nil })
		go func() { _ = server.Serve(l) }() // the calls show that it serves

		dials := 0 // a client that dialled again would hide a connection that failed
		dial := rpc.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			dials++
			return dialer.DialContext(ctx, network, address)
		})
		call := func(request []byte) ([]byte, error) {
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			client, err := rpc.Dial(ctx, network, l.Addr().String(), dial)
			if err != nil {
				return nil, err
			}
			defer client.Close()
			return client.CallBytes(ctx, "echo", request, nil)
		}
		for i := range *connections {
			request := noise(i)
			if i == 1 {
				request = noise(1<<20 + 1)
			}
			reply, err := call(request)
			require.NoError(t, err, "connection %d", i)
			require.True(t, bytes.Equal(request, reply), "connection %d", i)
		}
		require.Equal(t, *connections, dials)
	})
}

// Here each connection hangs on its first FPDU being read, since no other follows.
func TestServerSpeaksFirstWithSIW(t *testing.T) {
	bothRoles(t, func(t *testing.T, l net.Listener, dialer *transport.Dialer, network string) {
		go func() {
			for i := 0; ; i++ {
				conn, err := l.Accept()
				if err != nil {
					return
				}
				_, _ = fmt.Fprint(conn, i) // the client checks it
				_ = conn.Close()
			}
		}()
		for i := range *connections {
			conn, err := dialer.DialContext(patient(t), network, l.Addr().String())
			require.NoError(t, err, "connection %d", i)
			require.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
			greeting, err := io.ReadAll(conn)
			require.NoError(t, err, "connection %d", i)
			require.Equal(t, fmt.Sprint(i), string(greeting))
			require.NoError(t, conn.Close())
		}
	})
}
