package iwarp

import (
	"io"
	"testing"

	"github.com/ringrpc/ringrpc/transport/verbs"
)

// A player sends Writes with immediates, and spins for the peer's.
type player struct {
	*side
	write   []verbs.SendRequest
	receive []verbs.RecvRequest
	batch   [16]verbs.Completion
	sent    int
}

func newPlayers(b *testing.B, size int) (client, server *player) {
	c, s := pair(b, Config{}, Config{}, verbs.QueueConfig{})
	newPlayer := func(own, other *side) *player {
		own.expect(8)
		return &player{
			side: own,
			write: []verbs.SendRequest{{
				Op: verbs.OpWriteImm, SGEs: []verbs.SGE{{Buf: noise(size)}}, Remote: other.area(size, allRights).Remote(),
			}},
			receive: []verbs.RecvRequest{{SGEs: own.area(8, verbs.LocalWrite).sges()}},
		}
	}
	return newPlayer(c, s), newPlayer(s, c)
}

func (p *player) send() error {
	if p.write[0].Flags = verbs.Inline; p.sent%32 == 0 {
		p.write[0].Flags |= verbs.Signaled
	}
	p.sent++
	_, err := p.qp.PostSend(p.write)
	return err
}

// await spins, and keeps other's backlog moving.
func (p *player) await(other *player) error {
	for {
		if other.qp.(*queuePair).wantOut.Load() {
			if _, err := other.cq.Poll(nil); err != nil {
				return err
			}
		}
		if !p.cq.Ready() {
			continue
		}
		n, err := p.cq.Poll(p.batch[:])
		if err != nil {
			return err
		}
		for _, c := range p.batch[:n] {
			if c.Op == verbs.OpRecvImm {
				_, err := p.qp.PostRecv(p.receive)
				return err
			}
		}
	}
}

// BenchmarkEcho drives both ends from one goroutine, so it shows the processor
// time of a round trip, beside that of the same bytes over bare TCP.
func BenchmarkEcho(b *testing.B) {
	for name, size := range map[string]int{"64B": 64, "32KiB": 32 << 10, "256KiB": 256 << 10} {
		b.Run(name+"/iwarp", func(b *testing.B) {
			client, server := newPlayers(b, size)
			b.ReportAllocs()
			b.SetBytes(int64(2 * size))
			for b.Loop() {
				must(b, client.send())
				must(b, server.await(client))
				must(b, server.send())
				must(b, client.await(server))
			}
		})
		if size > 32<<10 {
			continue // a blocking write of more could wait for its own reader
		}
		b.Run(name+"/tcp", func(b *testing.B) {
			from, to := tcpPair(b)
			buf := noise(size)
			b.SetBytes(int64(2 * size))
			for b.Loop() {
				for range 2 {
					_, err := from.Write(buf)
					must(b, err)
					_, err = io.ReadFull(to, buf)
					must(b, err)
					from, to = to, from
				}
			}
		})
	}
}

func must(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}
