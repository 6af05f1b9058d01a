package dropin

import (
	"errors"
	"net"
	"testing"

	"golang.org/x/net/nettest"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/transport"
)

func TestNettest(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		l := listen(t, n, transport.Config{})
		nettest.TestConn(t, func() (a, b net.Conn, stop func(), err error) {
			if a, err = transport.Dial(n.Network, l.Addr().String()); err != nil {
				return nil, nil, nil, err
			}
			if b, err = l.Accept(); err != nil {
				return nil, nil, nil, errors.Join(err, a.Close())
			}
			return a, b, func() { _, _ = a.Close(), b.Close() }, nil
		})
	})
}
