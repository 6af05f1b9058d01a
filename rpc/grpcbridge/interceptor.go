package grpcbridge

import (
	"context"
	"slices"

	"google.golang.org/grpc"
)

// Each chain has its first interceptor outermost.

func chainInvoker(interceptors []grpc.UnaryClientInterceptor, invoke grpc.UnaryInvoker) grpc.UnaryInvoker {
	for _, intercept := range slices.Backward(interceptors) {
		next := invoke
		invoke = func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, opts ...grpc.CallOption) error {
			return intercept(ctx, method, req, reply, cc, next, opts...)
		}
	}
	return invoke
}

func chainStreamer(interceptors []grpc.StreamClientInterceptor, open grpc.Streamer) grpc.Streamer {
	for _, intercept := range slices.Backward(interceptors) {
		next := open
		open = func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			return intercept(ctx, desc, cc, method, next, opts...)
		}
	}
	return open
}

// joinUnary returns nil if there are no interceptors, as generated code expects.
func joinUnary(interceptors []grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	switch len(interceptors) {
	case 0:
		return nil
	case 1:
		return interceptors[0]
	}
	first, rest := interceptors[0], joinUnary(interceptors[1:])
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, h grpc.UnaryHandler) (any, error) {
		return first(ctx, req, info, func(ctx context.Context, req any) (any, error) { return rest(ctx, req, info, h) })
	}
}

func chainStreamHandler(interceptors []grpc.StreamServerInterceptor, info grpc.StreamServerInfo, h grpc.StreamHandler) grpc.StreamHandler {
	for _, intercept := range slices.Backward(interceptors) {
		next := h
		h = func(service any, stream grpc.ServerStream) error { return intercept(service, stream, new(info), next) }
	}
	return h
}
