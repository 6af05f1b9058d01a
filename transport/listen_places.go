package transport

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ringrpc/ringrpc/internal/ringwire"
	"github.com/ringrpc/ringrpc/transport/verbs"
	"github.com/ringrpc/ringrpc/transport/verbs/ibv"
	"github.com/ringrpc/ringrpc/transport/verbs/shm"
)

// reopenPause is the time between tries to listen again on a device that has gone.
const reopenPause = 250 * time.Millisecond

// places are where a listener waits beside its TCP port. They are opened when
// first needed, and again after a failure.
type places struct {
	mu   sync.Mutex
	open map[netip.Addr]*place // shm has the zero address
}

type place struct {
	verbs.Listener
	network ringwire.Networks
	// public is set if the place has the listener's own address, and so takes
	// diallers without a token.
	public bool
}

// openRDMA listens on the network "rdma", which has no TCP port.
func (l *listener) openRDMA(ctx context.Context, address string) error {
	addrs, err := lookUp(ctx, nil, l.cfg.family, address)
	if err != nil {
		return err
	}
	// As in net, a name stands for its first IPv4 address if it has one.
	at := addrs[max(0, slices.IndexFunc(addrs, func(a netip.AddrPort) bool { return a.Addr().Is4() }))]
	v, err := ibv.New().Listen(ctx, at.String(), l.cfg.fabric)
	if err != nil {
		return err
	}
	l.addr = net.TCPAddrFromAddrPort(netip.MustParseAddrPort(v.Address()))
	l.workers.Go(func() {
		for {
			l.serve(&place{Listener: v, network: ringwire.RDMA, public: true})
			for v = nil; v == nil; v, _ = ibv.New().Listen(l.ctx, l.addr.String(), l.cfg.fabric) {
				if !l.pause(reopenPause) {
					return
				}
			}
		}
	})
	return nil
}

// openPlaces opens the places that diallers may come to without an offer, and
// reports which networks this host has.
func (l *listener) openPlaces() *choice {
	c := newChoice(l.cfg)
	if c.open()&ringwire.SHM != 0 {
		if _, err := l.placeAt(deviceAddr{}); err != nil {
			c.against(ringwire.SHM, err)
		}
	}
	if c.open()&ringwire.RDMA != 0 {
		addrs, err := l.cfg.deviceAddrs()
		if err != nil {
			c.against(ringwire.RDMA, err)
		}
		for _, a := range addrs {
			if l.covers(a) {
				_, _ = l.placeAt(a) // the next offer tries again, and tells why it cannot
			}
		}
	}
	return c
}

// covers reports whether the listener's address includes a, at which it can then
// have the same port as on TCP. An iWARP device cannot: it shares TCP's ports, and
// what it sends there is answered by the built-in provider.
func (l *listener) covers(a deviceAddr) bool {
	own := l.addr.AddrPort().Addr().Unmap()
	switch {
	case !a.ip.IsValid() || a.iwarp:
		return false
	case !own.IsUnspecified():
		return own == a.ip
	case own.Is4():
		return a.ip.Is4()
	}
	return a.ip.Is6() || l.cfg.family != "tcp6"
}

// placesFor returns the places to offer to a dialler who has reached local, best
// first, and notes in c why a network has none.
func (l *listener) placesFor(c *choice, local net.Addr) (list []ringwire.Offer) {
	offer := func(network ringwire.Networks, addrs []deviceAddr, err error) {
		before := len(list)
		for _, a := range addrs {
			if p, placeErr := l.placeAt(a); placeErr != nil {
				err = placeErr
			} else if len(list) < ringwire.MaxOffers {
				list = append(list, ringwire.Offer{Network: network, IWARP: a.iwarp, Address: p.Address()})
			}
		}
		if len(list) == before && errors.Is(err, errors.ErrUnsupported) {
			c.against(network, err)
		} else if len(list) == before {
			c.failed(network, err)
		}
	}
	if c.open()&ringwire.SHM != 0 {
		if err := checkDescriptors(shmDescriptors); err != nil {
			c.failed(ringwire.SHM, err)
		} else {
			offer(ringwire.SHM, []deviceAddr{{}}, nil)
		}
	}
	if c.open()&ringwire.RDMA != 0 {
		addrs, err := l.cfg.deviceAddrs()
		dialled := local.(*net.TCPAddr).AddrPort().Addr().Unmap()
		slices.SortStableFunc(addrs, func(a, b deviceAddr) int { return cmp.Compare(a.distance(dialled), b.distance(dialled)) })
		offer(ringwire.RDMA, addrs, err)
	}
	return list
}

// distance ranks a as a stand-in for the address that was dialled: that address
// itself, then devices that are not iWARP, and among equals the longest common
// prefix, which suggests a network that the dialler is on too.
func (a deviceAddr) distance(dialled netip.Addr) int {
	if a.ip == dialled {
		return 0
	}
	d := 1
	for bits := a.ip.BitLen(); bits >= 0 && !netip.PrefixFrom(a.ip, bits).Contains(dialled); bits-- {
		d++
	}
	if a.iwarp {
		d += 256
	}
	return d
}

// placeAt returns the place at a, and opens it if need be.
func (l *listener) placeAt(a deviceAddr) (*place, error) {
	s := &l.places
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.open[a.ip]; p != nil {
		return p, nil
	}
	p, err := l.openPlace(a)
	if err != nil {
		return nil, err
	}
	if s.open == nil {
		s.open = map[netip.Addr]*place{}
	}
	s.open[a.ip] = p
	l.workers.Go(func() {
		l.serve(p)
		s.mu.Lock()
		delete(s.open, a.ip)
		s.mu.Unlock()
		for p.public && l.pause(reopenPause) {
			if _, err := l.placeAt(a); err == nil {
				return
			}
		}
	})
	return p, nil
}

func (l *listener) openPlace(a deviceAddr) (p *place, err error) {
	if !a.ip.IsValid() {
		p = &place{network: ringwire.SHM}
		p.Listener, err = shm.New().Listen(l.ctx, "", verbs.Options{})
		return p, err
	}
	p = &place{network: ringwire.RDMA, public: l.covers(a)}
	if p.public {
		at := netip.AddrPortFrom(a.ip, uint16(l.addr.Port))
		if p.Listener, err = ibv.New().Listen(l.ctx, at.String(), l.cfg.fabric); err == nil {
			return p, nil
		}
	}
	p.public = false
	p.Listener, err = ibv.New().Listen(l.ctx, netip.AddrPortFrom(a.ip, 0).String(), l.cfg.fabric)
	return p, err
}

// serve answers requests at p until it fails or the listener closes, and closes p.
func (l *listener) serve(p *place) {
	defer p.Close()
	for {
		ep, err := p.Next(l.ctx)
		if err != nil {
			if l.ctx.Err() == nil {
				l.cfg.warn("ringrpc: stopped listening at "+p.Address()+" until its device is back", err, nil)
			}
			return
		}
		peer, err := parseGreeting(ep.PrivateData())
		// A token's handshake has its place already, and must not wait for another.
		switch remote := ep.RemoteAddr(); {
		case err != nil:
			l.spawn(l.ctx, remote, func(context.Context) error { return l.refuse(ep, ringwire.Malformed, err) })
		case p.public && peer.Features&ringwire.HasToken == 0:
			l.begin(remote, func(ctx context.Context) error { return l.answer(ctx, ep, p.network, peer) })
		default:
			l.spawn(l.ctx, remote, func(context.Context) error { return l.redeem(ep, p.network, peer) })
		}
	}
}
