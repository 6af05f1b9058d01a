package rpc_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/transport"
)

// A network is one way for a test to connect a client and a server.
type network struct {
	testnet.Network
	plain bool // package net, not package transport
	tls   bool
	tiny  bool // the smallest ring and queues
}

var plainTCP = network{Network: testnet.Network{Name: "tcp", Network: "tcp", Host: "127.0.0.1"}, plain: true}

func ringNetworks() (all []network) {
	for _, n := range testnet.All() {
		all = append(all, network{Network: n})
	}
	return all
}

func bestNetwork() network { return ringNetworks()[0] }

func (n network) withTLS() network {
	n.tls = true
	return n
}

func (n network) withTinyRing() network {
	n.tiny = true
	return n
}

func (n network) config() transport.Config {
	cfg := transport.Config{KeepAlive: -1} // a keepalive would hide a lost wake-up
	if n.tiny {
		cfg.RingSize, cfg.SendQueue, cfg.RecvQueue = 4<<10, 4, 4
	}
	return cfg
}

func (n network) listen(address string) (net.Listener, error) {
	if n.plain {
		return net.Listen("tcp", address)
	}
	return (&transport.ListenConfig{Config: n.config()}).Listen(context.Background(), n.Network.Network, address)
}

func (n network) dialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if n.plain {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return (&transport.Dialer{Config: n.config()}).DialContext(ctx, network, address)
}

func (n network) serverOptions() []rpc.ServerOption {
	if n.tls {
		return []rpc.ServerOption{rpc.WithTLS(&tls.Config{Certificates: trusted.issue("server")})}
	}
	return nil
}

func (n network) clientOptions() []rpc.ClientOption {
	opts := []rpc.ClientOption{rpc.WithDialer(n.dialContext)}
	if n.tls {
		opts = append(opts, rpc.WithTLS(&tls.Config{RootCAs: trusted.pool}))
	}
	return opts
}

// An authority issues certificates.
type authority struct {
	root tls.Certificate
	pool *x509.CertPool
}

var trusted = newAuthority()

func newAuthority() authority {
	a := authority{pool: x509.NewCertPool()}
	a.root = a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "authority"}, NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	a.pool.AddCert(a.root.Leaf)
	return a
}

func (a authority) issue(name string) []tls.Certificate {
	return a.issueUntil(name, time.Now().Add(24*time.Hour))
}

func (a authority) issueUntil(name string, expiry time.Time) []tls.Certificate {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: expiry, DNSNames: []string{name + ".test"}}
	for _, n := range testnet.All() {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(n.Host))
	}
	return []tls.Certificate{a.sign(template)}
}

func (a authority) sign(template *x509.Certificate) tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	check(err)
	parent, signer := a.root.Leaf, a.root.PrivateKey
	if parent == nil {
		parent, signer = template, private
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, signer)
	check(err)
	leaf, err := x509.ParseCertificate(der)
	check(err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}

// check is for code that has no test to fail.
func check(err error) {
	if err != nil {
		panic(err)
	}
}
