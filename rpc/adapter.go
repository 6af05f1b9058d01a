package rpc

import (
	"context"

	"github.com/ringrpc/ringrpc/rpc/internal/adapter"
)

func init() {
	adapter.DescribeClient = func(client any) (string, bool) {
		c := client.(*Client)
		return c.balancer.name, c.cfg.tls != nil
	}
	adapter.ConnEnded = func(ctx context.Context) <-chan struct{} { return callOf(ctx).route.conn.ended }
	adapter.HandleStream = func(server, info, handler any) {
		server.(*Server).addStream(info.(MethodInfo), handler.(StreamHandler))
	}
	adapter.HasMethod = func(ctx context.Context) bool {
		c := callOf(ctx)
		return c != nil && c.route.handler.Load() != nil
	}
}
