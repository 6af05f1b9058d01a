package outbox

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/link"
	"github.com/ringrpc/ringrpc/internal/rpcwire"
)

// A valve is a link that takes nothing until open is closed.
type valve struct {
	link.Link
	open chan struct{}
	err  error

	mu    sync.Mutex
	posts []string
}

func (*valve) MaxWrite() int    { return 1 << 10 }
func (*valve) CheapWatch() bool { return true }

func (v *valve) TryWrite(head, body []byte) (bool, error) {
	select {
	case <-v.open:
	default:
		return false, v.err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.posts = append(v.posts, string(head)+string(body))
	return true, nil
}

func (v *valve) WaitWritable(cancel <-chan struct{}, _ int) error {
	select {
	case <-v.open:
	case <-cancel:
	}
	return nil
}

func newOutbox() (*Outbox, *valve, chan error) {
	v, failed := &valve{open: make(chan struct{})}, make(chan error, 1)
	return New(v, func(err error) { failed <- err }), v, failed
}

func TestHeldFramesShareAPost(t *testing.T) {
	o, v, _ := newOutbox()
	close(v.open)
	push := func(s string, hold bool) { require.NoError(t, o.Push([]byte(s), nil, hold)) }
	push("a", false)
	push("b", true)
	push("c", true)
	o.Flush()
	o.Hold()
	o.Hold()
	push("d", false)
	require.False(t, o.Release())
	push("e", false)
	require.True(t, o.Release())
	require.Equal(t, []string{"a", "bc", "de"}, v.posts)
}

func TestSendersWaitForAFullLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, v, _ := newOutbox()
		var want strings.Builder
		send := func(ctx context.Context, b byte) error {
			m := Message{Head: rpcwire.Start(nil), Body: []byte{b}}
			err := o.Send(ctx, &m)
			if err == nil {
				want.WriteString(string(m.Head) + string(m.Body))
			}
			return err
		}
		ctx, cancel := context.WithTimeout(t.Context(), 1)
		defer cancel()
		for i := 0; send(ctx, byte(i)) == nil; i++ {
			require.Less(t, o.Backlog(), int64(2*softLimit))
		}
		close(v.open)
		require.NoError(t, send(t.Context(), 0))
		synctest.Wait()
		require.Equal(t, want.String(), strings.Join(v.posts, ""))
		require.EqualValues(t, want.Len(), o.Sent())
	})
}

func TestPeerThatNeverReadsIsGivenUp(t *testing.T) {
	o, _, failed := newOutbox()
	for frame := make([]byte, rpcwire.MaxFields); o.Push(frame, nil, false) == nil; {
		require.LessOrEqual(t, o.Backlog(), int64(hardLimit+len(frame)))
	}
	require.Equal(t, errUnread, <-failed)
	require.Zero(t, o.Backlog())
}

func TestOnlyErrClosedMeansUnsent(t *testing.T) {
	o, v, failed := newOutbox()
	v.err = errors.New("broken")
	require.Equal(t, v.err, o.Push([]byte("a"), nil, false))
	require.Equal(t, ErrClosed, o.Push([]byte("b"), nil, false))
	require.Equal(t, v.err, <-failed)
}
