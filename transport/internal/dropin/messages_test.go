package dropin

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/transport"
)

const smallRing = 16 << 10

// withMessages runs test on each network with small rings, and on connections
// that are not ours.
func withMessages(t *testing.T, test func(t *testing.T, from, to *transport.MessageConn)) {
	run := func(t *testing.T, a, b net.Conn) {
		test(t, transport.NewMessageConn(a), transport.NewMessageConn(b))
	}
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		a, b := pairWith(t, n, transport.Config{RingSize: smallRing})
		run(t, a, b)
	})
	if !testnet.InRig() {
		t.Run("tcp", func(t *testing.T) {
			a, b := tcpPair(t)
			run(t, a, b)
		})
	}
}

func sending(t *testing.T, m *transport.MessageConn, msgs ...[]byte) func() error {
	ctx := patient(t)
	return func() error {
		_, err := m.SendBatch(ctx, msgs)
		return err
	}
}

func receiving(ctx context.Context, m *transport.MessageConn) func() error {
	return func() error {
		_, err := m.Receive(ctx, nil)
		return err
	}
}

func expectMessage(t *testing.T, m *transport.MessageConn, want []byte) {
	t.Helper()
	got, err := m.Receive(patient(t), []byte("kept"))
	require.NoError(t, err)
	require.Equal(t, "kept", string(got[:4]))
	require.True(t, bytes.Equal(want, got[4:]), "got %d bytes, and want another %d", len(got)-4, len(want))
}

func TestLargestMessage(t *testing.T) {
	large := make([]byte, transport.MaxMessageSize+1)
	for at := 0; at+8 < len(large); at += 1021 {
		binary.BigEndian.PutUint64(large[at:], uint64(at))
	}
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		a, b := pair(t, n)
		from, to := transport.NewMessageConn(a), transport.NewMessageConn(b)
		checkError(t, sending(t, from, []byte("not sent"), large)(), "send", transport.ErrMessageTooLarge)
		done := start(sending(t, from, large[1:], nil))
		got, err := to.Receive(t.Context(), make([]byte, 0, transport.MaxMessageSize))
		require.NoError(t, err)
		require.True(t, bytes.Equal(large[1:], got))
		expectMessage(t, to, nil)
		require.NoError(t, await(t, done))
	})
}

func TestReceiveLimit(t *testing.T) {
	withMessages(t, func(t *testing.T, from, to *transport.MessageConn) {
		to.SetReceiveLimit(100)
		done := start(sending(t, from, make([]byte, 101), make([]byte, 300<<10), randomBytes(1, 100)))
		for range 2 {
			checkError(t, receiving(patient(t), to)(), "receive", transport.ErrMessageTooLarge)
		}
		expectMessage(t, to, randomBytes(1, 100))
		require.NoError(t, await(t, done))
	})
}

func TestBackPressureAndBatchCounts(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		a, b := pairWith(t, n, transport.Config{RingSize: smallRing})
		from, to := transport.NewMessageConn(a), transport.NewMessageConn(b)
		var msgs [][]byte
		for i := range 250 {
			msgs = append(msgs, randomBytes(byte(i), 97))
		}
		var sent int
		for sent == 0 { // a loaded machine may use up the time before the first byte
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			var err error
			sent, err = from.SendBatch(ctx, msgs)
			cancel()
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		require.LessOrEqual(t, sent, smallRing/97)

		done, into, largest := start(sending(t, from, msgs[sent:]...)), make([][]byte, 32), 0
		for len(msgs) > 0 {
			got, err := to.ReceiveBatch(patient(t), into)
			require.NoError(t, err)
			require.Equal(t, msgs[:got], into[:got])
			msgs, largest = msgs[got:], max(largest, got)
		}
		require.Equal(t, len(into), largest)
		require.NoError(t, await(t, done))
	})
}

