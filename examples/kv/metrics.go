package main

import (
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/rpc/otelrpc"
)

// serveMetrics lets Prometheus scrape the process, over plain HTTP, for as long as
// it lives. It returns the address that it listens on.
func serveMetrics(address string, server *rpc.Server) (net.Addr, error) {
	exporter, err := prometheus.New()
	if err != nil {
		return nil, err
	}
	otel.SetMeterProvider(metric.NewMeterProvider(metric.WithReader(exporter)))
	if _, err := otelrpc.ObserveServer(server); err != nil {
		return nil, err
	}
	if _, err := otelrpc.ObserveTransport(); err != nil {
		return nil, err
	}

	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	web := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { slog.Error("metrics are no longer served", "error", web.Serve(l)) }()
	return l.Addr(), nil
}
