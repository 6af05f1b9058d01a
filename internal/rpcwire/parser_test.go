package rpcwire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A record is a frame with the Data that follows it joined on.
type record struct {
	Header
	fields string // encoded
	size   uint64
	body   string
}

type recorder []record

func (r *recorder) Frame(f *Frame) error {
	if n := len(*r); n > 0 && f.Type == Data && (*r)[n-1].ID == f.ID && (*r)[n-1].Type.carriesMessage() {
		(*r)[n-1].body += string(f.Chunk)
	} else {
		*r = append(*r, record{f.Header, string(f.Fields.Append(nil)), f.Size, string(f.Chunk)})
	}
	return nil
}

// parse feeds input in pieces, and wipes each as a ring would be reused.
func parse(input []byte, piece int) (r recorder, between bool, err error) {
	var p Parser
	for in := range slices.Chunk(bytes.Clone(input), piece) {
		if err := p.Feed(in, &r); err != nil {
			return r, false, err
		}
		clear(in)
	}
	return r, p.Between(), nil
}

var everyField = Fields{
	Size: 9, Timeout: 1<<64 - 1, Method: []byte("m"), Codec: []byte("c"), Metadata: AppendPair(nil, "k", ""),
	Code: 3, Text: []byte("t"), Details: AppendPair(nil, "", "v"), Credit: 4,
	MaxMessage: 5, MaxCalls: 6, MaxBuffered: 7, StreamWindow: 8,
}

var first = Header{Type: Request, Flags: OneWay, Method: 0x102, ID: ID{Slot: 0x304, Generation: 0x5060708}}

func sample() []byte {
	b := first.Append([]byte(Preface), &everyField, []byte("abc"))
	b = Header{Type: Data, ID: first.ID}.Append(b, nil, []byte("defghi"))
	b = Header{Type: 99}.Append(b, &Fields{Code: 1}, []byte("skipped"))
	return Header{Type: Cancel}.Append(b, nil, []byte("skipped"))
}

// A release talks to every earlier one, so these bytes never change.
func TestEncodingIsFixed(t *testing.T) {
	want := "03 02 0201 0403 08070605 3400 01000000" +
		"010109 020affffffffffffffffff01 03016d 040163 0503016b00 060103 070174 0803000176 090104 0a0105 0b0106 0c0107 0d0108 78"
	require.Equal(t, strings.ReplaceAll(want, " ", ""), hex.EncodeToString(first.Append(nil, &everyField, []byte("x"))))
	for i, name := range strings.Fields("Settings Define Request Reply Data Cancel Message Window Ask Headers CloseSend MoveAway Goodbye") {
		require.Equal(t, name, Type(i+1).String())
	}
}

func TestInputMayBeCutAnywhere(t *testing.T) {
	for piece := 1; piece <= len(sample()); piece++ {
		got, between, err := parse(sample(), piece)
		require.NoError(t, err)
		require.True(t, between)
		require.Equal(t, recorder{
			{first, string(everyField.Append(nil)), 9, "abcdefghi"},
			{Header{Type: 99}, "", 7, ""},
			{Header{Type: Cancel}, "", 7, ""},
		}, got)
	}
	_, between, err := parse(sample()[:len(sample())-1], 10)
	require.NoError(t, err)
	require.False(t, between)
}

type handlerFunc func(*Frame) error

func (h handlerFunc) Frame(f *Frame) error { return h(f) }

func TestRewritingTheInputChangesNothingThatWasChecked(t *testing.T) {
	input, stop := sample(), errors.New("stop")
	err := new(Parser).Feed(input, handlerFunc(func(f *Frame) error {
		clear(input)
		require.Equal(t, first, f.Header)
		require.Equal(t, everyField, *f.Fields)
		return stop
	}))
	require.Equal(t, stop, err)
}

func withFields(fields []byte, bodyLen int) []byte {
	head := append(Start(nil), fields...)
	first.Seal(head, bodyLen)
	return append([]byte(Preface), head...)
}

var malformed = map[string][]byte{
	"does not speak":          []byte("\x16\x03\x01 a TLS client's hello"),
	"claims 1048577 bytes":    withFields(nil, MaxBody+1),
	"runs past the end":       withFields([]byte{3, 2, 'm'}, 0),
	"field 1 is not a number": withFields([]byte{1, 2, 1, 1}, 0),
	"name is longer":          withFields(AppendBytes(nil, TagCodec, make([]byte, MaxName+1)), 0),
	"middle of a pair":        withFields(AppendBytes(nil, TagDetails, "\x01k"), 0),
	"longer than its message": withFields(AppendNumber(nil, TagSize, 1), 2),
}

func TestMalformedInput(t *testing.T) {
	for want, input := range malformed {
		frames, _, err := parse(input, len(input))
		require.ErrorContains(t, err, want)
		require.Empty(t, frames)
	}
}

func FuzzParser(f *testing.F) {
	f.Add(sample(), uint8(3))
	for _, input := range malformed {
		f.Add(input, uint8(0))
	}
	f.Fuzz(func(t *testing.T, input []byte, piece uint8) {
		whole, wholeBetween, wholeErr := parse(input, len(input)+1)
		cut, cutBetween, cutErr := parse(input, int(piece)+1)
		require.Equal(t, whole, cut)
		require.Equal(t, wholeBetween, cutBetween)
		require.Equal(t, wholeErr, cutErr)
	})
}

func FuzzFields(f *testing.F) {
	f.Add(everyField.Append(nil))
	f.Fuzz(func(t *testing.T, input []byte) {
		var once, twice Fields
		if once.Decode(input) != nil {
			return
		}
		encoded := once.Append(nil)
		require.LessOrEqual(t, len(encoded), len(input))
		require.NoError(t, twice.Decode(encoded))
		require.Equal(t, encoded, twice.Append(nil))
		size := 0
		for key, value := range Pairs(once.Metadata) {
			size += len(AppendPair(nil, string(key), value))
		}
		require.LessOrEqual(t, size, len(once.Metadata))
	})
}
