package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/ringrpc/ringrpc/transport"
)

// proxyAcceptPause is how long the proxy waits after Accept has failed, as it does
// while descriptors are short.
const proxyAcceptPause = 250 * time.Millisecond

func newProxyCommand() *cobra.Command {
	p := new(proxy)
	cmd := &cobra.Command{
		Use:   "proxy client|server LISTEN TARGET",
		Short: "Carry a TCP program's connections over ringrpc",
		Long: `Proxy accepts connections at LISTEN and joins each to a new one to TARGET.

"server" runs beside a TCP server: it accepts ringrpc and dials TCP.
"client" runs beside that server's clients: it accepts TCP and dials ringrpc.

Half-closes and resets are passed on. Nothing is authenticated or encrypted, so
whoever can reach LISTEN can reach TARGET.`,
		Example: `  ringrpc proxy server :7000 127.0.0.1:6379
  ringrpc proxy client 127.0.0.1:6379 storage1:7000`,
		Args: checkProxyArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if p.dialTimeout <= 0 {
				return fmt.Errorf("--dial-timeout is %v, and should be positive", p.dialTimeout)
			}
			p.isServer, p.target = args[0] == "server", args[2]
			p.log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			l, err := p.listen(cmd.Context(), args[1])
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "listening on", l.Addr())
			p.serve(cmd.Context(), l)
			return nil
		},
	}
	cmd.Flags().StringVar(&p.network, "network", "auto", "auto, shm, rdma or iwarp")
	cmd.Flags().DurationVar(&p.dialTimeout, "dial-timeout", 10*time.Second, "limit on connecting to TARGET")
	cmd.Flags().BoolVarP(&p.verbose, "verbose", "v", false, "log each connection and the network that carries it")
	return cmd
}

func checkProxyArgs(cmd *cobra.Command, args []string) error {
	if len(args) != 3 || args[0] != "client" && args[0] != "server" {
		return fmt.Errorf(`proxy takes "client" or "server" and two addresses, not %q (see %s --help)`, args, cmd.CommandPath())
	}
	for _, address := range args[1:] {
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
			return fmt.Errorf("the address %q should be host:port", address)
		}
	}
	if args[1] == args[2] {
		return fmt.Errorf("LISTEN and TARGET are both %q", args[1])
	}
	// The client would find this out only at its first connection.
	switch network := cmd.Flag("network").Value.String(); network {
	case "auto", "shm", "rdma", "iwarp":
		return nil
	default:
		return fmt.Errorf("--network is %q, and should be auto, shm, rdma or iwarp", network)
	}
}

type proxy struct {
	isServer        bool // ringrpc is what it accepts, not what it dials
	network, target string
	dialTimeout     time.Duration
	verbose         bool
	log             *slog.Logger
}

func (p *proxy) listen(ctx context.Context, address string) (net.Listener, error) {
	if p.isServer {
		return (&transport.ListenConfig{Config: transport.Config{Logger: p.log}}).Listen(ctx, p.network, address)
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}

func (p *proxy) dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, p.dialTimeout)
	defer cancel()
	if p.isServer {
		return new(net.Dialer).DialContext(ctx, "tcp", p.target)
	}
	return (&transport.Dialer{Config: transport.Config{Logger: p.log}}).DialContext(ctx, p.network, p.target)
}

// serve runs until ctx ends, and then resets the connections that are open.
func (p *proxy) serve(ctx context.Context, l net.Listener) {
	var connections sync.WaitGroup
	defer connections.Wait()
	context.AfterFunc(ctx, func() { _ = l.Close() })
	for ctx.Err() == nil {
		conn, err := l.Accept()
		if err == nil {
			connections.Go(func() {
				if err := p.carry(ctx, conn); err != nil && ctx.Err() == nil {
					p.log.Warn("connection failed", "client", conn.RemoteAddr(), "error", err)
				}
			})
		} else if ctx.Err() == nil {
			p.log.Warn("cannot accept connections for now", "error", err)
			time.Sleep(proxyAcceptPause)
		}
	}
}

func (p *proxy) carry(ctx context.Context, accepted net.Conn) error {
	dialled, err := p.dial(ctx)
	if err != nil {
		resetConn(accepted)
		return err
	}
	socket, ring := accepted, dialled
	if p.isServer {
		socket, ring = dialled, accepted
	}
	r := newProxyRelay(socket.(*net.TCPConn), ring.(*transport.Conn))
	if p.verbose {
		p.log.Info("connected", "client", accepted.RemoteAddr(), "network", r.ring.Info().Network)
	}
	return r.run(ctx)
}
