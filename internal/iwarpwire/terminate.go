package iwarpwire

import (
	"errors"
	"fmt"
)

// Code is the reason in a Terminate: four bits of layer, four of error type and
// eight of error code.
type Code uint16

// The reasons that RDMAP (layer 0), DDP (1) and MPA (2) give.
const (
	CodeLocal Code = 0x0000

	CodeSTag       Code = 0x0100
	CodeBounds     Code = 0x0101
	CodeRights     Code = 0x0102
	CodeStream     Code = 0x0103
	CodeWrap       Code = 0x0104
	CodeInvalidate Code = 0x0109

	CodeRDMAPVersion Code = 0x0205
	CodeOpcode       Code = 0x0206
	CodeOperation    Code = 0x0207

	CodeTaggedSTag    Code = 0x1100
	CodeTaggedBounds  Code = 0x1101
	CodeTaggedStream  Code = 0x1102
	CodeTaggedWrap    Code = 0x1103
	CodeTaggedVersion Code = 0x1104

	CodeQueue           Code = 0x1201
	CodeNoBuffer        Code = 0x1202
	CodeMSN             Code = 0x1203
	CodeOffset          Code = 0x1204
	CodeTooLong         Code = 0x1205
	CodeUntaggedVersion Code = 0x1206

	CodeLost     Code = 0x2001
	CodeCRC      Code = 0x2002
	CodeLength   Code = 0x2003
	CodeFrame    Code = 0x2004
	CodeMPALocal Code = 0x2005
	CodeIRD      Code = 0x2006
	CodeRTR      Code = 0x2007
)

// Local reports whether the sender of the Terminate failed by itself, through
// no fault of its peer.
func (c Code) Local() bool { return c>>8 == 0x00 || c>>8 == 0x10 || c == CodeMPALocal }

// Protection reports whether the reason is a refused access to memory.
func (c Code) Protection() bool { return c>>8 == 0x01 || c>>8 == 0x11 && c != CodeTaggedVersion }

// String returns the reason in words, and then as layer/type/code.
func (c Code) String() string {
	return fmt.Sprintf("%s (Terminate %d/%d/%d)", c.words(), uint8(c>>12), uint8(c>>8&0x0f), uint8(c))
}

func (c Code) words() string {
	switch c {
	case CodeSTag, CodeTaggedSTag:
		return "unknown key"
	case CodeBounds, CodeTaggedBounds:
		return "access out of bounds"
	case CodeRights:
		return "the region lacks the right"
	case CodeStream, CodeTaggedStream:
		return "key of another connection"
	case CodeWrap, CodeTaggedWrap:
		return "address wraps round"
	case CodeInvalidate:
		return "key cannot be invalidated"
	case CodeRDMAPVersion, CodeTaggedVersion, CodeUntaggedVersion:
		return "wrong protocol version"
	case CodeOpcode:
		return "unexpected opcode"
	case CodeOperation:
		return "operation not allowed"
	case CodeQueue:
		return "wrong queue number"
	case CodeNoBuffer:
		return "no receive posted"
	case CodeMSN:
		return "wrong sequence number"
	case CodeOffset:
		return "wrong message offset"
	case CodeTooLong:
		return "message longer than its receive"
	case CodeLost:
		return "TCP connection lost"
	case CodeCRC:
		return "bad CRC"
	case CodeLength:
		return "wrong FPDU length"
	case CodeFrame:
		return "bad MPA request or reply"
	case CodeIRD:
		return "read depth too small"
	case CodeRTR:
		return "no ready-to-receive message in common"
	}
	switch {
	case c.Local():
		return "local failure"
	case c.Protection():
		return "memory access refused"
	}
	return "unspecified error"
}

// A Fault is a breach of the protocol, and the reason to give the peer.
type Fault struct {
	Code   Code
	Detail string
}

// Faultf returns a [*Fault] with a formatted detail.
func Faultf(code Code, format string, args ...any) error {
	return &Fault{Code: code, Detail: fmt.Sprintf(format, args...)}
}

func (f *Fault) Error() string { return f.Detail + ": " + f.Code.String() }

const (
	termLength = 0x80
	termDDP    = 0x40
	termRDMAP  = 0x20
	// Linux's siw builds the word from C bit-fields, which a little-endian
	// host fills from the other end.
	termSIWDDP   = 0x02
	termSIWRDMAP = 0x04
	termSIWFlags = 0x07

	terminateLen = 4
)

// A Terminate is the last message on a connection that failed.
type Terminate struct {
	Code Code
	// Segment is the length field and header of the FPDU at fault, or empty.
	Segment []byte
	// Request is the payload of the Read Request at fault, or empty.
	Request []byte
}

// Append appends the message's payload to b.
func (t Terminate) Append(b []byte) []byte {
	flags := bit[byte](len(t.Segment) > 0, termLength|termDDP) | bit[byte](len(t.Request) > 0, termRDMAP)
	b = append(b, byte(t.Code>>8), byte(t.Code), flags, 0)
	return append(append(b, t.Segment...), t.Request...)
}

// Op returns the kind of message that was at fault, if the Terminate says.
func (t Terminate) Op() (Opcode, bool) {
	if len(t.Segment) < lengthLen+2 {
		return 0, false
	}
	return Opcode(t.Segment[lengthLen+1] & 0x0f), true
}

// ParseTerminate parses the payload of a Terminate, in the standard's bit order
// or in siw's. The slices point into b; those that are cut short are left out.
func ParseTerminate(b []byte) (Terminate, error) {
	if len(b) < terminateLen {
		return Terminate{}, errors.New("a Terminate is too short to give a reason")
	}
	kind, code, flags, rest := b[0], b[1], b[2], b[terminateLen:]
	hasSegment, hasRequest := flags&termDDP != 0, flags&termRDMAP != 0
	if siwOrder(kind, code, flags) {
		kind = kind<<4 | kind>>4
		hasSegment, hasRequest = flags&termSIWDDP != 0, flags&termSIWRDMAP != 0
	}
	t := Terminate{Code: Code(kind)<<8 | Code(code)}
	if hasSegment {
		if len(rest) <= lengthLen || len(rest) < prefixLen(rest) {
			return t, nil
		}
		t.Segment, rest = rest[:prefixLen(rest)], rest[prefixLen(rest):]
	}
	if hasRequest && len(rest) >= ReadRequestLen {
		t.Request = rest[:ReadRequestLen]
	}
	return t, nil
}

// siwOrder reports whether the layer and the error type have changed places.
// The flags show it; without any, a pair that the standard lacks does.
func siwOrder(kind, code, flags byte) bool {
	if flags != 0 {
		return flags&termSIWFlags != 0
	}
	return kind == 0x21 || kind == 0x02 && code < 5 || kind == 0x10 && code != 0
}
