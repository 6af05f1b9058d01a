package rpc_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/rpcwire"
	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/rpc/internal/bulkwire"
)

// A bulkWire is a wire that also works the Bulk field.
type bulkWire struct {
	*wire
	offers   [][]byte // of requests
	messages []bulkwire.Message
}

func bulkGreeting(terms bulkwire.Terms) []byte {
	return join([]byte(rpcwire.Preface), frame(rpcwire.Settings, 0, 0,
		&fields{MaxMessage: 1 << 20, MaxCalls: 16, MaxBuffered: 1 << 30, StreamWindow: 64 << 10, Bulk: []byte{byte(terms)}}, nil))
}

func bulkMessage(m bulkwire.Message) []byte {
	return frame(rpcwire.Bulk, 0, 0, &fields{Bulk: m.Append(nil)}, nil)
}

func (w *bulkWire) Frame(f *rpcwire.Frame) error {
	field := join(f.Fields.Bulk)
	switch f.Type {
	case rpcwire.Request:
		w.offers = append(w.offers, field)
	case rpcwire.Bulk:
		m, err := bulkwire.ParseMessage(field)
		w.messages = append(w.messages, m)
		return err
	}
	return nil
}

func (w *bulkWire) readUntil(enough func() bool) {
	for buf := make([]byte, 64<<10); !enough(); {
		n, err := w.Read(buf)
		require.NoError(w.t, err)
		require.NoError(w.t, w.parser.Feed(buf[:n], w))
	}
}

func (w *bulkWire) nextOffer() bulkwire.Offer {
	w.readUntil(func() bool { return len(w.offers) > 0 })
	offers, err := bulkwire.ParseOffers(w.offers[0])
	require.NoError(w.t, err)
	w.offers = w.offers[1:]
	return offers[0]
}

func (w *bulkWire) nextMessage() bulkwire.Message {
	w.readUntil(func() bool { return len(w.messages) > 0 })
	m := w.messages[0]
	w.messages = w.messages[1:]
	return m
}

// A new registration would show as a new key.
func TestBulkRegistersNothingInTheSteadyState(t *testing.T) {
	eachRing(t, func(t *testing.T, n network) {
		const calls = 5
		c, accept := scriptedServer(t, n)
		result := async(func() (err error) {
			for i := 0; i < calls && err == nil; i++ {
				err = send(patient(t), c, "any", nil, rpc.WithBulk(rpc.LendBytes(readable, pattern(i, 5000))))
			}
			return err
		})
		w := &bulkWire{wire: accept()}
		w.send(bulkGreeting(bulkwire.Spoken | bulkwire.Direct))
		first := w.nextOffer()
		require.EqualValues(t, 5000, first.Handle.Len())
		require.Equal(t, bulkwire.Refused, w.ask(bulkwire.Message{Kind: bulkwire.Read, Loan: first.Loan, Len: 1}).Kind)
		for i := range uint32(calls) {
			if i > 0 {
				require.Equal(t, first.Handle, w.nextOffer().Handle)
			}
			w.send(rpcwire.Header{Type: rpcwire.Reply, ID: rpcwire.ID{Generation: i + 1}}.Append(nil, nil, nil))
		}
		require.NoError(t, receive(t, result))
	})
}

func (w *bulkWire) ask(m bulkwire.Message) bulkwire.Message {
	w.send(bulkMessage(m))
	return w.nextMessage()
}

func TestLenderChecksWhatIsAskedInTheStream(t *testing.T) {
	c, accept := scriptedServer(t, bestNetwork())
	result := async(func() error {
		return send(patient(t), c, "any", nil, rpc.WithBulk(rpc.LendBytes(readable, []byte("open")), rpc.LendBytes(writable, []byte("shut"))))
	})
	w := &bulkWire{wire: accept()}
	w.send(bulkGreeting(bulkwire.Spoken))
	loan := w.nextOffer().Loan
	good := bulkwire.Message{Kind: bulkwire.Read, Loan: loan, Offset: 1, Len: 3}
	w.send(bulkMessage(bulkwire.Message{Kind: 99}), bulkMessage(bulkwire.Message{Kind: bulkwire.Done, Round: 7}))
	for _, bad := range []bulkwire.Message{
		{Kind: bulkwire.Read, Loan: loan, Offset: 1, Len: 4},
		{Kind: bulkwire.Read, Loan: loan, Offset: 1<<64 - 1, Len: 2},
		{Kind: bulkwire.Read, Loan: loan + 1, Len: 1},
		{Kind: bulkwire.Read, Loan: loan + 2, Len: 1},
		{Kind: bulkwire.Write, Loan: loan, Data: []byte("x")},
		{Kind: bulkwire.Write, Loan: loan + 1, Offset: 4, Data: []byte("x")},
	} {
		require.Equal(t, bulkwire.Refused, w.ask(bad).Kind, "%+v", bad)
	}
	require.Equal(t, "pen", string(w.ask(good).Data))
	w.send(frame(rpcwire.Reply, 0, 0, nil, nil))
	require.NoError(t, receive(t, result))
	require.Equal(t, bulkwire.Refused, w.ask(good).Kind)
}

func TestBulkNeedsAPeerThatKnowsIt(t *testing.T) {
	c, accept := scriptedServer(t, bestNetwork())
	result := async(func() error {
		return send(patient(t), c, "any", nil, rpc.WithBulk(rpc.LendBytes(readable, []byte("x"))))
	})
	accept().send(greeting)
	requireCode(t, rpc.Unimplemented, receive(t, result))
}

func TestBadBulkFieldsCostOnlyTheirConnection(t *testing.T) {
	s := serveBulk(t, bestNetwork())
	call := func(offers []byte) []byte {
		return frame(rpcwire.Request, 0, 0, &fields{Method: []byte("copy"), Codec: []byte("raw"), Bulk: offers}, nil)
	}
	for _, bad := range [][]byte{call([]byte{1}), frame(rpcwire.Bulk, 0, 0, nil, nil)} {
		w := s.dialWire()
		w.send(bulkGreeting(bulkwire.Spoken), bad)
		w.awaitEnd()
	}
	w := &bulkWire{wire: s.dialWire()}
	w.send(bulkGreeting(bulkwire.Spoken), call([]byte{1, 1, 4, 0, 2, 2, 4, 0}))
	w.send(bulkMessage(bulkwire.Message{Kind: bulkwire.Done, Round: w.nextMessage().Round, Data: []byte("too long")}))
	w.awaitEnd()

	c := s.dial()
	copies(t, c, []byte("unharmed"))
	s.awaitIdle(c)
}
