package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ringrpc/ringrpc/buffers"
	"github.com/ringrpc/ringrpc/transport/internal/ring"
	"github.com/ringrpc/ringrpc/transport/internal/stream"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

const (
	// A job is posted in rounds, so that it shares the send queue with the byte
	// stream and little is in flight when it is cancelled.
	roundRequests = 1024
	// cancelGrace is how long the device gets to finish a cancelled round.
	cancelGrace = 250 * time.Millisecond
)

var errAbandoned = &verbs.Error{
	Cause:  fmt.Sprintf("a cancelled operation on remote memory was still under way after %v, and only the end of the connection could stop it", cancelGrace),
	Remedy: "give such operations more time",
}

// A job is one run of a batch or an atomic.
type job struct {
	e     *end
	queue verbs.QueueConfig

	locals  []verbs.SGE // the batch's spans; a staged one has no key
	held    []*registration
	wrapped []block
	staging *scratch

	// The round that is being put together.
	round       ring.Transfer
	sges        []verbs.SGE
	bytes       int
	maxBytes    int
	reads       bool
	staged      int // bytes of staging in use
	copies      []stagedRead
	unconfirmed bool // a Write has been added since the last Read
}

type stagedRead struct{ to, from []byte }

var jobs = sync.Pool{New: func() any { return new(job) }}

func newJob(e *end) *job {
	j := jobs.Get().(*job)
	j.e, j.queue, j.maxBytes = e, e.queues.Config(), e.protection.pace.roundBytes()
	return j
}

