package replay

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringrpc/ringrpc/rpc"
)

// Config says how to send a script.
type Config struct {
	// Dial is called once for each recorded connection.
	Dial func(context.Context) (*rpc.Client, error)
	// FlatOut leaves out the recorded pauses.
	FlatOut bool
	// Timeout, unless it is 0, is how much longer than in the recording a call may take.
	Timeout time.Duration
	// Metadata replaces the recorded values of its keys.
	Metadata rpc.Metadata
	// Differs hears of each call whose outcome differs, one at a time.
	Differs func(Difference)
}

// A Difference is the first way in which a call's outcome is not the recorded one.
type Difference struct {
	Conn     int    `json:"conn"`
	Call     string `json:"call"`
	Method   string `json:"method"`
	Request  string `json:"request"` // the first, shortened
	What     string `json:"what"`
	Recorded string `json:"recorded"`
	Got      string `json:"got"`
}

// Totals count the calls that were sent.
type Totals struct {
	Same      int `json:"same"`
	Different int `json:"different"`
	// Unchecked calls have no recorded outcome to compare with.
	Unchecked int `json:"unchecked"`
}

type run struct {
	Config
	start, origin time.Time // of the replay and of the recording

	mu     sync.Mutex
	totals Totals
}

// A session stands for a recorded connection.
type session struct {
	client *rpc.Client
	left   atomic.Int64 // calls
}

// Run sends the calls. None begins before the end of those that had ended when it
// began in the recording, so calls that depend on each other keep their order at
// any pace. The error is that of a dial or of ctx.
func (s *Script) Run(ctx context.Context, cfg Config) (Totals, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &run{Config: cfg, origin: s.calls[0].Start}
	sessions, done := map[int]*session{}, map[*call]chan struct{}{}
	for _, c := range s.calls {
		if sessions[c.conn] == nil {
			sessions[c.conn] = new(session)
		}
		sessions[c.conn].left.Add(1)
		done[c] = make(chan struct{})
	}
	byEnd := slices.DeleteFunc(slices.Clone(s.calls), func(c *call) bool { return c.ended == 0 })
	slices.SortFunc(byEnd, func(a, b *call) int { return cmp.Compare(a.ended, b.ended) })

	var running sync.WaitGroup
	var err error
	for _, c := range s.calls {
		for ; len(byEnd) > 0 && byEnd[0].ended < c.began; byEnd = byEnd[1:] {
			<-done[byEnd[0]]
		}
		session := sessions[c.conn]
		if err = r.prepare(ctx, c, session); err != nil {
			cancel()
			break
		}
		running.Go(func() {
			defer close(done[c])
			r.send(ctx, session.client, c)
			if session.left.Add(-1) == 0 {
				_ = session.client.Close()
			}
		})
	}
	running.Wait()
	for _, session := range sessions {
		if session.client != nil {
			_ = session.client.Close()
		}
	}
	return r.totals, cmp.Or(err, ctx.Err())
}

// prepare waits for the call's time, and connects if it is its session's first.
func (r *run) prepare(ctx context.Context, c *call, s *session) (err error) {
	first := r.start.IsZero()
	if !first {
		err = r.pause(ctx, r.start, c.Start.Sub(r.origin))
	}
	if err == nil && s.client == nil {
		s.client, err = r.Dial(ctx)
	}
	if first {
		r.start = time.Now()
	}
	return err
}

func (r *run) pause(ctx context.Context, since time.Time, length time.Duration) error {
	if wait := time.Until(since.Add(length)); wait > 0 && !r.FlatOut {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (r *run) send(ctx context.Context, client *rpc.Client, c *call) {
	md := rpc.Metadata{}
	maps.Copy(md, c.metadata)
	maps.Copy(md, r.Metadata)
	callCtx := rpc.ReplaceMetadata(ctx, md)
	if limit := r.limit(c); limit > 0 {
		var cancel context.CancelFunc
		callCtx, cancel = context.WithTimeout(callCtx, limit)
		defer cancel()
	}
	exchange := r.unary
	if c.Stream {
		exchange = r.stream
	}
	d := exchange(callCtx, client, c)

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case ctx.Err() != nil:
	case d != nil:
		r.totals.Different++
		r.Differs(c.place(*d))
	case c.OneWay || c.status == nil && len(c.replies) == 0:
		r.totals.Unchecked++
	default:
		r.totals.Same++
	}
}

// leastPatience gives a call that was abandoned the time to reach its handler.
const leastPatience = 250 * time.Millisecond

func (r *run) limit(c *call) time.Duration {
	took := max(c.last.Sub(c.Start), 0)
	switch {
	case c.gaveUp && !c.Stream:
		return max(took, leastPatience)
	case r.Timeout == 0:
		return 0
	}
	return took + r.Timeout
}
