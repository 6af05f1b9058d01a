package protobuf_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ringrpc/ringrpc/codec/protobuf"
)

// legacy is a message as the first Go protobuf API generated them.
type legacy struct {
	Value []byte `protobuf:"bytes,1,opt,name=value,proto3"`
}

func (m *legacy) Reset()         { *m = legacy{} }
func (m *legacy) String() string { return string(m.Value) }
func (*legacy) ProtoMessage()    {}

func TestRoundTrip(t *testing.T) {
	data, err := protobuf.Codec.Append([]byte("head"), wrapperspb.Bytes([]byte("hi")))
	require.NoError(t, err)
	require.Equal(t, "head\x0a\x02hi", string(data))

	var current wrapperspb.BytesValue
	var old legacy
	require.NoError(t, protobuf.Codec.Unmarshal(data[4:], &current))
	require.NoError(t, protobuf.Codec.Unmarshal(data[4:], &old))
	clear(data)
	require.Equal(t, "hi", string(current.Value))
	require.Equal(t, "hi", string(old.Value))
}

func TestErrors(t *testing.T) {
	for _, v := range []any{"text", nil, wrapperspb.String("\xff")} {
		buf, err := protobuf.Codec.Append([]byte("head"), v)
		require.Error(t, err)
		require.Equal(t, "head", string(buf))
	}
	for _, v := range []any{new(string), nil, (*wrapperspb.BytesValue)(nil), (*legacy)(nil)} {
		require.ErrorContains(t, protobuf.Codec.Unmarshal(nil, v), "non-nil proto.Message")
	}
	require.Error(t, protobuf.Codec.Unmarshal([]byte("\x0a\x7f"), new(wrapperspb.BytesValue)))
}
