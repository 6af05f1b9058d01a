package outbox

import "github.com/ringrpc/ringrpc/internal/rpcwire"

// An Interrupt ends a wait. A context is one.
type Interrupt interface {
	Done() <-chan struct{}
	Err() error
}

// A Message is a message on its way out.
type Message struct {
	rpcwire.Header
	Head   []byte // from rpcwire.Start, with fields appended
	Body   []byte
	Begun  bool // some of it has been sent
	Waited bool // it waited for the link, which may have left that unwatched
}

// Send is Prepare and then Push.
func (o *Outbox) Send(stop Interrupt, m *Message) error {
	if err := o.Prepare(stop, m); err != nil {
		return err
	}
	return o.Push(m.Head, m.Body, false)
}

// Prepare sends all but the last frame of m, between the frames of others. It
// leaves that frame in m.Head and m.Body, and returns when there is room to
// Push it. The error is stop's, or ErrClosed.
func (o *Outbox) Prepare(stop Interrupt, m *Message) error {
	if len(m.Head)+len(m.Body) > o.small {
		return o.prepareLarge(stop, m)
	}
	m.Seal(m.Head, len(m.Body))
	if o.backlog.Load() < softLimit {
		return nil
	}
	return o.AwaitRoom(stop)
}

func (o *Outbox) prepareLarge(stop Interrupt, m *Message) error {
	m.Waited = true
	if len(m.Head)+len(m.Body) > o.maxWrite && len(m.Body) > 0 {
		m.Head = rpcwire.AppendNumber(m.Head, rpcwire.TagSize, uint64(len(m.Body)))
	}
	for {
		n := min(len(m.Body), max(o.maxWrite-len(m.Head), 0))
		m.Seal(m.Head, n)
		if err := o.awaitLink(stop, min(len(m.Head)+n, o.maxWrite)); err != nil {
			return err
		}
		if n == len(m.Body) {
			return nil
		}
		if o.Push(m.Head, m.Body[:n], false) != nil {
			return ErrClosed
		}
		m.Header = rpcwire.Header{Type: rpcwire.Data, ID: m.ID}
		m.Head, m.Body, m.Begun = m.Head[:rpcwire.HeaderSize], m.Body[n:], true
	}
}

// awaitLink waits until the link is likely to take n bytes without a copy.
// Senders wait in turn, or all would wake for room that only one can have.
func (o *Outbox) awaitLink(stop Interrupt, n int) error {
	select {
	case o.turn <- struct{}{}:
	case <-stop.Done():
		return stop.Err()
	case <-o.closed:
		return ErrClosed
	}
	defer func() { <-o.turn }()
	if err := o.AwaitRoom(stop); err != nil {
		return err
	}
	if err := o.link.WaitWritable(stop.Done(), n); err != nil {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.failLocked(err)
		return ErrClosed
	}
	return stop.Err()
}

// AwaitRoom waits while the backlog is long.
func (o *Outbox) AwaitRoom(stop Interrupt) error {
	for o.backlog.Load() >= softLimit {
		o.mu.Lock()
		if o.backlog.Load() < softLimit {
			o.mu.Unlock()
			break
		}
		if o.room == nil {
			o.room = make(chan struct{})
		}
		room := o.room
		o.mu.Unlock()
		select {
		case <-room:
		case <-stop.Done():
			return stop.Err()
		case <-o.closed:
			return ErrClosed
		}
	}
	return nil
}
