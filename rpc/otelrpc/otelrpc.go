// Package otelrpc reports package rpc to OpenTelemetry.
//
// [ClientOptions] and [ServerOptions] give each call a span and a measurement of
// its duration, and carry the trace from client to server. [ObserveClient],
// [ObserveServer] and [ObserveTransport] export the counters, which are kept
// anyway, and add no work to calls. docs/observability.md lists the metrics.
package otelrpc

import (
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

const scope = "github.com/ringrpc/ringrpc/rpc/otelrpc"

// An Option configures any of this package's functions. One that is given nil
// leaves the default in place.
type Option interface{ apply(*config) }

type option func(*config)

func (o option) apply(c *config) { o(c) }

type config struct {
	tracers    trace.TracerProvider
	meters     metric.MeterProvider
	propagator propagation.TextMapPropagator
	attributes []attribute.KeyValue
	filter     func(method string) bool
}

func newConfig(opts []Option) config {
	var c config
	for _, o := range opts {
		o.apply(&c)
	}
	if c.tracers == nil {
		c.tracers = otel.GetTracerProvider()
	}
	if c.meters == nil {
		c.meters = otel.GetMeterProvider()
	}
	if c.propagator == nil {
		c.propagator = otel.GetTextMapPropagator()
	}
	return c
}

// WithTracerProvider sets where spans go. The default is the global provider.
func WithTracerProvider(p trace.TracerProvider) Option {
	return option(func(c *config) { c.tracers = p })
}

// WithMeterProvider sets where metrics go. The default is the global provider.
func WithMeterProvider(p metric.MeterProvider) Option {
	return option(func(c *config) { c.meters = p })
}

// WithPropagator sets how a trace is written in a call's metadata. The default is
// the global propagator, which writes nothing until the program sets one.
func WithPropagator(p propagation.TextMapPropagator) Option {
	return option(func(c *config) { c.propagator = p })
}

// WithAttributes adds attributes to every span and measurement. Use it to tell
// apart the clients, or servers, of one process.
func WithAttributes(attributes ...attribute.KeyValue) Option {
	return option(func(c *config) { c.attributes = append(c.attributes, attributes...) })
}

// WithFilter leaves out the spans and durations of the methods for which record
// returns false. Their calls still carry the trace, and count in the counters.
func WithFilter(record func(method string) bool) Option {
	return option(func(c *config) { c.filter = record })
}
