package transport

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/ringrpc/ringrpc/internal/ringwire"
	"github.com/ringrpc/ringrpc/transport/verbs"
	"github.com/ringrpc/ringrpc/transport/verbs/shm"
)

// detourTime is all that RDMA paths that do not answer may cost a dial that has
// another way.
const detourTime = 900 * time.Millisecond

// upgrade reads the hello on first, takes the best offer that works, and tells the
// server. It takes over first, and returns the end that is to carry the stream.
func (d *dialing) upgrade(ctx context.Context, first *end) (*end, error) {
	hello, err := first.awaitHello(ctx)
	if err != nil {
		first.discard()
		return nil, err
	}
	d.against(ringwire.AllNetworks&^first.peer.Networks, errors.New("the server's settings leave it out"))
	for _, no := range hello.Declines {
		d.against(no.Network&^ringwire.IWARP, fmt.Errorf("the server says %q", no.Reason))
	}

	better, i := d.takeSHM(ctx, hello.Offers)
	if better == nil {
		better, i = d.takeRDMA(ctx, hello.Offers)
	}
	d.against(ringwire.SHM|ringwire.RDMA, errors.New("the server does not offer it"))
	if better == nil {
		if err = d.nothingLeft(); d.open() != 0 {
			err = first.sendChoice(ctx, stay)
		}
		if err != nil {
			first.discard()
			return nil, err
		}
		return first, nil
	}

	// The answer to the close shows that the choice has arrived, so from here on
	// the server keeps the connection even if this process exits.
	stop := context.AfterFunc(ctx, first.discard)
	if err = first.sendChoice(ctx, i+1); err == nil {
		err = first.stream.Close()
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		first.discard()
		better.discard()
		return nil, err
	}
	return better, nil
}

func (d *dialing) takeSHM(ctx context.Context, offers []ringwire.Offer) (*end, int) {
	i := slices.IndexFunc(offers, func(o ringwire.Offer) bool { return o.Network == ringwire.SHM })
	if i < 0 || d.open()&ringwire.SHM == 0 {
		return nil, 0
	}
	// A server that has run out of descriptors since its offer cannot answer.
	limit := d.cfg.HandshakeTimeout
	if d.open() != ringwire.SHM {
		limit /= 4
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	ep, err := shm.New().Resolve(ctx, offers[i].Address, verbs.Options{})
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		d.against(ringwire.SHM, errors.New("the server is on another host or in another network namespace"))
	case errors.Is(err, syscall.EACCES), errors.Is(err, errors.ErrUnsupported):
		d.against(ringwire.SHM, err)
	case err != nil:
		d.failed(ringwire.SHM, err)
	default:
		e, err := connect(ctx, ep, ringwire.SHM, d.cfg, request{offer: &offers[i]})
		if err == nil {
			return e, i
		}
		if errors.Is(err, context.DeadlineExceeded) {
			err = timeoutError{&verbs.Error{
				Cause:  "the server offered shared memory and did not answer there in time",
				Remedy: "check its load and its limit on open files (ulimit -n)", Err: verbs.ErrUnreachable,
			}}
		}
		d.failed(ringwire.SHM, err)
	}
	return nil, 0
}

func (d *dialing) takeRDMA(ctx context.Context, offers []ringwire.Offer) (*end, int) {
	if d.open()&ringwire.RDMA == 0 {
		return nil, 0
	}
	own, _ := d.cfg.deviceAddrs() // with none, no offer fits
	fabric := d.cfg.fabric
	// A local address that is meant for TCP need not have a device.
	if ip := fabric.LocalAddr.Addr(); slices.ContainsFunc(own, func(a deviceAddr) bool { return a.ip == ip }) {
		fabric.LocalAddr = netip.AddrPortFrom(ip, 0)
	} else {
		fabric.LocalAddr = netip.AddrPort{}
	}
	var paths []path
	var positions []int
	offered := false
	for i := range offers {
		o := &offers[i]
		if o.Network != ringwire.RDMA {
			continue
		}
		offered = true
		if slices.ContainsFunc(own, func(a deviceAddr) bool { return a.iwarp == o.IWARP }) {
			paths, positions = append(paths, path{o.Address, o}), append(positions, i)
		}
	}
	if len(paths) == 0 {
		if offered {
			d.against(ringwire.RDMA, errors.New("one end has only iWARP devices, and the other only InfiniBand or RoCE"))
		}
		return nil, 0
	}
	limit := d.cfg.HandshakeTimeout
	if d.open()&ringwire.IWARP != 0 {
		limit = min(limit/2, detourTime)
	}
	e, i, err := racePaths(ctx, paths, d.cfg, fabric, limit)
	if err != nil {
		d.failed(ringwire.RDMA, err)
		return nil, 0
	}
	return e, positions[i]
}
