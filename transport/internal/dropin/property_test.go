//go:build linux

package dropin

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/transport"
)

var seeds = flag.Int("seeds", testnet.Scale(40, 4), "how many scripts TestSameAsTCP runs")

// TestSameAsTCP plays each seed's script on TCP and on ours, and compares all that
// the calls return. A comment that starts with "Listed" marks each place where a
// difference in docs/streams.md is left out of the comparison.
func TestSameAsTCP(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		for seed := range uint64(*seeds) {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				x, y := tcpPair(t)
				a, b := pairWith(t, n, transport.Config{
					RingSize: 2 * maxUnread, RecvQueue: []int{0, 4}[seed%2], DisableImmediates: seed%3 == 0, KeepAlive: -1,
				})
				require.Equal(t, play(t, seed, x, y), play(t, seed, a, b))
			})
		}
	})
}

// maxUnread is what both kinds of connection take while nobody reads.
const maxUnread = 16 << 10

// A stream's bytes repeat with a period that no buffer's size shares.
const period = 100003

var pattern = bytes.Repeat(randomBytes(9, period), 2)

// A player is one end, and what the script has done to it. The script knows only
// enough to avoid calls that would block for ever, and predicts no result.
type player struct {
	name string
	conn tcpConn
	peer *player

	written, read               int
	readExpired, writeExpired   bool
	readShut, writeShut, closed bool
}

func (p *player) unread() int { return p.peer.written - p.read }

type game struct {
	t    *testing.T
	rand *rand.Rand
	log  []string
}

func play(t *testing.T, seed uint64, a, b tcpConn) []string {
	g := &game{t: t, rand: rand.New(rand.NewPCG(seed, 0))}
	players := [2]*player{{name: "a", conn: a}, {name: "b", conn: b}}
	players[0].peer, players[1].peer = players[1], players[0]
	defer time.AfterFunc(patience, func() { _, _ = a.Close(), b.Close() }).Stop()
	const steps = 150
	for step := range steps {
		p := players[g.rand.IntN(2)]
		switch roll := g.rand.IntN(100); {
		case roll < 35:
			g.write(p, g.size())
		case roll < 70:
			g.read(p, g.size())
		case roll < 88:
			g.setDeadline(p)
		case roll < 91:
			g.overflow(p)
		case roll < 97 && step > steps/2, roll == 99 && step > steps/10:
			g.end(p)
		}
	}
	return g.log
}

func (g *game) size() int { return g.rand.IntN(1 << g.rand.IntN(15)) }

func (g *game) note(p *player, call string, n int, err error) {
	g.log = append(g.log, fmt.Sprintf("%s.%s: %d, %s", p.name, call, n, describe(err)))
}

// describe returns what a program could find out about err.
func describe(err error) string {
	e, ok := err.(*net.OpError) //nolint:errorlint // programs assert the type
	if !ok {
		return fmt.Sprint(err)
	}
	text := fmt.Sprintf("op %s, timeout %t", e.Op, e.Timeout())
	for _, target := range []error{net.ErrClosed, os.ErrDeadlineExceeded, syscall.EPIPE, syscall.ECONNRESET, io.EOF} {
		if errors.Is(err, target) {
			text += ", " + target.Error()
		}
	}
	return text
}

func (p *player) write(size int) (int, error) {
	n, err := p.conn.Write(pattern[p.written%period:][:size])
	p.written += n
	return n, err
}

func (g *game) write(p *player, size int) {
	switch refused := p.closed || p.writeShut || p.writeExpired; {
	case refused:
	case p.peer.closed:
		// Listed: TCP takes some bytes after the peer's Close before it fails, and its
		// reset may then destroy what the peer had written.
		g.drain(p)
		g.note(p, "Write until it fails", 0, flood(p.conn)())
		p.writeShut = true
		return
	case p.peer.readShut:
		return // whether its next Read finds the bytes is a race
	default:
		size = min(size, maxUnread-p.peer.unread()) // Listed: how much fits
	}
	n, err := p.write(size)
	g.note(p, fmt.Sprintf("Write(%d)", size), n, err)
}

