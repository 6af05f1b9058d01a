// Package ibv is the provider for RDMA devices.
package ibv

import (
	"context"
	"errors"

	"github.com/ringrpc/ringrpc/transport/internal/sealed"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

var errBuild = &verbs.Error{Op: "load the RDMA libraries", Cause: "this program was built without them", Err: errors.ErrUnsupported}

type provider struct{ sealed.Impl }

// New returns the provider.
func New() verbs.Provider { return provider{} }

// Devices lists the RDMA devices.
func Devices() ([]DeviceInfo, error) { return nil, errBuild }

func (provider) Resolve(context.Context, string, verbs.Options) (verbs.Endpoint, error) {
	return nil, errBuild
}

func (provider) Listen(context.Context, string, verbs.Options) (verbs.Listener, error) {
	return nil, errBuild
}
