package iwarpwire

import "encoding/binary"

// The payload lengths of the messages that have a fixed one.
const (
	ReadRequestLen    = 28
	ImmediateLen      = 8
	AtomicRequestLen  = 52
	AtomicResponseLen = 12
)

// A ReadRequest asks for Len bytes of the source, to be sent to the sink.
type ReadRequest struct {
	SinkOffset, SourceOffset uint64
	SinkSTag, SourceSTag     uint32
	Len                      uint32
}

// Append appends the message's payload to b.
func (r ReadRequest) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, r.SinkSTag)
	b = binary.BigEndian.AppendUint64(b, r.SinkOffset)
	b = binary.BigEndian.AppendUint32(b, r.Len)
	b = binary.BigEndian.AppendUint32(b, r.SourceSTag)
	return binary.BigEndian.AppendUint64(b, r.SourceOffset)
}

// ParseReadRequest parses the payload of a Read Request.
func ParseReadRequest(b [ReadRequestLen]byte) ReadRequest {
	return ReadRequest{
		SinkSTag:     binary.BigEndian.Uint32(b[0:]),
		SinkOffset:   binary.BigEndian.Uint64(b[4:]),
		Len:          binary.BigEndian.Uint32(b[12:]),
		SourceSTag:   binary.BigEndian.Uint32(b[16:]),
		SourceOffset: binary.BigEndian.Uint64(b[20:]),
	}
}

// AppendImmediate appends the payload of an Immediate Data message to b. The 32
// bits that verbs carry are the first of its 64.
func AppendImmediate(b []byte, imm uint32) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(imm)<<32)
}

// ParseImmediate parses the payload of an Immediate Data message.
func ParseImmediate(b [ImmediateLen]byte) uint32 { return binary.BigEndian.Uint32(b[:]) }

// AtomicOp is a kind of atomic operation.
type AtomicOp uint8

// The atomic operations.
const (
	FetchAdd    AtomicOp = 0
	CompareSwap AtomicOp = 2
)

// An AtomicRequest asks for an operation on 8 aligned bytes.
type AtomicRequest struct {
	Offset uint64
	// Data is what to add or to store. For an addition, each bit of Mask marks
	// the top of a field and stops the carry; for a swap, Mask selects the bits
	// to store.
	Data, Mask           uint64
	Compare, CompareMask uint64
	ID, STag             uint32
	Op                   AtomicOp
}

// Append appends the message's payload to b.
func (r AtomicRequest) Append(b []byte) []byte {
	for _, v := range [...]uint32{uint32(r.Op), r.ID, r.STag} {
		b = binary.BigEndian.AppendUint32(b, v)
	}
	for _, v := range [...]uint64{r.Offset, r.Data, r.Mask, r.Compare, r.CompareMask} {
		b = binary.BigEndian.AppendUint64(b, v)
	}
	return b
}

// ParseAtomicRequest parses the payload of an Atomic Request.
func ParseAtomicRequest(b [AtomicRequestLen]byte) AtomicRequest {
	return AtomicRequest{
		Op:          AtomicOp(b[3] & 0x0f),
		ID:          binary.BigEndian.Uint32(b[4:]),
		STag:        binary.BigEndian.Uint32(b[8:]),
		Offset:      binary.BigEndian.Uint64(b[12:]),
		Data:        binary.BigEndian.Uint64(b[20:]),
		Mask:        binary.BigEndian.Uint64(b[28:]),
		Compare:     binary.BigEndian.Uint64(b[36:]),
		CompareMask: binary.BigEndian.Uint64(b[44:]),
	}
}

// Apply returns the value that the operation leaves in place of old.
func (r AtomicRequest) Apply(old uint64) uint64 {
	switch {
	case r.Op == FetchAdd:
		return (old&^r.Mask + r.Data&^r.Mask) ^ (old^r.Data)&r.Mask
	case (old^r.Compare)&r.CompareMask == 0:
		return old&^r.Mask | r.Data&r.Mask
	}
	return old
}

// An AtomicResponse gives the value from before the request with the same ID.
type AtomicResponse struct {
	Old uint64
	ID  uint32
}

// Append appends the message's payload to b.
func (r AtomicResponse) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(b, r.ID), r.Old)
}

// ParseAtomicResponse parses the payload of an Atomic Response.
func ParseAtomicResponse(b [AtomicResponseLen]byte) AtomicResponse {
	return AtomicResponse{ID: binary.BigEndian.Uint32(b[:]), Old: binary.BigEndian.Uint64(b[4:])}
}
