package rpc

import (
	"context"

	"github.com/ringrpc/ringrpc/internal/rpcwire"
)

// The places where bulk arguments meet calls. They do nothing yet.

type (
	bulkConfig  struct{}
	bulkCall    struct{}
	bulkAttempt struct{ offers []byte }
	bulkLink    struct{}
	handlerBulk struct{}
)

var errBulkNotUnary = &Error{Code: InvalidArgument, Message: "bulk arguments need a unary call that waits for its reply"}

func (*bulkLink) init(*session, *config)                 {}
func (*bulkLink) settings() []byte                       { return nil }
func (*bulkLink) greet([]byte)                           {}
func (*bulkLink) close()                                 {}
func (*bulkCall) home() *clientConn                      { return nil }
func (*handlerBulk) finish()                             {}
func (*clientConn) bulkFrame(*rpcwire.Frame) error       { return nil }
func (*clientConn) bulkReleasedLocked(*clientCall)       {}
func (*serverConn) bulkFrame(*rpcwire.Frame) error       { return nil }
func (*serverConn) borrowFor(*callContext, []byte) error { return nil }

func (*clientConn) roundTripBulk(context.Context, *request, []byte) ([]byte, fate, *Error) {
	return nil, settled, errBulkNotUnary
}