// Both ends give up all the time, anywhere in a message. Exactly the messages
// whose Send succeeded arrive.
func TestImpatientEndsLoseNothing(t *testing.T) {
	withMessages(t, func(t *testing.T, from, to *transport.MessageConn) {
		hasty := func(r *rand.Rand) (context.Context, context.CancelFunc) {
			return context.WithTimeout(t.Context(), time.Duration(r.IntN(testnet.Scale(400, 20000)))*time.Microsecond)
		}
		content := randomBytes(7, 600<<10)
		var sent, received []int
		done := start(func() error {
			r := rand.New(rand.NewPCG(1, 0))
			for len(sent) < testnet.Scale(300, 30) {
				ctx, cancel := hasty(r)
				size := r.IntN(len(content) >> r.IntN(14))
				if err := from.Send(ctx, content[len(content)-size:]); err == nil {
					sent = append(sent, size)
				} else {
					assert.ErrorIs(t, err, context.DeadlineExceeded)
				}
				cancel()
			}
			return from.CloseWrite()
		})
		var buf []byte
		var err error
		for r := rand.New(rand.NewPCG(2, 0)); err != io.EOF; { //nolint:errorlint // it must not be wrapped
			ctx, cancel := hasty(r)
			buf, err = to.Receive(ctx, buf[:0])
			if cancel(); err == nil {
				require.True(t, bytes.HasSuffix(content, buf))
				received = append(received, len(buf))
			} else if err != io.EOF { //nolint:errorlint // as above
				require.ErrorIs(t, err, context.DeadlineExceeded)
				require.Empty(t, buf)
			}
		}
		require.NoError(t, await(t, done))
		require.Equal(t, sent, received)
	})
}

func TestManySendersAndReceivers(t *testing.T) {
	withMessages(t, func(t *testing.T, from, to *transport.MessageConn) {
		sizes, rounds, ctx := []int{1, 96, 5000, 70000}, testnet.Scale(100, 5), patient(t)
		var senders, receivers sync.WaitGroup
		counts := make([][4]int, 3)
		for i := range counts {
			receivers.Go(func() {
				msg, err := to.Receive(ctx, nil)
				for ; err == nil; msg, err = to.Receive(ctx, msg[:0]) {
					assert.True(t, bytes.Equal(bytes.Repeat(msg[:1], sizes[msg[0]]), msg))
					counts[i][msg[0]]++
				}
				assert.Equal(t, io.EOF, err)
			})
		}
		for id, size := range sizes {
			senders.Go(func() {
				for range rounds {
					assert.NoError(t, from.Send(ctx, bytes.Repeat([]byte{byte(id)}, size)))
				}
			})
		}
		senders.Wait()
		assert.NoError(t, from.Close())
		receivers.Wait()
		for id := range sizes {
			require.Equal(t, rounds, counts[0][id]+counts[1][id]+counts[2][id])
		}
	})
}

func TestMessageCallsEndOnCancelAndClose(t *testing.T) {
	withMessages(t, func(t *testing.T, m, _ *transport.MessageConn) {
		ctx, cancel := context.WithCancel(t.Context())
		first, queued := blocked(t, receiving(t.Context(), m)), blocked(t, receiving(ctx, m))
		cancel()
		checkError(t, await(t, queued), "receive", context.Canceled)
		checkError(t, m.Send(ctx, nil), "send", context.Canceled)

		second, send := blocked(t, receiving(t.Context(), m)), blocked(t, sending(t, m, make([]byte, transport.MaxMessageSize)))
		require.NoError(t, m.Close())
		checkError(t, await(t, first), "receive", net.ErrClosed)
		checkError(t, await(t, second), "receive", net.ErrClosed)
		checkError(t, await(t, send), "send", net.ErrClosed)
	})
}

func TestAStreamThatEndsInsideAMessage(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		for linger, want := range map[int]error{-1: io.ErrUnexpectedEOF, 0: syscall.ECONNRESET} {
			a, b := pairWith(t, n, transport.Config{RingSize: smallRing})
			from, to := transport.NewMessageConn(a), transport.NewMessageConn(b)
			done := start(sending(t, from, []byte("whole"), make([]byte, 10*smallRing)))
			expectMessage(t, to, []byte("whole"))
			require.NoError(t, a.SetWriteDeadline(past))
			checkError(t, await(t, done), "send", os.ErrDeadlineExceeded)
			require.NoError(t, a.SetLinger(linger))
			require.NoError(t, from.Close())
			checkError(t, receiving(patient(t), to)(), "receive", want)
		}
	})
}

func TestAPeerThatDoesNotSendMessages(t *testing.T) {
	a, b := pair(t, testnet.All()[0])
	send(t, a, "GET / HTTP/1.1\r\n")
	require.ErrorContains(t, receiving(patient(t), transport.NewMessageConn(b))(), "use a MessageConn at both ends")
}
