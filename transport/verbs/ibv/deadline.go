package ibv

import (
	"context"
	"os"
	"sync"
	"time"
)

// A deadline is a net.Conn's deadline as a context, which also ends with parent.
// Moving it affects the calls that are under way.
type deadline struct {
	parent context.Context

	mu     sync.Mutex
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

func newDeadline(parent context.Context) *deadline {
	d := &deadline{parent: parent}
	d.ctx, d.cancel = context.WithCancelCause(parent)
	return d
}

func (d *deadline) context() context.Context {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ctx
}

func (d *deadline) set(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil && !d.timer.Stop() || d.ctx.Err() != nil {
		d.ctx, d.cancel = context.WithCancelCause(d.parent)
	}
	d.timer = nil
	switch wait, cancel := time.Until(t), d.cancel; {
	case t.IsZero():
	case wait <= 0:
		cancel(os.ErrDeadlineExceeded)
	default:
		d.timer = time.AfterFunc(wait, func() { cancel(os.ErrDeadlineExceeded) })
	}
}
