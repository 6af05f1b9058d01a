//go:build !rig

package interop

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
	"github.com/stretchr/testify/require"
)

const clientPort, serverPort = 50001, 50002

// A recording is what passed through a relay, which needs no privilege as a
// capture would. It holds one MPA frame or FPDU to a packet, as Wireshark likes.
type recording struct {
	address string
	done    sync.WaitGroup

	mu      sync.Mutex
	packets []packet
}

type packet struct {
	fromClient bool
	payload    []byte
}

// record relays one connection to the server at address.
func record(t *testing.T, address string) *recording {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	r := &recording{address: l.Addr().String()}
	r.done.Go(func() {
		client, err := l.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		server, err := net.Dial("tcp", address)
		if err != nil {
			return
		}
		defer server.Close()
		var both sync.WaitGroup
		both.Go(func() { r.relay(server, client, true) })
		both.Go(func() { r.relay(client, server, false) })
		both.Wait()
	})
	return r
}

// relay finds the boundaries without the parser under test.
func (r *recording) relay(to, from net.Conn, fromClient bool) {
	defer func() { _ = to.(*net.TCPConn).CloseWrite() }()
	_ = from.SetDeadline(time.Now().Add(time.Minute))
	in := bufio.NewReader(from)
	for first := true; ; first = false {
		head, err := in.Peek(20) // a frame's header, or the shortest FPDU
		if err != nil {
			return
		}
		size := (2+int(binary.BigEndian.Uint16(head))+3)&^3 + 4
		if first {
			size = 20 + int(binary.BigEndian.Uint16(head[18:]))
		}
		payload := make([]byte, size)
		if _, err := io.ReadFull(in, payload); err != nil {
			return
		}
		r.mu.Lock()
		r.packets = append(r.packets, packet{fromClient, payload})
		r.mu.Unlock()
		_, _ = to.Write(payload) // go on recording if that end has gone
	}
}

// pcap waits for both ends to close, and returns the name of a capture file.
func (r *recording) pcap(t *testing.T) string {
	r.done.Wait()
	f, err := os.Create(filepath.Join(t.TempDir(), "iwarp.pcap"))
	require.NoError(t, err)
	defer f.Close()
	w := pcapgo.NewWriter(f)
	require.NoError(t, w.WriteFileHeader(1<<16, layers.LinkTypeRaw))
	sent := map[bool]uint32{}
	for i, p := range r.packets {
		loopback := net.IPv4(127, 0, 0, 1)
		ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: loopback, DstIP: loopback}
		tcp := &layers.TCP{SrcPort: serverPort, DstPort: clientPort, Seq: sent[p.fromClient], Ack: sent[!p.fromClient], ACK: true, Window: 65535}
		if p.fromClient {
			tcp.SrcPort, tcp.DstPort = clientPort, serverPort
		}
		sent[p.fromClient] += uint32(len(p.payload))
		require.NoError(t, tcp.SetNetworkLayerForChecksum(ip))
		buf := gopacket.NewSerializeBuffer()
		require.NoError(t, gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ip, tcp, gopacket.Payload(p.payload)))
		size := len(buf.Bytes())
		require.NoError(t, w.WritePacket(gopacket.CaptureInfo{Timestamp: time.UnixMilli(int64(i)), CaptureLength: size, Length: size}, buf.Bytes()))
	}
	return f.Name()
}