// take reads size bytes, and checks them. Neither kind says how many Reads that takes.
func (g *game) take(p *player, size int) (int, error) {
	got := make([]byte, size)
	n, err := io.ReadFull(p.conn, got)
	if !bytes.Equal(got[:n], pattern[p.read%period:][:n]) {
		g.t.Errorf("%s read wrong bytes at %d on a %T", p.name, p.read, p.conn)
	}
	p.read += n
	return n, err
}

func (g *game) read(p *player, size int) {
	var n int
	var err error
	switch {
	case size > 0 && p.unread() > 0:
		n, err = g.take(p, min(size, p.unread()))
	case size == 0 || p.closed || p.readExpired || p.readShut || p.peer.writeShut || p.peer.closed:
		n, err = p.conn.Read(make([]byte, size))
	default:
		done := start(func() (err error) {
			n, err = p.conn.Read(make([]byte, 1))
			return err
		})
		time.Sleep(time.Duration(g.rand.IntN(300)) * time.Microsecond)
		g.wake(p)
		err = await(g.t, done)
		p.read += n
	}
	g.note(p, fmt.Sprintf("Read(%d)", size), n, err)
}

// wake ends p's blocked Read in one of the ways that there are.
func (g *game) wake(p *player) {
	switch roll := g.rand.IntN(100); {
	case roll < 1:
		g.close(p)
	case roll < 2:
		g.closeRead(p)
	case roll < 3:
		g.close(p.peer)
	case roll < 5:
		g.closeWrite(p.peer)
	case roll < 80 && !p.peer.writeExpired:
		g.write(p.peer, 1+g.size())
	default:
		p.readExpired = true
		g.note(p, "SetReadDeadline(soon)", 0, p.conn.SetReadDeadline(time.Now().Add(time.Duration(g.rand.IntN(1000))*time.Microsecond)))
	}
}

func (g *game) setDeadline(p *player) {
	when := g.rand.IntN(5)
	at, expired := []time.Time{past, time.Now().Add(time.Hour), {}, {}, {}}[when], when == 0
	var err error
	which := g.rand.IntN(3)
	switch which {
	case 0:
		err, p.readExpired = p.conn.SetReadDeadline(at), expired
	case 1:
		err, p.writeExpired = p.conn.SetWriteDeadline(at), expired
	default:
		err, p.readExpired, p.writeExpired = p.conn.SetDeadline(at), expired, expired
	}
	g.note(p, fmt.Sprintf("SetDeadline(kind %d, time %d)", which, when), 0, err)
}

// overflow writes until a deadline. If a count were wrong, the peer would then hang
// or find the wrong bytes.
func (g *game) overflow(p *player) {
	if p.closed || p.writeShut || p.peer.closed || p.peer.readShut {
		return
	}
	err := p.conn.SetWriteDeadline(time.Now().Add(time.Millisecond))
	for p.writeExpired = true; err == nil; {
		_, err = p.write(period)
	}
	g.note(p, "Write until the deadline", 0, err) // Listed: how much fits
	g.drain(p.peer)
}

func (g *game) drain(p *player) {
	if p.closed {
		return
	}
	err := p.conn.SetReadDeadline(time.Time{})
	for p.readExpired = false; err == nil && p.unread() > 0; {
		_, err = g.take(p, min(p.unread(), period))
	}
	g.note(p, "Read the rest", p.unread(), err)
}

func (g *game) end(p *player) {
	[]func(*player){g.closeWrite, g.closeWrite, g.closeRead, g.close}[g.rand.IntN(4)](p)
}

// connected hides the error of a shutdown on a socket that both ends have finished.
// Listed: ours succeeds.
func connected(err error) error {
	if errors.Is(err, syscall.ENOTCONN) {
		return nil
	}
	return err
}

func (g *game) closeWrite(p *player) {
	p.writeShut = true
	g.note(p, "CloseWrite", 0, connected(p.conn.CloseWrite()))
}

func (g *game) closeRead(p *player) {
	if p.unread() > 0 {
		g.drain(p) // whether bytes on their way come before the EOF is a race
	}
	p.readShut = true
	g.note(p, "CloseRead", 0, connected(p.conn.CloseRead()))
}

func (g *game) close(p *player) {
	if p.unread() > 0 {
		g.drain(p) // Listed: TCP resets a connection that is closed with bytes unread
	}
	p.closed = true
	g.note(p, "Close", 0, p.conn.Close())
}
