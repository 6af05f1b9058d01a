//go:build !linux

package shm

import (
	"context"
	"errors"

	"github.com/ringrpc/ringrpc/transport/verbs"
)

func (provider) Resolve(context.Context, string, verbs.Options) (verbs.Endpoint, error) {
	return nil, unsupported("resolve")
}

func (provider) Listen(context.Context, string, verbs.Options) (verbs.Listener, error) {
	return nil, unsupported("listen")
}

func unsupported(op string) error {
	return &verbs.Error{Op: op, Cause: "shared memory needs Linux", Remedy: `use the network "auto" or "iwarp"`, Err: errors.ErrUnsupported}
}
