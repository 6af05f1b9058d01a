//go:build linux && !rig

package transport_test

import (
	"testing"

	"github.com/ringrpc/ringrpc/internal/testnet"
)

// BenchmarkRoundTripOnOneThread is the work that a round trip takes, without the
// time that its bytes spend between processors.
func BenchmarkRoundTripOnOneThread(b *testing.B) {
	from, to := pair(b, testnet.SHM)
	message := make([]byte, 64)
	for b.Loop() {
		for range 2 {
			if _, err := from.Write(message); err != nil {
				b.Fatal(err)
			}
			if _, err := to.Read(message); err != nil {
				b.Fatal(err)
			}
			from, to = to, from
		}
	}
}
