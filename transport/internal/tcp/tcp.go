// Package tcp opens the sockets that carry iWARP and plain connections.
package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"syscall"

	"github.com/ringrpc/ringrpc/transport/verbs"
)

// Dial connects as a net.Dialer does. Of opts it uses LocalAddr and, on Linux,
// TrafficClass. A refusal matches syscall.ECONNREFUSED on every system.
func Dial(ctx context.Context, network, address string, opts verbs.Options, r *net.Resolver) (*net.TCPConn, error) {
	d := net.Dialer{Control: trafficClass(opts.TrafficClass), Resolver: r}
	if opts.LocalAddr.IsValid() {
		d.LocalAddr = net.TCPAddrFromAddrPort(opts.LocalAddr)
	}
	conn, err := d.DialContext(ctx, network, address)
	if err != nil {
		const wsaeConnRefused = syscall.Errno(10061)
		if runtime.GOOS == "windows" && errors.Is(err, wsaeConnRefused) {
			err = fmt.Errorf("%w (%w)", err, syscall.ECONNREFUSED)
		}
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// Listen listens as a net.ListenConfig does, without multipath TCP, which iWARP
// peers do not speak.
func Listen(ctx context.Context, network, address string, opts verbs.Options) (*net.TCPListener, error) {
	lc := net.ListenConfig{Control: trafficClass(opts.TrafficClass)}
	lc.SetMultipathTCP(false)
	l, err := lc.Listen(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return l.(*net.TCPListener), nil
}
