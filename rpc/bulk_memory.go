package rpc

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringrpc/ringrpc/buffers"
	"github.com/ringrpc/ringrpc/transport"
)

const (
	// maxBlocks is as many regions as a peer on shm maps.
	maxBlocks = 1024
	// bulkIdle is how long a connection that has no block in use keeps its memory.
	bulkIdle = 30 * time.Second
	// A block is registered once, with all the rights that it may be lent with.
	bulkAccess = transport.RemoteRead | transport.RemoteWrite
)

// bulkMemory is a connection's pool, whose blocks stay registered while idle.
type bulkMemory struct {
	link     *bulkLink
	bindings sync.Map // from *buffers.Memory to *binding

	mu       sync.Mutex
	pool     *buffers.Pool // nil while it is not needed
	users    int
	lastUse  time.Time
	trimming *time.Timer
	closed   bool
}

// A binding is the one domain in which a block is registered.
type binding struct {
	domain *transport.Domain
	region *transport.Region
}

// A block is memory from a pool. It goes back when its last holder lets go.
type block struct {
	from    *bulkMemory
	buffer  *buffers.Buffer
	holders atomic.Int32
	// exposed is set if a peer that should no longer reach it may have it mapped.
	exposed atomic.Bool
}

// get returns a zeroed block with one holder.
func (m *bulkMemory) get(ctx context.Context, size int) (*block, *Error) {
	pool, status := m.enter()
	if status != nil {
		return nil, status
	}
	buffer, err := pool.Get(ctx, size)
	if err == nil {
		b := &block{from: m, buffer: buffer}
		b.hold()
		return b, nil
	}
	m.leave()
	switch {
	case errors.Is(err, buffers.ErrPoolClosed):
		return nil, errBulkGone
	case errors.Is(err, buffers.ErrTooLarge):
		return nil, errorf(ResourceExhausted, "%d bytes of bulk memory, rounded up to a power of two, are over the connection's limit of %d (see WithMaxBulkMemory)", size, m.limit())
	case ctx.Err() != nil:
		return nil, errorf(CodeOf(ctx.Err()), "%w while waiting for %d bytes of the connection's bulk memory (see WithMaxBulkMemory)", ctx.Err(), size)
	}
	return nil, withCode(ResourceExhausted, err)
}

func (m *bulkMemory) limit() int {
	return max(cmp.Or(m.link.cfg.bulk.maxMemory, defaultMaxBulkMemory), os.Getpagesize())
}

func (m *bulkMemory) enter() (*buffers.Pool, *Error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, errBulkGone
	}
	if m.pool == nil {
		var err error
		m.pool, err = buffers.NewPool(buffers.PoolConfig{
			MaxBytes: m.limit(), MaxBuffers: maxBlocks, Shared: m.link.direct != nil && m.link.peer.Network == "shm",
			BeforeFree: func(mem *buffers.Memory) { _ = m.unbind(mem) }, // freeing is the remedy for its failure
		})
		if err != nil {
			return nil, withCode(Internal, err)
		}
		m.trimming = time.AfterFunc(bulkIdle, m.trim)
	}
	m.users++
	return m.pool, nil
}

func (m *bulkMemory) leave() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.users--; m.users == 0 {
		m.lastUse = time.Now()
	}
}

// trim drops a pool that has been idle, or looks again later.
func (m *bulkMemory) trim() {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch idle := time.Since(m.lastUse); {
	case m.pool == nil:
	case m.users > 0:
		m.trimming.Reset(bulkIdle)
	case idle < bulkIdle:
		m.trimming.Reset(bulkIdle - idle)
	default:
		m.dropLocked()
	}
}

// close frees the idle blocks, and the others as they come back.
func (m *bulkMemory) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	m.dropLocked()
}

func (m *bulkMemory) dropLocked() {
	if m.pool != nil {
		m.trimming.Stop()
		_ = m.pool.Close() // nobody could act on a failure to unmap
		m.pool = nil
	}
}

func (m *bulkMemory) unbind(mem *buffers.Memory) error {
	if old, ok := m.bindings.LoadAndDelete(mem); ok {
		return old.(*binding).region.Close()
	}
	return nil
}

func (b *block) hold() { b.holders.Add(1) }

func (b *block) letGo() {
	if b.holders.Add(-1) > 0 {
		return
	}
	if b.exposed.Load() {
		b.buffer.Discard()
	} else {
		b.buffer.Release()
	}
	b.from.leave()
}

func (b *block) binding() *binding {
	if found, ok := b.from.bindings.Load(b.buffer.Memory()); ok {
		return found.(*binding)
	}
	return nil
}

// revoke puts the block out of every peer's reach, and reports whether that is sure.
func (b *block) revoke() bool {
	b.exposed.Store(true)
	return b.from.unbind(b.buffer.Memory()) == nil
}

// bind returns the block's region for l, and makes sure that it has no other. It
// returns nil if l takes no handles.
func (b *block) bind(l *bulkLink) (*transport.Region, error) {
	var domain *transport.Domain
	if l.direct != nil {
		domain = l.direct.Domain()
	}
	if old := b.binding(); old != nil && old.domain == domain {
		return old.region, nil
	} else if old != nil || l != b.from.link {
		b.revoke() // it is in no call, so no peer is in the middle of an access
	}
	if domain == nil {
		return nil, nil
	}
	region, err := domain.Register(b.buffer.Memory(), bulkAccess)
	if err == nil {
		b.from.bindings.Store(b.buffer.Memory(), &binding{domain, region})
	}
	return region, err
}
