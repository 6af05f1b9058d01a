//go:build !race && !rig

package dropin

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/transport"
)

// allocations returns how many f makes on average, rounded down.
func allocations(t *testing.T, f func() (int, error)) float64 {
	var err error
	count := testing.AllocsPerRun(2000, func() {
		if err == nil {
			_, err = f()
		}
	})
	require.NoError(t, err)
	return count
}

func TestStreamsDoNotAllocate(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		a, b := pair(t, n)
		small := make([]byte, 96)
		assert.Zero(t, allocations(t, func() (int, error) {
			if _, err := a.Write(small); err != nil {
				return 0, err
			}
			return io.ReadFull(b, small)
		}))
		assert.Zero(t, allocations(t, func() (int, error) {
			var seen int
			if _, err := a.WriteInPlace(func(p []byte) (int, error) { return copy(p, small), nil }); err != nil {
				return 0, err
			}
			return b.ReadInPlace(func(p []byte) (int, error) { seen += len(p); return len(p), nil })
		}))
		source := bytes.NewReader(nil)
		assert.Zero(t, allocations(t, func() (int, error) {
			source.Reset(small)
			if _, err := a.ReadFrom(source); err != nil {
				return 0, err
			}
			return b.Read(small)
		}))
	})
}

func TestSmallMessagesDoNotAllocate(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		a, b := pair(t, n)
		from, to, ctx := transport.NewMessageConn(a), transport.NewMessageConn(b), patient(t)
		msg, buf := make([]byte, 96), []byte(nil)
		assert.Zero(t, allocations(t, func() (_ int, err error) {
			if err = from.Send(ctx, msg); err == nil {
				buf, err = to.Receive(ctx, buf[:0])
			}
			return 0, err
		}))
		batch, into := [][]byte{msg, msg, nil, msg}, make([][]byte, 4)
		assert.Zero(t, allocations(t, func() (int, error) {
			left, err := from.SendBatch(ctx, batch)
			for got := 0; left > 0 && err == nil; left -= got {
				got, err = to.ReceiveBatch(ctx, into)
			}
			return 0, err
		}))
	})
}
