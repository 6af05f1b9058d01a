package rpc

import (
	"context"
	"slices"
)

// A Method describes a unary method. Declare it once, where client and server
// can both import it, and a mismatch between them fails to compile.
type Method[Req, Resp any] struct {
	Name string
	// Idempotent gives every call [WithIdempotent].
	Idempotent bool
}

// Handle registers h for the method, as the function [Handle] does.
func (m Method[Req, Resp]) Handle(s *Server, h func(context.Context, *Req) (*Resp, error)) {
	Handle(s, m.Name, h)
}

// Call calls the method, as [Client.Call] does.
func (m Method[Req, Resp]) Call(ctx context.Context, c *Client, req *Req, opts ...CallOption) (*Resp, error) {
	if m.Idempotent {
		opts = plus(opts, WithIdempotent())
	}
	resp := new(Resp)
	if err := c.Call(ctx, m.Name, req, resp, opts...); err != nil {
		return nil, err
	}
	return resp, nil
}

// Go starts a call and returns at once. req belongs to the call until it is done.
func (m Method[Req, Resp]) Go(ctx context.Context, c *Client, req *Req, opts ...CallOption) *Future[*Resp] {
	opts = slices.Clone(opts)
	return start(func() (*Resp, error) { return m.Call(ctx, c, req, opts...) })
}

// Notify makes a one-way call, as [Client.Notify] does.
func (m Method[Req, Resp]) Notify(ctx context.Context, c *Client, req *Req, opts ...CallOption) error {
	return c.Notify(ctx, m.Name, req, opts...)
}
