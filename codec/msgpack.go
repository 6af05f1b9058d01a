package codec

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// MessagePack is the codec named "msgpack". It follows the rules of
// github.com/vmihailenco/msgpack/v5, with its struct tags and marshalling
// interfaces: a struct is a map of its exported fields, and fields that the
// receiver does not know are skipped.
//
// Before it decodes anything it refuses input that
//   - is cut short, or has bytes after the value;
//   - nests arrays and maps more than 1,000 deep;
//   - holds an integer that does not fit its destination;
//   - would decode to more than about 16 MiB plus 32 times its own length.
//
// A type that decodes itself answers for its own memory. Encoding refuses
// values nested more than 1,000 deep, and so cyclic ones.
//
// It is fastest on structs whose fields are all of the predeclared boolean,
// integer, floating-point and string types, or []byte.
var MessagePack Codec = messagePack{}

const (
	maxDepth = 1000

	// A message may decode to memoryFloor + memoryPerByte × its length.
	memoryFloor   = 16 << 20
	memoryPerByte = 32
)

var errTooDeep = fmt.Errorf("value is nested more than %d deep", maxDepth)

type messagePack struct{}

func (messagePack) Name() string { return "msgpack" }

func (messagePack) Append(buf []byte, v any) ([]byte, error) {
	if v == nil {
		return append(buf, codeNil), nil
	}
	p := planFor(v)
	if at := unpack(v).data; p.flat != nil && at != nil {
		return p.flat.append(buf, at), nil
	}
	if p.unbounded && tooDeep(reflect.ValueOf(v), p.shape, 0, 0) {
		return buf, fmt.Errorf("codec: msgpack: encode %T: %w, or cyclic", v, errTooDeep)
	}
	out, err := libraryAppend(buf, v)
	if err != nil {
		return buf, fmt.Errorf("codec: msgpack: encode %T: %w", v, err)
	}
	return out, nil
}

func (messagePack) Unmarshal(data []byte, v any) error {
	rv := reflect.ValueOf(v)
	if rv.Kind() != reflect.Pointer || rv.IsNil() {
		return fmt.Errorf("codec: msgpack: cannot decode into %T: want a non-nil pointer", v)
	}
	p := planFor(v)
	if p.flat != nil && p.flat.decode(data, unpack(v).data) {
		return nil
	}
	target := p.shape.elem
	if e := rv.Elem(); e.Kind() == reflect.Interface && !e.IsNil() {
		target = planOf(e.Elem().Type()).shape // the library decodes into what it holds
	}
	opaque, err := check(data, target)
	if err == nil {
		err = libraryDecode(data, opaque, v)
	}
	if err != nil {
		return fmt.Errorf("codec: msgpack: decode %T: %w", v, err)
	}
	return nil
}

// An encoder is the library's encoder, writing to the end of a slice.
type encoder struct {
	lib *msgpack.Encoder
	buf []byte
}

var encoders = sync.Pool{New: func() any { return &encoder{lib: msgpack.NewEncoder(nil)} }}

func (e *encoder) Write(p []byte) (int, error) {
	e.buf = append(e.buf, p...)
	return len(p), nil
}

func (e *encoder) WriteByte(c byte) error {
	e.buf = append(e.buf, c)
	return nil
}

func libraryAppend(buf []byte, v any) (out []byte, err error) {
	defer panicToError(&err)
	e := encoders.Get().(*encoder)
	e.buf = buf
	e.lib.Reset(e)
	err = e.lib.Encode(v)
	out, e.buf = e.buf, nil
	encoders.Put(e)
	return out, err
}

// A decoder is the library's decoder, reading from a slice.
type decoder struct {
	bytes.Reader
	lib msgpack.Decoder

	// opaque holds the offsets, in order, of extension bodies that look like
	// maps. Asked for a map, the library steps over an extension's header and
	// parses its body, which check has not looked into.
	opaque []int
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

func (d *decoder) ReadByte() (byte, error) {
	if len(d.opaque) > 0 {
		if _, found := slices.BinarySearch(d.opaque, int(d.Size())-d.Len()); found {
			return 0, errExtensionAsMap
		}
	}
	return d.Reader.ReadByte()
}

func libraryDecode(data []byte, opaque []int, v any) (err error) {
	defer panicToError(&err)
	d := decoders.Get().(*decoder)
	d.Reset(data)
	d.opaque = opaque
	d.lib.Reset(d)
	err = d.lib.Decode(v)
	if err == nil && d.Len() > 0 {
		err = errors.New("the type's own decoder left part of the value unread")
	}
	// The library lends its scratch buffer to extension types, which may keep
	// it, so the buffer must not serve a second message.
	*d = decoder{}
	decoders.Put(d)
	return err
}

// panicToError stops the panics that the library raises on input that does not
// suit the destination, such as an array for the key of a map[any]int.
func panicToError(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("panic: %v", r)
	}
}
