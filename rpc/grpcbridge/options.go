package grpcbridge

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/stats"
)

// A ClientOption configures [NewClientConn].
type ClientOption interface{ applyClient(*clientConfig) }

// A ServerOption configures [NewRegistrar].
type ServerOption interface{ applyServer(*serverConfig) }

// An Option configures either side.
type Option interface {
	ClientOption
	ServerOption
}

type clientConfig struct {
	unary       []grpc.UnaryClientInterceptor
	stream      []grpc.StreamClientInterceptor
	callOptions []grpc.CallOption
	credentials []credentials.PerRPCCredentials
	stats       statsHandlers
}

type serverConfig struct {
	unary  []grpc.UnaryServerInterceptor
	stream []grpc.StreamServerInterceptor
	stats  statsHandlers
}

type clientOption func(*clientConfig)

func (o clientOption) applyClient(c *clientConfig) { o(c) }

type serverOption func(*serverConfig)

func (o serverOption) applyServer(c *serverConfig) { o(c) }

// WithUnaryClientInterceptors adds interceptors around unary calls. The first is
// outermost. They are handed [ClientConn.GRPC].
func WithUnaryClientInterceptors(interceptors ...grpc.UnaryClientInterceptor) ClientOption {
	return clientOption(func(c *clientConfig) { c.unary = append(c.unary, interceptors...) })
}

// WithStreamClientInterceptors is like [WithUnaryClientInterceptors], for streams.
func WithStreamClientInterceptors(interceptors ...grpc.StreamClientInterceptor) ClientOption {
	return clientOption(func(c *clientConfig) { c.stream = append(c.stream, interceptors...) })
}

// WithDefaultCallOptions puts opts before the options of every call.
func WithDefaultCallOptions(opts ...grpc.CallOption) ClientOption {
	return clientOption(func(c *clientConfig) { c.callOptions = append(c.callOptions, opts...) })
}

// WithPerRPCCredentials adds the metadata of creds to every call. If they require
// transport security and the client lacks [rpc.WithTLS], calls fail with
// Unauthenticated and nothing is sent.
func WithPerRPCCredentials(creds credentials.PerRPCCredentials) ClientOption {
	return clientOption(func(c *clientConfig) { c.credentials = append(c.credentials, creds) })
}

// WithUnaryServerInterceptors adds interceptors around unary handlers. The first
// is outermost.
func WithUnaryServerInterceptors(interceptors ...grpc.UnaryServerInterceptor) ServerOption {
	return serverOption(func(c *serverConfig) { c.unary = append(c.unary, interceptors...) })
}

// WithStreamServerInterceptors is like [WithUnaryServerInterceptors], for streams.
func WithStreamServerInterceptors(interceptors ...grpc.StreamServerInterceptor) ServerOption {
	return serverOption(func(c *serverConfig) { c.stream = append(c.stream, interceptors...) })
}

// WithStatsHandler adds a handler for the events of calls. On a server it also
// hears of each connection, from its first bridged call. A nil h is ignored.
func WithStatsHandler(h stats.Handler) Option {
	if h == nil {
		return statsOption(nil)
	}
	return statsOption{h}
}

type statsOption statsHandlers

func (o statsOption) applyClient(c *clientConfig) { c.stats = append(c.stats, o...) }
func (o statsOption) applyServer(c *serverConfig) { c.stats = append(c.stats, o...) }
