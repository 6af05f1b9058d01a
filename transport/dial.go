package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/ringrpc/ringrpc/internal/ringwire"
	"github.com/ringrpc/ringrpc/transport/internal/tcp"
	"github.com/ringrpc/ringrpc/transport/verbs"
	"github.com/ringrpc/ringrpc/transport/verbs/iwarp"
)

// plainPatience is how long a dialler that may fall back to plain TCP waits for a
// sign that the server is ours.
const plainPatience = time.Second

// A Dialer holds the settings for making connections. The zero value works, and
// it is safe for concurrent use.
type Dialer struct {
	Config
	// Timeout limits a whole dial. By default only the system and
	// HandshakeTimeout do.
	Timeout time.Duration
	// LocalAddr, a *net.TCPAddr, is the address to dial from (RINGRPC_LOCAL_ADDR).
	// By default the route decides.
	LocalAddr net.Addr
	// Resolver looks up host names. The default is net.DefaultResolver.
	Resolver *net.Resolver
}

// Dial connects to a listener, with default settings. The connection is a [*Conn].
// The package comment lists the networks.
func Dial(network, address string) (net.Conn, error) {
	return new(Dialer).Dial(network, address)
}

// Dial is DialContext without a context.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

// DialContext connects to a listener. The connection is a [*Conn], and ctx has no
// effect on it once it is made. Errors are *net.OpError.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if d.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Timeout)
		defer cancel()
	}
	conn, err := d.dial(ctx, network, address)
	if err != nil {
		if ended := ctx.Err(); ended != nil && !errors.Is(err, ended) {
			err = fmt.Errorf("%w (%w)", ended, err)
		}
		return nil, setupError("dial", network, address, err)
	}
	return conn, nil
}

func (d *Dialer) dial(ctx context.Context, network, address string) (*Conn, error) {
	cfg, err := d.settle(network)
	if err != nil {
		return nil, err
	}
	if err := cfg.setLocalAddr(d.LocalAddr); err != nil {
		return nil, err
	}
	attempt := &dialing{choice: newChoice(cfg), address: address, resolver: d.Resolver}
	if network == "rdma" {
		return attempt.directRDMA(ctx, cfg.HandshakeTimeout)
	}
	return attempt.throughTCP(ctx)
}

// dialing is one call of Dial.
type dialing struct {
	*choice
	address  string
	resolver *net.Resolver
}

func (d *dialing) throughTCP(ctx context.Context) (*Conn, error) {
	if d.open()&ringwire.RDMA != 0 {
		if _, err := d.cfg.deviceAddrs(); err != nil {
			d.against(ringwire.RDMA, err)
		}
	}
	if d.open() == 0 && !d.cfg.AllowPlain {
		return nil, d.nothingLeft()
	}
	socket, err := tcp.Dial(ctx, d.cfg.family, d.address, d.cfg.fabric, d.resolver)
	if errors.Is(err, syscall.ECONNREFUSED) && d.open()&ringwire.RDMA != 0 {
		d.against(ringwire.SHM, errors.New("the server has no TCP port on which to offer it"))
		if conn, rdmaErr := d.directRDMA(ctx, detourTime); rdmaErr == nil {
			return conn, nil
		}
	}
	if err != nil {
		return nil, err
	}
	remote := socket.RemoteAddr()
	conn, err := d.handshake(ctx, socket)
	if errors.Is(err, ErrNotRingRPC) && d.cfg.AllowPlain && ctx.Err() == nil {
		// The server has seen our request, so its protocol needs a fresh start.
		if socket, err = tcp.Dial(ctx, d.cfg.family, remote.String(), d.cfg.fabric, nil); err != nil {
			return nil, err
		}
		d.against(ringwire.AllNetworks, ErrNotRingRPC)
		return newPlainConn(socket, nil, d.made(0, remote)), nil
	}
	return conn, err
}

// handshake makes an iWARP connection on socket, and moves up from there.
func (d *dialing) handshake(ctx context.Context, socket *net.TCPConn) (*Conn, error) {
	local, remote := socket.LocalAddr(), socket.RemoteAddr()
	limited, cancel := context.WithTimeout(ctx, d.cfg.HandshakeTimeout)
	defer cancel()
	first, err := d.meet(limited, socket)
	if serverAllows(err)&d.open()&ringwire.RDMA != 0 {
		d.against(ringwire.SHM, errors.New("the server listens on an iWARP device alone"))
		return d.directRDMA(limited, d.cfg.HandshakeTimeout)
	} else if err != nil {
		return nil, d.explainSilence(ctx, err)
	}
	final := first
	if first.both(ringwire.HasHello) {
		final, err = d.upgrade(limited, first)
	} else if d.against(ringwire.SHM|ringwire.RDMA, errors.New("the server does not offer it")); d.open() == 0 {
		first.discard()
		return nil, d.nothingLeft()
	}
	if err != nil {
		return nil, err
	}
	return newRingConn(final, local, remote, d.made(final.network, remote)), nil
}

// serverAllows returns the networks that a server names when it refuses ours.
func serverAllows(err error) ringwire.Networks {
	if rejected, ok := errors.AsType[*verbs.RejectError](err); ok {
		if g, err := ringwire.ParseGreeting(rejected.PrivateData); err == nil && g.Status == ringwire.NoCommonNetwork {
			return g.Networks
		}
	}
	return 0
}

func (d *dialing) meet(ctx context.Context, socket *net.TCPConn) (*end, error) {
	var r request
	if open := d.open(); open != ringwire.IWARP {
		r.hello = open
	}
	ep := iwarp.Client(socket)
	if d.cfg.AllowPlain {
		ep = impatient{ep}
	}
	return connect(ctx, firstContact{ep}, ringwire.IWARP, d.cfg, r)
}

// firstContact is an endpoint whose peer may not speak iWARP at all. One that
// hangs up or stays silent is taken not to.
type firstContact struct{ verbs.Endpoint }

var errSilent = errors.New("it accepted the TCP connection and did not answer the handshake")

func (e firstContact) Connect(ctx context.Context, private []byte) error {
	switch err := e.Endpoint.Connect(ctx, private); {
	case errors.Is(err, context.DeadlineExceeded):
		return errSilent
	case errors.Is(err, verbs.ErrDisconnected):
		return notRingRPC(&verbs.Error{Cause: "it hung up instead of answering the handshake, or is shutting down", Err: syscall.ECONNRESET})
	default:
		return err
	}
}

// impatient is an endpoint that waits only plainPatience for an answer.
type impatient struct{ verbs.Endpoint }

func (e impatient) Connect(ctx context.Context, private []byte) error {
	ctx, cancel := context.WithTimeout(ctx, plainPatience)
	defer cancel()
	return e.Endpoint.Connect(ctx, private)
}

// explainSilence blames the server for silence only if it had all the time that
// our own limits allow.
func (d *dialing) explainSilence(ctx context.Context, err error) error {
	switch {
	case !errors.Is(err, errSilent):
		return err
	case ctx.Err() != nil:
		return fmt.Errorf("%w: %w", ctx.Err(), errSilent)
	}
	return timeoutError{notRingRPC(fmt.Errorf("%w within %v, so it is another kind of server, or stuck", errSilent, d.cfg.HandshakeTimeout))}
}
