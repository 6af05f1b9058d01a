package ibv_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/transport/internal/verbstest"
	"github.com/ringrpc/ringrpc/transport/verbs/ibv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// eachDevice runs test on rxe and siw.
func eachDevice(t *testing.T, test func(t *testing.T, n testnet.Network)) {
	testnet.NeedRig(t)
	testnet.Each(t, test)
}

func TestConformance(t *testing.T) {
	eachDevice(t, func(t *testing.T, n testnet.Network) { verbstest.Run(t, ibv.New(), n.Address()) })
}
