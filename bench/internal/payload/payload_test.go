package payload

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func stamped(size int, s Stamp) []byte {
	msg := New(size)
	s.Put(msg)
	return msg
}

func TestSink(t *testing.T) {
	first := First(3)
	corrupt := stamped(64, first+1)
	corrupt[30]++
	torn := stamped(64, first+1)
	torn[63]++
	for name, second := range map[string][]byte{
		"repeated": stamped(64, first), "lost": stamped(64, first+2), "another's": stamped(64, First(4)+1),
		"short": stamped(63, first+1), "empty": nil, "corrupt": corrupt, "torn": torn,
	} {
		sink := NewSink(New(64))
		ack, err := sink.Take(stamped(64, first))
		require.NoError(t, err)
		require.False(t, ack)
		_, err = sink.Take(second)
		require.ErrorIs(t, err, ErrWrong, name)
	}

	_, err := NewSink(New(64)).Take(stamped(64, first+1))
	require.ErrorIs(t, err, ErrWrong, "the first was lost")
	ack, err := NewSink(New(64)).Take(stamped(64, first.WithAck()))
	require.NoError(t, err)
	require.True(t, ack)
}

func TestLongMessagesAreSampled(t *testing.T) {
	want, msg := New(1<<16), New(1<<16)
	msg[1000]++
	var caught []Stamp
	for i := range Stamp(130) {
		if (First(0)+i).CheckBody(msg, want) != nil {
			caught = append(caught, i)
		}
	}
	require.Equal(t, []Stamp{0, 64, 128}, caught)
}
