package transport

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"

	"github.com/ringrpc/ringrpc/internal/ringwire"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

var errNotAllowed = errors.New("Config.Networks or RINGRPC_NETWORK leaves it out")

// A choice collects the reasons against networks while a connection is made.
type choice struct {
	cfg     *settings
	reasons map[ringwire.Networks]error
	// fault is the first reason that is a surprise: both ends have the network,
	// and it did not work. Another host or no device is none.
	fault error
}

func newChoice(cfg *settings) *choice {
	c := &choice{cfg: cfg, reasons: map[ringwire.Networks]error{}}
	c.against(ringwire.AllNetworks&^cfg.allowed, errNotAllowed)
	return c
}

// against notes a reason for each of the networks that has none yet.
func (c *choice) against(networks ringwire.Networks, reason error) {
	for _, p := range providers {
		if networks&p.bit != 0 && c.reasons[p.bit] == nil {
			c.reasons[p.bit] = reason
		}
	}
}

// failed is like against, for a surprise.
func (c *choice) failed(networks ringwire.Networks, reason error) {
	c.against(networks, reason)
	if c.fault == nil {
		c.fault = reason
	}
}

// open returns the networks against which nothing speaks so far.
func (c *choice) open() (set ringwire.Networks) {
	for _, p := range providers {
		if c.reasons[p.bit] == nil {
			set |= p.bit
		}
	}
	return set
}

// made reports a fallback, if settling on chosen is one, and returns what was
// passed over. Plain TCP is 0.
func (c *choice) made(chosen ringwire.Networks, peer net.Addr) (passed []PassedOver) {
	for _, p := range providers {
		if p.bit == chosen {
			break
		}
		if reason := c.reasons[p.bit]; reason != nil && (c.cfg.chooses || c.cfg.allowed == p.bit) {
			passed = append(passed, PassedOver{p.name, reason})
		}
	}
	if chosen == 0 {
		fallbacks.Add(1) // asked for by AllowPlain, so not worth a warning
	} else if c.fault != nil && len(passed) > 0 {
		fallbacks.Add(1)
		c.cfg.warn("ringrpc: fell back to a slower network", c.fault, peer, slog.String("network", networkNames(chosen)))
	}
	return passed
}

// nothingLeft is the error for a choice in which every network has failed.
func (c *choice) nothingLeft() error {
	var texts []string
	var causes []error
	for _, p := range providers {
		if reason := c.reasons[p.bit]; reason != nil && c.cfg.allowed&p.bit != 0 {
			texts, causes = append(texts, fmt.Sprintf("%s: %v", p.name, reason)), append(causes, reason)
		}
	}
	return &verbs.Error{Cause: "no allowed network reaches the peer: " + strings.Join(texts, "; "), Err: errors.Join(causes...)}
}
