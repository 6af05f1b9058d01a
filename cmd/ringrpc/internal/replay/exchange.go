package replay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/ringrpc/ringrpc/cmd/ringrpc/internal/payload"
	"github.com/ringrpc/ringrpc/cmd/ringrpc/internal/trace"
	"github.com/ringrpc/ringrpc/rpc"
)

// shown is how much of a message a Difference has.
const shown = 200

// unary makes a call. A one-way call waits for its reply too, to keep its place
// in the order.
func (r *run) unary(ctx context.Context, client *rpc.Client, c *call) *Difference {
	reply, err := client.CallBytes(ctx, c.Method, c.requests[0].body, nil, rpc.WithCodec(payload.Codec(c.Codec)))
	if c.status == nil || c.OneWay {
		return undelivered(err)
	}
	if d := c.compareStatus(err); d != nil || err != nil || len(c.replies) == 0 {
		return d
	}
	return c.compareMessage("reply", c.replies[0], reply)
}

func (r *run) stream(ctx context.Context, client *rpc.Client, c *call) *Difference {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := client.NewStream(ctx, c.Method, rpc.WithCodec(payload.Codec(c.Codec)))
	if err != nil {
		return c.compareStatus(err)
	}
	sent := make(chan error, 1)
	go func() {
		err := r.sendMessages(ctx, s, c)
		if sent <- err; err != nil {
			cancel()
		}
	}()
	d, ended := c.receive(s)
	if ended {
		cancel()
	}
	if err := <-sent; err != nil {
		return c.compareStatus(err)
	}
	return d
}

// sendMessages fails only on a message that the client refuses to send.
func (r *run) sendMessages(ctx context.Context, s rpc.ClientStream, c *call) error {
	start := time.Now()
	for _, m := range c.requests {
		if r.pause(ctx, start, m.at.Sub(c.Start)) != nil {
			return nil
		}
		if err := s.Send(rpc.RawMessage(m.body)); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	if !c.closed.IsZero() && r.pause(ctx, start, c.closed.Sub(c.Start)) == nil {
		return s.CloseSend()
	}
	return nil
}

// receive reads as far as the recording goes, past a difference too, so that the
// server does all the work that it did then.
func (c *call) receive(s rpc.ClientStream) (first *Difference, ended bool) {
	note := func(d *Difference) {
		if first == nil {
			first = d
		}
	}
	var got rpc.RawMessage
	for i := 0; i < len(c.replies) || c.status != nil; i++ {
		err := s.Recv(&got)
		what := fmt.Sprintf("message %d", i+1)
		switch {
		case err == nil && i < len(c.replies):
			note(c.compareMessage(what, c.replies[i], got))
			continue
		case err == nil:
			note(&Difference{What: what, Recorded: "the end: " + c.status.String(), Got: payload.Show(c.Codec, got, shown)})
		case i < len(c.replies):
			note(&Difference{What: what, Recorded: payload.Show(c.Codec, c.replies[i], shown), Got: "the end: " + statusOf(err).String()})
		default:
			note(c.compareStatus(err))
		}
		return first, true
	}
	return first, false
}

func statusOf(err error) *trace.Status {
	if e, ok := errors.AsType[*rpc.Error](err); ok {
		return &trace.Status{Code: e.Code, Text: e.Message, Details: e.Details}
	} else if err == nil || errors.Is(err, io.EOF) {
		return &trace.Status{}
	}
	return &trace.Status{Code: rpc.CodeOf(err), Text: err.Error()}
}

// undelivered judges a call that has no recorded outcome: it differs only if it
// cannot have been served.
func undelivered(err error) *Difference {
	e, ok := errors.AsType[*rpc.Error](err)
	if !ok || e.Code == rpc.DeadlineExceeded || e.Remote && e.Code != rpc.Unimplemented {
		return nil
	}
	return &Difference{What: "status", Recorded: "none", Got: statusOf(err).String()}
}

func (c *call) compareStatus(err error) *Difference {
	if c.status == nil {
		return undelivered(err)
	}
	want, got := c.status, statusOf(err)
	switch {
	case want.Code != got.Code || want.Text != got.Text:
		return &Difference{What: "status", Recorded: want.String(), Got: got.String()}
	case !slices.EqualFunc(want.Details, got.Details, func(a, b rpc.Detail) bool { return a.Type == b.Type && bytes.Equal(a.Value, b.Value) }):
		return &Difference{What: "details", Recorded: fmt.Sprintf("%.100q", want.Details), Got: fmt.Sprintf("%.100q", got.Details)}
	}
	return nil
}

func (c *call) compareMessage(what string, want, got []byte) *Difference {
	same, recorded, now := payload.Compare(c.Codec, want, got, shown)
	if same {
		return nil
	}
	return &Difference{What: what, Recorded: recorded, Got: now}
}

// place says which call d belongs to.
func (c *call) place(d Difference) Difference {
	d.Conn, d.Call, d.Method = c.conn, c.ID, c.Method
	if len(c.requests) > 0 {
		d.Request = payload.Show(c.Codec, c.requests[0].body, shown)
	}
	return d
}
