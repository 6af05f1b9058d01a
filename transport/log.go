package transport

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"time"
)

// warningsPerSecond keeps peers from filling the log.
const warningsPerSecond = 5

// A throttle counts one user's warnings. Each listener has its own, so that the
// peers of one cannot hide another's, and all diallers share one.
type throttle struct {
	mu            sync.Mutex
	since         time.Time
	sent, dropped int
}

var diallerThrottle throttle

// allow reports whether a warning may go out, and how many before it did not.
func (t *throttle) allow() (dropped int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now := time.Now(); now.Sub(t.since) >= time.Second {
		t.since, t.sent = now, 0
	}
	if t.sent == warningsPerSecond {
		t.dropped++
		return 0, false
	}
	t.sent++
	dropped, t.dropped = t.dropped, 0
	return dropped, true
}

// warn logs a message about peer, which may be nil.
func (s *settings) warn(message string, reason error, peer net.Addr, more ...slog.Attr) {
	dropped, ok := s.throttle.allow()
	if !ok {
		return
	}
	if peer != nil {
		more = append(more, slog.String("peer", peer.String()))
	}
	more = append(more, slog.String("reason", reason.Error()))
	if dropped > 0 {
		more = append(more, slog.Int("not_logged", dropped))
	}
	logger := s.Logger
	if logger == nil {
		logger = slog.Default()
	}
	logger.LogAttrs(context.Background(), slog.LevelWarn, message, more...)
}
