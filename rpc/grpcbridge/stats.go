package grpcbridge

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/ringrpc/ringrpc/codec"
)

type statsHandlers []stats.Handler

// An observer tells the stats handlers about one call.
type observer struct {
	handlers statsHandlers
	ctx      context.Context // as they tagged it
	client   bool
	began    time.Time
}

func (hs statsHandlers) tag(ctx context.Context, client bool, info *stats.RPCTagInfo) *observer {
	for _, h := range hs {
		ctx = h.TagRPC(ctx, info)
	}
	return &observer{handlers: hs, ctx: ctx, client: client, began: time.Now()}
}

func (o *observer) handle(event stats.RPCStats) {
	for _, h := range o.handlers {
		h.HandleRPC(o.ctx, event)
	}
}

func (o *observer) begin(desc *grpc.StreamDesc, failFast bool) {
	o.handle(&stats.Begin{Client: o.client, BeginTime: o.began, FailFast: failFast, IsClientStream: desc.ClientStreams, IsServerStream: desc.ServerStreams})
}

func (o *observer) sent(message any, p passage) {
	o.handle(&stats.OutPayload{Client: o.client, Payload: message, Length: p.size, CompressedLength: p.size, WireLength: p.size, SentTime: p.time})
}

func (o *observer) received(message any, p passage) {
	o.handle(&stats.InPayload{Client: o.client, Payload: message, Length: p.size, CompressedLength: p.size, WireLength: p.size, RecvTime: p.time})
}

func (o *observer) end(err error) {
	o.handle(&stats.End{Client: o.client, BeginTime: o.began, EndTime: time.Now(), Error: err})
}

// A passage is the size of a message, and when it went through the codec.
type passage struct {
	size int
	time time.Time
}

func passing(size int) passage { return passage{size, time.Now()} }

// A meter is the codec of one call, and remembers the latest message each way.
type meter struct {
	codec.Codec
	encoded, decoded passage
}

func (m *meter) Append(buf []byte, v any) ([]byte, error) {
	out, err := m.Codec.Append(buf, v)
	m.encoded = passing(len(out) - len(buf))
	return out, err
}

func (m *meter) Unmarshal(data []byte, v any) error {
	m.decoded = passing(len(data))
	return m.Codec.Unmarshal(data, v)
}
