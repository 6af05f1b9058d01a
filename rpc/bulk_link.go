package rpc

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/ringrpc/ringrpc/rpc/internal/bulkwire"
	"github.com/ringrpc/ringrpc/transport"
)

const defaultMaxBulkMemory = 1 << 30

type bulkConfig struct {
	maxMemory   int // 0 for the default
	directOnly  bool
	unencrypted bool
}

// WithMaxBulkMemory limits the memory that each connection has for this side's bulk
// arguments, to 1 GiB by default. That covers each [Buffer], the copies made for
// [LendBytes], and what cancelled calls have left with the peer. Sizes are rounded
// up to a power of two. At the limit, whatever needs more waits.
func WithMaxBulkMemory(bytes int) Option {
	return option(func(c *config) { setPositive(&c.bulk.maxMemory, bytes) })
}

// WithDirectBulkOnly makes it an error, with the code FailedPrecondition and the
// reason, for either side to lend memory whose bytes would have to travel in the
// stream of calls.
func WithDirectBulkOnly() Option {
	return option(func(c *config) { c.bulk.directOnly = true })
}

// WithUnencryptedBulk lets bulk arguments move by remote reads and writes beside
// [WithTLS], if both sides have it. Their bytes are then neither encrypted nor
// authenticated. By default they travel inside TLS.
func WithUnencryptedBulk() Option {
	return option(func(c *config) { c.bulk.unencrypted = true })
}

var errBulkGone = &Error{Code: Unavailable, Message: "the connection has ended"}

// A bulkLink is a session's state for bulk arguments, in both directions.
type bulkLink struct {
	*session
	cfg     *config
	memory  bulkMemory
	window  *semaphore.Weighted // of bytes that are being copied through the stream
	logged  atomic.Bool
	answers frameRoom // belongs to the sink

	// These are settled by the peer's greeting.
	theirTerms bulkwire.Terms
	direct     *transport.Conn // nil unless both sides take handles
	notDirect  string          // the reason

	mu        sync.Mutex
	loans     map[uint64]*loan
	lastLoan  uint64
	rounds    map[uint64]*copyRound
	lastRound uint64
	closed    bool
}

func (l *bulkLink) init(s *session, cfg *config) {
	l.session, l.cfg, l.window = s, cfg, semaphore.NewWeighted(copyWindow)
	l.memory.link = l
	switch {
	case s.peer.Network == "plain":
		l.notDirect = "the connection is a plain socket"
	case s.peer.TLS != nil && !cfg.bulk.unencrypted:
		l.notDirect = "the connection uses TLS (see WithUnencryptedBulk)"
	default:
		l.direct, _ = s.conn.(*transport.Conn)
	}
}

func (l *bulkLink) settings() []byte {
	terms := bulkwire.Spoken
	if l.direct != nil {
		terms |= bulkwire.Direct
	}
	if l.cfg.bulk.directOnly {
		terms |= bulkwire.DirectOnly
	}
	return []byte{byte(terms)}
}

func (l *bulkLink) greet(settings []byte) {
	if len(settings) > 0 {
		l.theirTerms = bulkwire.Terms(settings[0])
	}
	if l.direct != nil && l.theirTerms&bulkwire.Direct == 0 {
		l.direct, l.notDirect = nil, "the peer takes no handles (over TLS, both sides need WithUnencryptedBulk)"
	}
}

// allowCopy decides whether bytes may travel in the stream, for the given reason.
func (l *bulkLink) allowCopy(reason string) *Error {
	if l.cfg.bulk.directOnly || l.theirTerms&bulkwire.DirectOnly != 0 {
		return errorf(FailedPrecondition, "WithDirectBulkOnly, here or at the peer, forbids copying a bulk argument through the stream: %s", reason)
	}
	if !l.logged.Swap(true) {
		l.cfg.log().Info("rpc: bulk arguments are copied through the stream", "peer", l.peer.Addr, "reason", reason)
	}
	return nil
}

// borrow returns what the peer offers. An error is a violation of the protocol.
func (l *bulkLink) borrow(field []byte) ([]*Bulk, error) {
	offers, err := bulkwire.ParseOffers(field)
	if err != nil {
		return nil, err
	}
	all := make([]*Bulk, len(offers))
	for i, o := range offers {
		all[i] = &Bulk{link: l, offer: o}
		if direct := all[i].Direct(); o.Size > 0 && (direct && l.direct == nil || !direct && l.cfg.bulk.directOnly) {
			return nil, errors.New("a bulk argument is lent in a way that the settings ruled out")
		}
	}
	return all, nil
}

// close follows the end of the connection, and takes back all that was lent.
func (l *bulkLink) close() {
	l.memory.close()
	l.mu.Lock()
	l.closed = true
	loans := slices.Collect(maps.Values(l.loans))
	for _, r := range l.rounds {
		r.err = errBulkGone
		l.finishLocked(r)
	}
	l.mu.Unlock()
	l.endLoans(loans, true)
}
