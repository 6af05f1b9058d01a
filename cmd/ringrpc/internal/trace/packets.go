package trace

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/ringrpc/ringrpc/internal/ringwire"
)

const rocePort = 4791

type packet struct {
	data []byte
	info gopacket.CaptureInfo
	link layers.LinkType
}

// packets reads either format.
type packets struct {
	source gopacket.PacketDataSource
	link   layers.LinkType // of a pcap file; in pcapng each packet has its own
}

var errPanic = errors.New("a block has impossible contents")

// stopPanic guards against pcapgo, which divides by a number from the file.
func stopPanic(err *error) {
	if recover() != nil {
		*err = errPanic
	}
}

func openPackets(file io.Reader) (p packets, err error) {
	defer stopPanic(&err)
	in := bufio.NewReader(file)
	magic, err := in.Peek(4)
	if bytes.HasPrefix(magic, []byte("\x1f\x8b")) {
		var unzipped *gzip.Reader
		if unzipped, err = gzip.NewReader(in); err == nil {
			in = bufio.NewReader(unzipped)
			magic, err = in.Peek(4)
		}
	}
	switch string(magic) {
	case "":
		if errors.Is(err, io.EOF) {
			return p, errors.New("the file is empty")
		}
	case "\n\r\r\n":
		p.source, err = pcapgo.NewNgReader(in, pcapgo.NgReaderOptions{WantMixedLinkType: true})
	case "\xd4\xc3\xb2\xa1", "\xa1\xb2\xc3\xd4", "\x4d\x3c\xb2\xa1", "\xa1\xb2\x3c\x4d":
		var r *pcapgo.Reader
		if r, err = pcapgo.NewReader(in); err == nil {
			p = packets{r, r.LinkType()}
		}
	default:
		return p, fmt.Errorf("not a pcap or pcapng file: it starts with %+q; record one with RINGRPC_CAPTURE or `tcpdump -w FILE`, and copy it as binary", magic)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return p, errors.New("the file is cut short inside its header")
	} else if err != nil {
		return p, fmt.Errorf("cannot read the file's header: %w", err)
	}
	return p, nil
}

func (s packets) next() (p packet, err error) {
	defer stopPanic(&err)
	p.link = s.link
	p.data, p.info, err = s.source.ReadPacketData()
	if errors.Is(err, io.EOF) && p.info.CaptureLength > 0 {
		err = io.ErrUnexpectedEOF // the file ends between a packet's header and its bytes
	} else if err == nil && p.info.Length == 0 && p.info.Timestamp.Unix() == 0 {
		err = io.ErrUnexpectedEOF // zeros, as a crash or an unfinished copy leaves them
	}
	if len(p.info.AncillaryData) > 0 {
		p.link, _ = p.info.AncillaryData[0].(layers.LinkType)
	}
	return p, err
}

// A segment is a TCP segment.
type segment struct {
	time               time.Time
	from, to           netip.AddrPort
	seq                uint32
	syn, ack, fin, rst bool
	payload            []byte
	missing            int // bytes of payload that the snap length cut off
}

// A census counts packets, to explain a file that has nothing of ours.
type census struct {
	packets, tcp, roce, snapped, undecoded int
	full                                   bool // the capture reached its limit
	undecodedLink                          layers.LinkType
}

func (c *census) decode(p packet) (s segment, ok bool) {
	c.packets++
	if s.missing = max(p.info.Length-len(p.data), 0); s.missing > 0 {
		c.snapped++
	}
	var first gopacket.Decoder = p.link
	if p.link == layers.LinkTypeIPv4 || p.link == layers.LinkTypeIPv6 {
		first = layers.LinkTypeRaw
	}
	// The last addresses before TCP count, so that tunnels are seen through.
	var from, to netip.Addr
	decoded := gopacket.NewPacket(p.data, first, gopacket.NoCopy)
	for _, layer := range decoded.Layers() {
		switch l := layer.(type) {
		case gopacket.NetworkLayer:
			src, dst := l.NetworkFlow().Endpoints()
			from, _ = netip.AddrFromSlice(src.Raw())
			to, _ = netip.AddrFromSlice(dst.Raw())
		case *layers.UDP:
			if l.DstPort == rocePort {
				c.roce++
			}
			c.full = c.full || string(l.Payload) == ringwire.CaptureFull
		case *layers.TCP:
			if !from.IsValid() || len(l.Contents) == 0 {
				return s, false
			}
			c.tcp++
			s.from, s.to = netip.AddrPortFrom(from, uint16(l.SrcPort)), netip.AddrPortFrom(to, uint16(l.DstPort))
			s.time, s.seq, s.payload = p.info.Timestamp, l.Seq, l.Payload
			s.syn, s.ack, s.fin, s.rst = l.SYN, l.ACK, l.FIN, l.RST
			return s, true
		}
	}
	if !from.IsValid() && decoded.ErrorLayer() != nil {
		c.undecoded, c.undecodedLink = c.undecoded+1, p.link
	}
	return s, false
}

func (c *census) explainNothing() error {
	none := fmt.Sprintf("no ringrpc connection in %d packets", c.packets)
	switch {
	case c.packets == 0:
		return errors.New("the file has no packets")
	case c.roce > 0:
		return fmt.Errorf("%s: %d are RoCE, which cannot be read; record with RINGRPC_CAPTURE instead", none, c.roce)
	case c.snapped > 0:
		return fmt.Errorf("%s: %d are cut short by the snap length; capture again with `tcpdump -s 0`", none, c.snapped)
	case c.undecoded == c.packets:
		return fmt.Errorf("%s: their link type, %d, cannot be read; capture on another interface", none, uint16(c.undecodedLink))
	}
	return fmt.Errorf("%s (%d are TCP): tcpdump sees only the network \"iwarp\", and RINGRPC_CAPTURE records all of them", none, c.tcp)
}