func (j *job) release() {
	for _, g := range j.held {
		g.users.Done()
	}
	for _, b := range j.wrapped {
		if b.region != nil {
			_ = b.region.Close() // no peer had a right to it
		}
		b.free()
	}
	if j.staging != nil {
		j.e.protection.staging.put(j.staging)
	}
	j.resetRound()
	j.e, j.staging, j.unconfirmed = nil, nil, false
	j.locals, j.held, j.wrapped = emptied(j.locals), emptied(j.held), emptied(j.wrapped)
	jobs.Put(j)
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

func (j *job) resetRound() {
	j.round = ring.Transfer{Requests: emptied(j.round.Requests)}
	j.sges, j.copies = emptied(j.sges), emptied(j.copies)
	j.bytes, j.staged, j.reads = 0, 0, false
}

func (j *job) run(ctx context.Context, b *Batch) error {
	spans := b.spans
	for i := range b.steps {
		s := &b.steps[i]
		if err := j.prepare(ctx, s, spans[:s.spans]); err != nil {
			if len(b.steps) > 1 {
				return fmt.Errorf("step %d of %d: %w", i+1, len(b.steps), err)
			}
			return err
		}
		spans = spans[s.spans:]
	}
	next := 0
	for i := range b.steps {
		s := &b.steps[i]
		at := cursor{s.handle.pieces, s.offset}
		for end := next + s.spans; next < end; next++ {
			if err := j.move(ctx, s.op, &at, j.locals[next], j.stages(b.spans[next])); err != nil {
				return err
			}
		}
	}
	return j.finish(ctx, b)
}

func (j *job) stages(s Span) bool { return s.region == nil && j.e.can.PinsMemory }

// prepare checks a step and adds its spans to locals.
func (j *job) prepare(ctx context.Context, s *step, spans []Span) error {
	if len(spans) > j.queue.SGEs {
		return refusal("spread them over several steps of a Batch", "the %v has %d spans (SGEs), and the queue allows %d", s.op, len(spans), j.queue.SGEs)
	}
	right, n := RemoteWrite, int64(0)
	if s.op == verbs.OpRead {
		right = RemoteRead
		if err := checkReadDepth(j.queue, s.op); err != nil {
			return err
		}
	}
	for _, span := range spans {
		p, err := j.e.bytesOf(span)
		if err != nil {
			return err
		}
		local := verbs.SGE{Buf: p}
		if len(p) > 0 {
			if local.Key, err = j.keyOf(ctx, span, s.op); err != nil {
				return err
			}
		}
		j.locals = append(j.locals, local)
		n += int64(len(p))
	}
	return s.handle.check(j.e, right, s.offset, n)
}

// keyOf readies a span for the device until the job is released.
func (j *job) keyOf(ctx context.Context, s Span, op verbs.Op) (key uint32, err error) {
	switch {
	case s.region != nil:
		g, err := j.e.acquire(s.region)
		if err != nil {
			return 0, err
		}
		if j.held = append(j.held, g); g.readOnly && op == verbs.OpRead {
			return 0, refusal("", "a Read needs a region that can be written, and this memory is read-only")
		}
		return g.region.LocalKey(), nil
	case j.stages(s):
		if j.staging == nil {
			j.staging, err = j.e.protection.staging.get(ctx)
		}
		return 0, j.e.orEnded(err)
	}
	// A provider that pins nothing only needs to be told where the memory is.
	var b block
	if b.mem, err = buffers.Wrap(s.plain); err != nil {
		return 0, err
	}
	b.region, err = j.e.protection.Register(b.mem, verbs.LocalWrite)
	if j.wrapped = append(j.wrapped, b); err != nil {
		if why := j.e.stream.Transfer(new(ring.Transfer), nil); why != nil {
			return 0, why
		}
		return 0, err
	}
	return b.region.LocalKey(), nil
}

// move adds the requests between one span and the place at, which it advances.
func (j *job) move(ctx context.Context, op verbs.Op, at *cursor, local verbs.SGE, staged bool) error {
	for rest := local.Buf; len(rest) > 0; {
		// A Write could overtake a Read of the same round.
		if j.bytes == j.maxBytes || len(j.sges) == roundRequests || j.staged == stagingSize || op == verbs.OpWrite && j.reads {
			if err := j.post(ctx); err != nil {
				return err
			}
		}
		remote, left := at.peek()
		n := int(min(int64(min(len(rest), j.maxBytes-j.bytes, j.maxMessage())), left))
		part := verbs.SGE{Buf: rest[:n], Key: local.Key}
		if staged {
			n = min(n, stagingSize-j.staged)
			part = j.stage(op, rest[:n])
		}
		j.add(op, remote, part)
		rest = rest[n:]
		at.offset += int64(n)
	}
	return nil
}

func (j *job) maxMessage() int { return min(j.e.can.MaxMessage, j.e.peer.MaxMessage) }

// stage returns registered memory that stands in for p.
func (j *job) stage(op verbs.Op, p []byte) verbs.SGE {
	part := j.staging.sge(j.staged, len(p))
	if j.staged += len(p); op == verbs.OpWrite {
		copy(part.Buf, p)
	} else {
		j.copies = append(j.copies, stagedRead{to: p, from: part.Buf})
	}
	return part
}

// add puts part in the last request if it goes on where that ends, or in a new one.
func (j *job) add(op verbs.Op, remote verbs.Remote, part verbs.SGE) {
	most := j.queue.SGEs
	if op == verbs.OpRead {
		most, j.reads = min(most, j.e.can.MaxReadSGEs), true
	}
	j.unconfirmed = op == verbs.OpWrite
	j.bytes += len(part.Buf)
	j.sges = append(j.sges, part)
	if n := len(j.round.Requests); n > 0 {
		r := &j.round.Requests[n-1]
		if size := r.Len(); r.Op == op && len(r.SGEs) < most && r.Remote.At(uint64(size)) == remote && len(part.Buf) <= j.maxMessage()-size {
			r.SGEs = j.sges[len(j.sges)-len(r.SGEs)-1:]
			return
		}
	}
	j.round.Requests = append(j.round.Requests, verbs.SendRequest{Op: op, Remote: remote, SGEs: j.sges[len(j.sges)-1:]})
}

// finish posts the last round, and the notice.
func (j *job) finish(ctx context.Context, b *Batch) error {
	if b.notify && j.reads { // the notice could overtake them
		if err := j.post(ctx); err != nil {
			return err
		}
	}
	// On iWARP a Write completes when it has left. The answer to a Read shows that
	// the Writes before it have been placed. An empty Read will not do: when Linux's
	// siw has to queue one, it can answer with the length of an earlier message.
	if j.unconfirmed && !j.e.can.Acknowledged && j.queue.ReadDepth > 0 {
		sink, err := j.e.protection.words.get(ctx)
		if err != nil {
			return j.e.orEnded(err)
		}
		defer j.e.protection.words.put(sink)
		j.add(verbs.OpRead, j.e.peerRing(), sink.sge(0, 1))
	}
	j.round.Notify, j.round.Notice = b.notify, b.notice
	return j.post(ctx)
}

// post runs the round. When it returns, the device has let go of the round's memory.
func (j *job) post(ctx context.Context) error {
	defer j.resetRound()
	if err := ctx.Err(); err != nil {
		return err
	}
	if j.bytes >= leastRound {
		defer j.learn(time.Now())
	}
	s := j.e.stream
	err := s.Transfer(&j.round, ctx.Done())
	if errors.Is(err, stream.ErrCanceled) {
		grace, cancel := context.WithTimeout(context.Background(), cancelGrace)
		defer cancel()
		if !s.Settle(&j.round, grace.Done()) {
			s.Fail(errAbandoned)
		}
		return ctx.Err()
	}
	if err == nil {
		for _, c := range j.copies {
			copy(c.to, c.from)
		}
	}
	return err
}

func (j *job) learn(start time.Time) {
	pace := &j.e.protection.pace
	pace.learn(j.bytes, time.Since(start))
	j.maxBytes = pace.roundBytes()
}
