package soak

import (
	"encoding/binary"
	"slices"
	"time"
)

const headerLen = 20

// A call is the header of a request. Every other byte of the request, and all of
// the reply, follows from it, so either end can check what it gets.
type call struct {
	id                   uint64
	requestLen, replyLen uint32 // after the header
	delay                time.Duration
}

func (c call) appendRequest(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(b, c.id)
	b = binary.LittleEndian.AppendUint32(b, c.requestLen)
	b = binary.LittleEndian.AppendUint32(b, c.replyLen)
	b = binary.LittleEndian.AppendUint32(b, uint32(c.delay))
	return c.pattern(0).append(b, int(c.requestLen))
}

func (c call) appendReply(b []byte) []byte { return c.pattern(1).append(b, int(c.replyLen)) }

func (c call) isReply(b []byte) bool { return len(b) == int(c.replyLen) && c.pattern(1).matches(b) }

// parseRequest reports whether every byte of b is as it was sent.
func parseRequest(b []byte) (c call, intact bool) {
	if len(b) < headerLen {
		return c, false
	}
	le := binary.LittleEndian
	c = call{le.Uint64(b), le.Uint32(b[8:]), le.Uint32(b[12:]), time.Duration(le.Uint32(b[16:]))}
	b = b[headerLen:]
	return c, len(b) == int(c.requestLen) && c.replyLen <= maxSize && c.pattern(0).matches(b)
}

func (c call) pattern(direction uint64) pattern {
	p := pattern(2*c.id + direction)
	return pattern(p.next() ^ uint64(c.replyLen)<<32 ^ uint64(c.delay))
}

// A pattern is the state of a SplitMix64 generator, which is fast enough not to
// be what the soak spends its time on.
type pattern uint64

func (p *pattern) next() uint64 {
	*p += 0x9e3779b97f4a7c15
	x := uint64(*p)
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func (p pattern) append(b []byte, n int) []byte {
	end := len(b) + n
	for b = slices.Grow(b, n+8); len(b) < end; {
		b = binary.LittleEndian.AppendUint64(b, p.next())
	}
	return b[:end]
}

func (p pattern) matches(b []byte) bool {
	for ; len(b) >= 8; b = b[8:] {
		if binary.LittleEndian.Uint64(b) != p.next() {
			return false
		}
	}
	var last [8]byte
	binary.LittleEndian.PutUint64(last[:], p.next())
	return string(b) == string(last[:len(b)])
}
