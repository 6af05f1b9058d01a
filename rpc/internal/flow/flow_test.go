package flow

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// A pipe is a window with a sender that keeps to the rules.
type pipe struct {
	Window
	credit  int64
	next    int64 // the cost of the message that the sender wants to send
	asked   bool
	inbox   []int64
	reading bool
}

func (p *pipe) send(t *testing.T, r *rand.Rand, largest int) {
	if p.next == 0 {
		p.next, p.asked = Cost(r.IntN(largest>>r.IntN(16))), false
	}
	if p.credit >= p.next {
		require.True(t, p.Arrive(p.next))
		p.inbox, p.credit, p.next = append(p.inbox, p.next), p.credit-p.next, 0
	} else if !p.asked {
		p.asked = true
		require.True(t, p.Ask(p.next))
		p.credit += p.Grant(p.reading)
	}
}

func (p *pipe) read() (got bool) {
	if got = len(p.inbox) > 0; got {
		p.Read(p.inbox[0])
		p.inbox = p.inbox[1:]
	}
	p.reading = !got
	p.credit += p.Grant(p.reading)
	return got
}

func TestWindowsStayBoundedAndNeverStall(t *testing.T) {
	const size, growth, largest = 1 << 10, 1 << 16, 1 << 20
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 0))
		reserve := NewReserve(growth, Cost(largest))
		pipes := make([]pipe, 5)
		for i := range pipes {
			pipes[i] = pipe{Window: NewWindow(size, reserve, func() {}), credit: size}
		}
		for range 2000 {
			if p := &pipes[r.IntN(len(pipes))]; r.IntN(3) > 0 {
				p.send(t, r, largest)
			} else {
				p.read()
			}
			var held int64
			for i := range pipes {
				held += pipes[i].credit + pipes[i].unread
			}
			require.LessOrEqual(t, held, int64(len(pipes))*size+growth+Cost(largest))
		}
		moved := map[int]bool{}
		for range 4 * len(pipes) {
			for i := range pipes {
				for pipes[i].read() {
					moved[i] = true
				}
				pipes[i].send(t, r, largest)
			}
		}
		require.Len(t, moved, len(pipes))
		for i := range pipes {
			pipes[i].Close()
		}
		require.EqualValues(t, growth, reserve.growth)
		require.Equal(t, Cost(largest), reserve.lendable)
	}
}

func TestLargeMessagesWaitForAReaderAndTakeTurns(t *testing.T) {
	reserve, retried := NewReserve(0, 1000), make(chan struct{})
	a, b := NewWindow(100, reserve, nil), NewWindow(100, reserve, func() { close(retried) })
	require.False(t, a.Arrive(101))
	require.True(t, a.Ask(1000))
	require.False(t, a.Ask(1000))
	require.Zero(t, a.Grant(false))
	require.EqualValues(t, 900, a.Grant(true))

	require.True(t, b.Ask(500))
	require.Zero(t, b.Grant(true))
	require.True(t, a.Arrive(1000))
	a.Read(1000)
	<-retried
	require.EqualValues(t, 400, b.Grant(true))

	// A sender that keeps its credit cannot build on it.
	require.True(t, b.Arrive(Cost(0)))
	b.Read(Cost(0))
	require.True(t, b.Ask(1000))
	require.Zero(t, b.Grant(true))
}
