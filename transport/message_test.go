package transport_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/transport"
)

func TestMessagesKeepTheirBoundaries(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		client, server := pair(t, n)
		from, to, ctx := transport.NewMessageConn(client), transport.NewMessageConn(server), patient(t)
		var msgs [][]byte
		for i, size := range []int{0, 1, 0, 96, 16 << 10, 16<<10 + 1, 256<<10 - 4, 256 << 10, 5, 3 << 20, 0} {
			msgs = append(msgs, randomBytes(byte(i), size))
		}
		go func() {
			for _, msg := range msgs {
				assert.NoError(t, from.Send(ctx, msg))
			}
			_, err := from.SendBatch(ctx, msgs)
			assert.NoError(t, err)
			assert.NoError(t, from.CloseWrite())
		}()
		var buf []byte
		var err error
		for i := range 2 * len(msgs) {
			buf, err = to.Receive(ctx, buf[:0])
			require.NoError(t, err)
			require.True(t, bytes.Equal(msgs[i%len(msgs)], buf), "message %d", i)
		}
		_, err = to.Receive(ctx, nil)
		require.Equal(t, io.EOF, err)
	})
}
