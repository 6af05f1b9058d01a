package iwarpwire

import "encoding/binary"

// A Sink takes segments from a [Parser]. An error from it ends the parse.
type Sink interface {
	// Begin starts a segment. h is valid until End returns. The CRC has been
	// checked only if the whole FPDU came in one piece.
	Begin(h *Header) error
	// Payload takes the next part of the segment's payload, which is never
	// empty and is valid during the call.
	Payload(h *Header, p []byte) error
	// End finishes a segment whose CRC is good.
	End(h *Header) error
}

// A Parser splits a stream of FPDUs that may be cut at any byte. It holds on to
// headers and trailers only, never to payload. The zero value is ready, and
// ignores CRCs.
type Parser struct {
	// CRC turns on the checking of CRCs.
	CRC bool

	header    Header
	inside    bool // the header is complete
	remaining int  // bytes of payload to come
	sum       uint32
	head      [lengthLen + untaggedLen]byte
	tail      [3 + crcLen]byte
	headLen   int
	tailLen   int
}

// Feed parses all of b. Its error is a [*Fault] or the sink's, and after one
// the parser is of no more use.
func (p *Parser) Feed(b []byte, s Sink) error {
	for len(b) > 0 {
		var err error
		switch {
		case !p.inside:
			if n := wholeLen(b); p.headLen == 0 && n > 0 {
				b, err = b[n:], p.whole(b[:n], s)
			} else {
				b, err = p.feedHeader(b, s)
			}
		case p.remaining > 0:
			part := b[:min(len(b), p.remaining)]
			p.Skip(part)
			b, err = b[len(part):], s.Payload(&p.header, part)
		default:
			b, err = p.feedTrailer(b, s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Pending returns the header of the segment under way and how much of its
// payload is still to come.
func (p *Parser) Pending() (*Header, int) { return &p.header, p.remaining }

// Skip accounts for payload that the caller has put in place itself, at most as
// much as is pending. The sink does not see it.
func (p *Parser) Skip(payload []byte) {
	p.remaining -= len(payload)
	if p.CRC {
		p.sum = Checksum(p.sum, payload)
	}
}

// Partial reports whether the bytes so far end inside an FPDU.
func (p *Parser) Partial() bool { return p.headLen > 0 }

// Culprit returns, after an error, the length field and header of the FPDU that
// caused it, for [Terminate.Segment]. It is nil if they were incomplete.
func (p *Parser) Culprit() []byte {
	if p.headLen < lengthLen+taggedLen || p.headLen < prefixLen(p.head[:]) {
		return nil
	}
	return p.head[:p.headLen]
}

// prefixLen returns the length of the length field and header that start b,
// which has at least three bytes.
func prefixLen(b []byte) int { return lengthLen + headerLen(b[lengthLen]&ddpTagged != 0) }

// wholeLen returns the length of the FPDU that starts b if all of it is there
// and it has room for its header, and otherwise 0.
func wholeLen(b []byte) int {
	if len(b) <= lengthLen {
		return 0
	}
	n := lengthLen + int(binary.BigEndian.Uint16(b))
	if total := n + padLen(n) + crcLen; n >= prefixLen(b) && total <= len(b) {
		return total
	}
	return 0
}

func (p *Parser) whole(fpdu []byte, s Sink) (err error) {
	h, start, end := &p.header, prefixLen(fpdu), len(fpdu)-crcLen
	if p.CRC {
		err = compare(Checksum(0, fpdu[:end]), fpdu[end:])
	}
	if err == nil {
		err = h.parse(fpdu)
	}
	if err == nil {
		err = s.Begin(h)
	}
	if err == nil && h.Len > 0 {
		err = s.Payload(h, fpdu[start:start+h.Len])
	}
	if err == nil {
		err = s.End(h)
	}
	if err != nil {
		p.headLen = copy(p.head[:], fpdu[:start])
	}
	return err
}

func (p *Parser) feedHeader(b []byte, s Sink) ([]byte, error) {
	want := lengthLen + 1 // enough to tell the kind of header
	if p.headLen >= want {
		want = prefixLen(p.head[:])
	}
	n := copy(p.head[p.headLen:want], b)
	b, p.headLen = b[n:], p.headLen+n
	if p.headLen <= lengthLen {
		return b, nil
	}
	want = prefixLen(p.head[:])
	if size := int(binary.BigEndian.Uint16(p.head[:])); lengthLen+size < want {
		return b, Faultf(CodeLength, "a segment of %d bytes is shorter than its header", size)
	}
	if p.headLen < want {
		return b, nil
	}
	if err := p.header.parse(p.head[:]); err != nil {
		return b, err
	}
	p.inside, p.remaining, p.sum = true, p.header.Len, Checksum(0, p.head[:want])
	return b, s.Begin(&p.header)
}

func (p *Parser) feedTrailer(b []byte, s Sink) ([]byte, error) {
	pad := padLen(p.header.Len)
	n := copy(p.tail[p.tailLen:pad+crcLen], b)
	b, p.tailLen = b[n:], p.tailLen+n
	if p.tailLen < pad+crcLen {
		return b, nil
	}
	if p.CRC {
		if err := compare(Checksum(p.sum, p.tail[:pad]), p.tail[pad:]); err != nil {
			return b, err
		}
	}
	if err := s.End(&p.header); err != nil {
		return b, err
	}
	p.inside, p.headLen, p.tailLen = false, 0, 0
	return b, nil
}

func compare(sum uint32, field []byte) error {
	if got := binary.LittleEndian.Uint32(field); got != sum {
		return Faultf(CodeCRC, "an FPDU has CRC %#08x where its bytes give %#08x", got, sum)
	}
	return nil
}
