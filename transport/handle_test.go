package transport_test

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/codec"
	"github.com/ringrpc/ringrpc/transport"
)

const (
	handleHead   = "01 03 0002 1122334455667788"
	handleVector = handleHead + "0000000000001000 0000000100000000 aabbccdd  0000000000000008 0000000000000005 00000007"
)

func handleBytes(t testing.TB, text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	require.NoError(t, err)
	return b
}

func TestHandleEncoding(t *testing.T) {
	var h transport.Handle
	require.NoError(t, h.UnmarshalBinary(handleBytes(t, handleVector)))
	require.Equal(t, "handle to 4294967301 bytes with RemoteRead|RemoteWrite", h.String())
	again, err := h.MarshalBinary()
	require.NoError(t, err)
	require.Equal(t, handleBytes(t, handleVector), again)

	type message struct{ Set, Zero transport.Handle }
	encoded, err := codec.MessagePack.Append(nil, &message{Set: h})
	require.NoError(t, err)
	var decoded message
	require.NoError(t, codec.MessagePack.Unmarshal(encoded, &decoded))
	require.Equal(t, message{Set: h}, decoded)

	const half = "0000000000000000 4000000000000000 00000001"
	for text, cause := range map[string]string{
		"":                            "the least is 12",
		"02 03 0000 1122334455667788": "its version is 2",
		"01 03 0401 1122334455667788": "1025 pieces, and the limit is 1024",
		handleHead + half:             "its 2 pieces make 52",
		handleVector + "00":           "its 2 pieces make 52",
		handleHead + half + half:      "overflows",
		handleHead + half + "ffffffffffffffff 0000000000000002 00000001": "overflows",
	} {
		require.ErrorContains(t, h.UnmarshalBinary(handleBytes(t, text)), cause)
		require.Equal(t, decoded.Set, h)
	}
}

func FuzzHandle(f *testing.F) {
	f.Add(handleBytes(f, handleVector))
	f.Fuzz(func(t *testing.T, b []byte) {
		var h transport.Handle
		if h.UnmarshalBinary(b) != nil {
			return
		}
		require.GreaterOrEqual(t, h.Len(), int64(0))
		again, err := h.MarshalBinary()
		require.NoError(t, err)
		want := bytes.Clone(b)
		want[1] &= 7 // unknown rights are dropped
		require.Equal(t, want, again)
	})
}
