// Package protobuf is the codec for protocol buffers.
package protobuf

import (
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"github.com/ringrpc/ringrpc/codec"
)

// Codec is the codec named "proto". Like gRPC's, it takes messages generated
// for either version of the Go protobuf API. Decoding resets the message first.
var Codec codec.Codec = protoCodec{}

type protoCodec struct{}

func (protoCodec) Name() string { return "proto" }

func (protoCodec) Append(buf []byte, v any) ([]byte, error) {
	m := message(v)
	if m == nil {
		return buf, fmt.Errorf("codec: proto: cannot encode %T: want a proto.Message", v)
	}
	out, err := proto.MarshalOptions{}.MarshalAppend(buf, m)
	if err != nil {
		return buf, fmt.Errorf("codec: proto: encode %T: %w", v, err)
	}
	return out, nil
}

func (protoCodec) Unmarshal(data []byte, v any) error {
	m := message(v)
	if m == nil || !m.ProtoReflect().IsValid() {
		return fmt.Errorf("codec: proto: cannot decode into %T: want a non-nil proto.Message", v)
	}
	if err := proto.Unmarshal(data, m); err != nil {
		return fmt.Errorf("codec: proto: decode %T: %w", v, err)
	}
	return nil
}

func message(v any) proto.Message {
	switch v := v.(type) {
	case proto.Message:
		return v
	case protoadapt.MessageV1:
		return protoadapt.MessageV2Of(v)
	}
	return nil
}
