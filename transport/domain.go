package transport

import (
	"sync"
	"time"

	"github.com/ringrpc/ringrpc/transport/verbs"
)

// regionLinger is how long regions stay registered on a device after the domain's
// last connection there has ended. It is not for ever, because a device that is
// being removed waits for its last user.
const regionLinger = 10 * time.Second

// A Domain is a protection domain: a peer can reach only memory in the domain of
// its own connection. Connections that share one, through [Config.Domain], need to
// register memory only once, and give up that protection among themselves: each
// peer can reach whatever it can guess the key of, other connections' rings too.
//
// The zero value is ready for use, and a Domain is safe for concurrent use.
type Domain struct {
	mu      sync.Mutex
	devices map[verbs.Device]*presence
}

// Domain returns the connection's protection domain, in which to register memory
// for it. That is [Config.Domain] if it was set, and otherwise its own.
func (c *Conn) Domain() *Domain {
	if c.end == nil {
		return new(Domain)
	}
	return c.end.domain
}

// A presence is a Domain on one device. The Domain's mutex guards all that changes.
type presence struct {
	pd     verbs.Domain
	device verbs.Device

	conns         int
	registrations map[*registration]struct{}
	linger        *time.Timer
	closed        bool
}

// A protection is one connection's part in a presence.
type protection struct {
	verbs.Domain
	presence       *presence
	staging, words stock
	pace           pace
}

// join returns the domain on device, for one connection, which calls leave.
func (d *Domain) join(device verbs.Device) (*protection, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.devices[device]
	if p == nil {
		pd, err := device.NewDomain()
		if err != nil {
			return nil, err
		}
		if d.devices == nil {
			d.devices = map[verbs.Device]*presence{}
		}
		p = &presence{pd: pd, device: device, registrations: map[*registration]struct{}{}}
		d.devices[device] = p
	}
	p.conns++
	p.stopLingerLocked()
	return &protection{
		Domain: p.pd, presence: p,
		staging: stock{presence: p, size: stagingSize, limit: maxStaging},
		words:   stock{presence: p, size: atomicSize, limit: maxWords},
	}, nil
}

func (d *Domain) leave(conn *protection) {
	conn.staging.close()
	conn.words.close()
	d.mu.Lock()
	defer d.mu.Unlock()
	p := conn.presence
	p.conns--
	if d.closeIfUnusedLocked(p); p.conns > 0 || p.closed {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(regionLinger, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if p.linger == timer {
			d.closeLocked(p)
		}
	})
	p.linger = timer
}

func (p *presence) stopLingerLocked() {
	if p.linger != nil {
		p.linger.Stop()
		p.linger = nil
	}
}

func (d *Domain) closeIfUnusedLocked(p *presence) {
	if p.conns == 0 && len(p.registrations) == 0 && !p.closed {
		d.closeLocked(p)
	}
}

// closeLocked lets go of the device. That fails only on one that has gone.
func (d *Domain) closeLocked(p *presence) {
	p.stopLingerLocked()
	p.closed = true
	delete(d.devices, p.device)
	for g := range p.registrations {
		_ = g.close()
	}
	clear(p.registrations)
	_ = p.pd.Close()
}
