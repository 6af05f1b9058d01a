package main

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
)

func TestPipeline(t *testing.T) {
	program := testnet.Program(t, "examples/pipeline")
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		for _, count := range []int64{0, int64(testnet.Scale(200_000, 3000))} {
			out, err := exec.CommandContext(t.Context(), program, "-network", n.Network, "-address", n.Address(), "-count", fmt.Sprint(count)).CombinedOutput()
			require.NoError(t, err, "%s", out)
			require.Contains(t, string(out), "over "+n.Network)
			require.Contains(t, string(out), fmt.Sprintf("\n%d squares add up to %d ", count, count*(count+1)*(2*count+1)/6))
		}
	})
}
