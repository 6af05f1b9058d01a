package framing

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

var errInterrupted = errors.New("interrupted")

// A wire takes or gives so many bytes, and then fails.
type wire struct {
	bytes.Buffer
	budget int
}

func (w *wire) Write(head, body []byte, _ <-chan struct{}) (n int, err error) {
	for _, p := range [][]byte{head, body} {
		if len(p) > w.budget {
			p, err = p[:w.budget], errInterrupted
		}
		w.Buffer.Write(p)
		w.budget, n = w.budget-len(p), n+len(p)
	}
	return n, err
}

func (w *wire) Read(p []byte, _ <-chan struct{}) (int, error) {
	if w.budget == 0 {
		return 0, errInterrupted
	}
	n, err := w.Buffer.Read(p[:min(len(p), w.budget)])
	w.budget -= n
	return n, err
}

const plenty = 1 << 30

// receiveAll returns the messages and the error that ends them. The stream is
// interrupted after each step bytes.
func receiveAll(t *testing.T, stream []byte, step, limit int) (msgs []string, err error) {
	w := &wire{Buffer: *bytes.NewBuffer(stream), budget: step}
	for r := NewReceiver(w); ; {
		switch msg, err := r.Receive(t.Context(), nil, limit); {
		case err == nil:
			require.LessOrEqual(t, len(msg), limit)
			msgs = append(msgs, string(msg))
		case errors.Is(err, errInterrupted):
			w.budget = step
		case errors.Is(err, ErrTooLarge):
			msgs = append(msgs, "too large")
		default:
			return msgs, err
		}
	}
}

func TestBytesOnTheWire(t *testing.T) {
	w := &wire{budget: plenty}
	_, err := NewSender(w).Send(t.Context(), [][]byte{[]byte("hi"), nil})
	require.NoError(t, err)
	require.Equal(t, "RRM\x01"+"\x00\x00\x02hi\x02"+"\x00\x00\x00\x02", w.String())
}

func TestWhatAReceiverMakesOfAStream(t *testing.T) {
	for _, c := range []struct {
		stream string
		msgs   []string
		end    string
	}{
		{"", nil, "EOF"},
		{"RRM\x01\x00\x00\x01a\x01\x00\x00\x01b\x02", []string{"ab"}, "EOF"},
		{"RRM\x01\x00\x00\x01a\x01\x00\x00\x00\x00\x00\x00\x01b\x02", []string{"b"}, "EOF"},
		{"RRM\x01\x00\x00\x01a\x80\x00\x00\x01b\x02", []string{"b"}, "EOF"},
		{"RRM\x01\x00\x00\x02aa\x01\x00\x00\x02aa\x02\x00\x00\x01b\x02", []string{"too large", "b"}, "EOF"},
		{"RRM\x01\x00\x00\x01a\x01", nil, "inside a message"},
		{"RRM\x01\x00", nil, "inside a message"},
		{"RRM\x01\x00\x00\x01a\x03", nil, "the mark 3"},
		{"RRM\x02", nil, "version 2"},
		{"\x1b[2J", nil, `"\x1b[2J"`},
	} {
		for _, step := range []int{1, 3, plenty} {
			msgs, err := receiveAll(t, []byte(c.stream), step, 3)
			require.Equal(t, c.msgs, msgs, "%q", c.stream)
			require.ErrorContains(t, err, c.end, "%q", c.stream)
		}
	}
}

func TestASenderCanBeInterruptedAnywhere(t *testing.T) {
	content := make([]byte, 2*maxChunk+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	for _, sizes := range [][]int{{0, 5, 0, 1}, {maxCopied, maxCopied + 1}, {2*maxChunk + 1, 1}, {maxChunk, maxChunk + 1}} {
		// The places where a chunk begins, and some bytes either side.
		var msgs [][]byte
		edges := []int{0, len(preamble)}
		for _, size := range sizes {
			msgs = append(msgs, content[:size])
			for first := true; first || size > 0; first, size = false, size-maxChunk {
				edges = append(edges, edges[len(edges)-1]+min(size, maxChunk)+overhead)
			}
		}
		for _, edge := range edges {
			for budget := max(edge-2, 0); budget <= edge+4; budget++ {
				w := new(wire)
				s := NewSender(w)
				var want []string
				for _, w.budget = range []int{budget, budget % 3, plenty} { // the second may stop inside the repair
					n, err := s.Send(t.Context(), msgs)
					require.Equal(t, n < len(msgs), err != nil)
					for _, msg := range msgs[:n] {
						want = append(want, string(msg))
					}
				}
				got, err := receiveAll(t, w.Bytes(), 100003, MaxMessage)
				require.Equal(t, io.EOF, err)
				require.True(t, slices.Equal(want, got), "sizes %v, stopped after %d bytes", sizes, budget)
			}
		}
	}
}

// How a stream is cut into reads must make no difference.
func FuzzReceiver(f *testing.F) {
	f.Add([]byte("\x00\x00\x01a\x01\x00\x00\x01b\x02\x00\x00\x00\x00\x00\x00\x01a\x80"), uint8(0))
	f.Add([]byte("\xff\xff\xffa"), uint8(2))
	f.Fuzz(func(t *testing.T, chunks []byte, step uint8) {
		stream := append([]byte(preamble), chunks...)
		want, wantErr := receiveAll(t, stream, plenty, 20)
		got, err := receiveAll(t, stream, int(step)+1, 20)
		require.Equal(t, want, got)
		require.EqualError(t, err, wantErr.Error())
	})
}
