package trace

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/ringrpc/ringrpc/internal/iwarpwire"
)

// Segments wait for those before them until one direction has maxEarly of them, or
// the file maxHeld bytes. The earlier ones are then taken to be missing.
const (
	maxEarly = 16 << 10
	maxHeld  = 64 << 20
)

// A flowKey has the lesser address first.
type flowKey [2]netip.AddrPort

// A flow puts the segments of a TCP connection in order.
type flow struct {
	order  int
	halves [2]half // by the sender's place in the flowKey
	link   link
}

type half struct {
	started, finished bool
	first, next       uint32    // sequence numbers
	early             []segment // sorted
}

func (r *reader) segment(s segment) {
	key, i := flowKey{s.from, s.to}, 0
	if s.from.Compare(s.to) > 0 {
		key, i = flowKey{s.to, s.from}, 1
	}
	if s.syn {
		s.seq++
	}
	f := r.flows[key]
	if f != nil && s.syn && !s.ack && (!f.halves[i].started || f.halves[i].first != s.seq) {
		r.finishFlow(f) // its ports are in use again
		f = nil
	}
	if f == nil {
		r.started++
		f = &flow{order: r.started, link: link{reader: r, addrs: key}}
		r.flows[key] = f
	}
	h := &f.halves[i]
	switch {
	case f.link.state == foreign:
		return
	case s.rst:
		f.link.hangUp(i, s.time, "reset")
		return
	case !s.syn && !s.fin && len(s.payload)+s.missing == 0:
		return
	case !h.started:
		h.started, h.first, h.next = true, s.seq, s.seq
	}
	at, _ := slices.BinarySearchFunc(h.early, s, func(a, b segment) int {
		return cmp.Or(int(int32(a.seq-b.seq)), -1) // after its equals
	})
	h.early = slices.Insert(h.early, at, s)
	r.held += len(s.payload)
	// Other programs' lost packets must not use up the room.
	stranger := f.link.state == unknown && h.next-h.first >= iwarpwire.FrameHeaderLen
	r.deliver(f, i, stranger || len(h.early) > maxEarly || r.held > maxHeld)
}

// deliver passes on the segments that are next or, if it gives up waiting, all.
func (r *reader) deliver(f *flow, i int, giveUp bool) {
	h := &f.halves[i]
	for len(h.early) > 0 {
		s := h.early[0]
		ahead := int(int32(s.seq - h.next))
		if ahead > 0 && !giveUp {
			return
		}
		h.early[0], h.early = segment{}, h.early[1:]
		r.held -= len(s.payload)
		if h.finished {
			continue
		}
		if ahead > 0 {
			f.link.gap(i, ahead, "were they dropped, or filtered out?")
			h.next, ahead = s.seq, 0
		}
		if seen := -ahead; seen < len(s.payload)+s.missing {
			f.link.feed(i, s.time, s.payload[min(seen, len(s.payload)):])
			if s.missing > 0 {
				f.link.gap(i, s.missing, "the snap length cut them off, so capture with `tcpdump -s 0`")
			}
			h.next = s.seq + uint32(len(s.payload)+s.missing)
		}
		if s.fin {
			h.finished = true
			f.link.hangUp(i, s.time, "disconnect")
		}
	}
}

func (r *reader) finishFlow(f *flow) {
	for i := range f.halves {
		r.deliver(f, i, true)
	}
	f.link.finish()
}

func (r *reader) finish() {
	for _, f := range slices.SortedFunc(maps.Values(r.flows), func(a, b *flow) int { return a.order - b.order }) {
		r.finishFlow(f)
	}
}
