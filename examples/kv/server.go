package main

import (
	"context"
	"crypto/subtle"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/rpc/otelrpc"
	"github.com/ringrpc/ringrpc/transport"
)

func serve(s *settings) error {
	stopping, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	opts, err := serverOptions(s)
	if err != nil {
		return err
	}
	l, err := transport.Listen(s.network, s.address)
	if err != nil {
		return err
	}
	server := rpc.NewServer(append(opts, interceptors(l.Addr().String())...)...)
	defer server.Close()
	store{s.dir}.register(server)
	if s.metrics != "" {
		address, err := serveMetrics(s.metrics, server)
		if err != nil {
			return err
		}
		fmt.Printf("metrics at http://%s/metrics\n", address)
	}
	fmt.Println("listening on", l.Addr())

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l) }()
	select {
	case err := <-failed:
		return err
	case <-stopping.Done():
	}
	stop() // a second signal ends the process at once
	slog.Info("shutting down")
	grace, cancel := context.WithTimeout(context.Background(), s.grace)
	defer cancel()
	if err := server.Shutdown(grace); err != nil {
		return fmt.Errorf("cut off calls that were still running after %v (see -grace): %w", s.grace, err)
	}
	return nil
}

func serverOptions(s *settings) (opts []rpc.ServerOption, err error) {
	if s.metrics != "" {
		opts = otelrpc.ServerOptions()
	}
	if s.token != "" {
		opts = append(opts, rpc.WithAuthorizer(requireToken(s.token)))
	}
	if s.usesTLS() {
		cfg, err := s.serverTLS()
		if err != nil {
			return nil, err
		}
		opts = append(opts, rpc.WithTLS(cfg))
	}
	return opts, nil
}

// requireToken lets anyone ask for the server's health, and nothing else.
func requireToken(token string) func(context.Context, string) error {
	return func(ctx context.Context, method string) error {
		sent := rpc.IncomingMetadata(ctx).Get(tokenKey)
		if method != rpc.HealthMethod && subtle.ConstantTimeCompare([]byte(sent), []byte(token)) != 1 {
			return rpc.Errorf(rpc.Unauthenticated, "the token is wrong or missing: set %s", tokenVariable)
		}
		return nil
	}
}

// interceptors name this server in the header of every call, and log the call.
func interceptors(self string) []rpc.ServerOption {
	around := func(ctx context.Context, method string, handle func() error) error {
		if err := rpc.SetHeader(ctx, rpc.Metadata{servedByKey: {self}}); err != nil {
			return err
		}
		began := time.Now()
		err := handle()
		slog.Debug("served", "method", method, "client", clientName(ctx), "code", rpc.CodeOf(err), "took", time.Since(began))
		return err
	}
	return []rpc.ServerOption{
		rpc.WithServerInterceptors(func(ctx context.Context, method string, req any, next rpc.UnaryHandler) (resp any, err error) {
			err = around(ctx, method, func() (err error) {
				resp, err = next(ctx, req)
				return err
			})
			return resp, err
		}),
		rpc.WithServerStreamInterceptors(func(ctx context.Context, method string, stream rpc.ServerStream, next rpc.StreamHandler) error {
			return around(ctx, method, func() error { return next(ctx, stream) })
		}),
	}
}

// clientName returns the name in the client's certificate, or else its address.
func clientName(ctx context.Context) string {
	client, _ := rpc.PeerOf(ctx)
	if client.TLS != nil && len(client.TLS.VerifiedChains) > 0 {
		return client.TLS.VerifiedChains[0][0].Subject.CommonName
	}
	return client.Addr.String()
}
