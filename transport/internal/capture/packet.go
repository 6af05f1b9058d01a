package capture

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/ringrpc/ringrpc/internal/ringwire"
)

const (
	pcapMagic   = 0xa1b23c4d // with nanoseconds
	snapLength  = 1 << 18
	linkTypeRaw = 101 // packets start with an IPv4 or IPv6 header

	protocolTCP = 6
	protocolUDP = 17
	hopLimit    = 64
	tcpLen      = 20

	flagFIN = 0x01
	flagSYN = 0x02
	flagPSH = 0x08
	flagACK = 0x10
)

// synOptions scale the window to 1 GiB, so that no bare acknowledgements are
// needed to keep it open.
var synOptions = []byte{1, 3, 3, 14}

func fileHeader() []byte {
	var b []byte
	for _, word := range [...]uint32{pcapMagic, 4<<16 | 2, 0, 0, snapLength, linkTypeRaw} {
		b = binary.LittleEndian.AppendUint32(b, word)
	}
	return b
}

// A segment is a TCP segment between two addresses of one family.
type segment struct {
	from, to netip.AddrPort
	seq, ack uint32
	flags    byte
	payload  []byte
}

// append appends the segment as a pcap record.
func (s *segment) append(b []byte, at time.Time) []byte {
	var options []byte
	if s.flags&flagSYN != 0 {
		options = synOptions
	}
	length := tcpLen + len(options) + len(s.payload)

	b = startRecord(b, at)
	ip := len(b)
	b = appendIP(b, s.from.Addr(), s.to.Addr(), protocolTCP, length)

	tcp := len(b)
	b = binary.BigEndian.AppendUint16(b, s.from.Port())
	b = binary.BigEndian.AppendUint16(b, s.to.Port())
	b = binary.BigEndian.AppendUint32(b, s.seq)
	b = binary.BigEndian.AppendUint32(b, s.ack)
	b = append(b, byte(tcpLen+len(options))/4<<4, s.flags, 0xff, 0xff, 0, 0, 0, 0)
	b = append(append(b, options...), s.payload...)

	addresses := tcp - 2*s.from.Addr().BitLen()/8 // they end either kind of IP header
	binary.BigEndian.PutUint16(b[tcp+16:], checksum(uint32(protocolTCP+length), b[addresses:]))
	return sealRecord(b, ip)
}

// fullMark returns the record that tells a reader that the rest is missing.
func fullMark(at time.Time) []byte {
	const discardPort, length = 9, 8 + len(ringwire.CaptureFull)
	b, host := startRecord(nil, at), netip.AddrFrom4([4]byte{127, 0, 0, 1})
	ip := len(b)
	b = appendIP(b, host, host, protocolUDP, length)
	for _, word := range [...]uint16{discardPort, discardPort, uint16(length), 0} {
		b = binary.BigEndian.AppendUint16(b, word)
	}
	return sealRecord(append(b, ringwire.CaptureFull...), ip)
}

func startRecord(b []byte, at time.Time) []byte {
	b = binary.LittleEndian.AppendUint32(b, uint32(at.Unix()))
	b = binary.LittleEndian.AppendUint32(b, uint32(at.Nanosecond()))
	return binary.LittleEndian.AppendUint64(b, 0) // the two lengths
}

// sealRecord sets the lengths of the record whose packet is b[ip:].
func sealRecord(b []byte, ip int) []byte {
	binary.LittleEndian.PutUint32(b[ip-8:], uint32(len(b)-ip))
	binary.LittleEndian.PutUint32(b[ip-4:], uint32(len(b)-ip))
	return b
}

func appendIP(b []byte, src, dst netip.Addr, protocol byte, length int) []byte {
	if src.Is6() {
		from, to := src.As16(), dst.As16()
		b = binary.BigEndian.AppendUint16(append(b, 0x60, 0, 0, 0), uint16(length))
		return append(append(append(b, protocol, hopLimit), from[:]...), to[:]...)
	}
	const ipv4Len, dontFragment = 20, 0x40
	start, from, to := len(b), src.As4(), dst.As4()
	b = binary.BigEndian.AppendUint16(append(b, 0x45, 0), uint16(ipv4Len+length))
	b = append(append(append(b, 0, 0, dontFragment, 0, hopLimit, protocol, 0, 0), from[:]...), to[:]...)
	binary.BigEndian.PutUint16(b[start+10:], checksum(0, b[start:]))
	return b
}

// checksum returns the Internet checksum of sum and at most 64 KiB of b.
func checksum(sum uint32, b []byte) uint16 {
	for ; len(b) >= 2; b = b[2:] {
		sum += uint32(binary.BigEndian.Uint16(b))
	}
	if len(b) == 1 {
		sum += uint32(b[0]) << 8
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}
