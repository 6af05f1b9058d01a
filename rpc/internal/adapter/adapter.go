// Package adapter gives the sub-packages of rpc what they need and users do not.
// Package rpc sets the variables. Its types appear as any, since it imports this
// package.
package adapter

import "context"

var (
	// DescribeClient returns the addresses that a *rpc.Client was given, joined
	// by commas, and whether it uses TLS.
	DescribeClient func(client any) (addresses string, tls bool)

	// ConnEnded returns a channel that is closed when the connection of ctx, a
	// handler's context, ends. It is the same for all calls on the connection.
	ConnEnded func(ctx context.Context) <-chan struct{}

	// HandleStream is rpc.HandleStream for the method that info, a
	// rpc.MethodInfo, describes.
	HandleStream func(server, info, handler any)

	// HasMethod reports whether the server of ctx, a handler's context, has a
	// handler of its own for the call's method, as opposed to a fallback.
	HasMethod func(ctx context.Context) bool
)
