package transport

import (
	"sync"

	"github.com/ringrpc/ringrpc/transport/verbs"
)

// A Domain is a protection domain: a peer can reach only memory in the domain of
// its own connection. Connections that share one give that up among themselves.
// The zero value is ready for use, and a Domain is safe for concurrent use.
type Domain struct {
	mu      sync.Mutex
	devices map[verbs.Device]*protection
}

// A protection is a Domain's presence on one device.
type protection struct {
	verbs.Domain
	device verbs.Device
	conns  int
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
			d.devices = map[verbs.Device]*protection{}
		}
		p = &protection{Domain: pd, device: device}
		d.devices[device] = p
	}
	p.conns++
	return p, nil
}

func (d *Domain) leave(p *protection) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p.conns--; p.conns == 0 {
		delete(d.devices, p.device)
		_ = p.Close() // fails only on a device that has gone
	}
}
