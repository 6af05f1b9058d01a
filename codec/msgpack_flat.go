package codec

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"reflect"
	"slices"
)

// A flatStruct encodes and decodes a struct of scalars, strings and byte slices
// in one pass, without the library and with the same result. Most small
// messages are such structs, and the library would be the larger part of a
// call over shared memory.
type flatStruct struct {
	header []byte
	fields []flatField
}

type flatField struct {
	shape
	name  string
	key   []byte // name, encoded
	index int
}

// newFlatStruct returns nil unless t is a flat struct or a pointer to one.
func newFlatStruct(t reflect.Type) *flatStruct {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || implementsAny(t, ownEncoders) || implementsAny(t, ownDecoders) {
		return nil
	}
	s := new(flatStruct)
	for f := range t.Fields() {
		name, options := parseTag(f)
		if len(options) > 0 || f.Anonymous {
			return nil
		}
		if name == "-" || !f.IsExported() {
			continue
		}
		if !isFlat(f.Type) || s.find([]byte(name)) != nil {
			return nil
		}
		s.fields = append(s.fields, flatField{
			shape: shape{kind: f.Type.Kind(), size: uint64(f.Type.Size())},
			name:  name, key: appendString(nil, name), index: f.Index[0],
		})
	}
	if n := len(s.fields); n < 16 {
		s.header = []byte{codeFixMap + byte(n)}
	} else {
		s.header = binary.BigEndian.AppendUint16([]byte{codeMap16}, uint16(n))
	}

	// An encoder that was registered with the library shows only in its output.
	zero := reflect.New(t)
	want, err := libraryAppend(nil, zero.Interface())
	if err != nil || !bytes.Equal(want, s.append(nil, zero.Elem())) {
		return nil
	}
	return s
}

func isFlat(t reflect.Type) bool {
	k := t.Kind()
	scalar := k >= reflect.Bool && k <= reflect.Float64 && k != reflect.Uintptr || k == reflect.String
	return scalar && t.PkgPath() == "" || t == reflect.TypeFor[[]byte]()
}

func (s *flatStruct) find(name []byte) *flatField {
	i := slices.IndexFunc(s.fields, func(f flatField) bool { return f.name == string(name) })
	if i < 0 {
		return nil
	}
	return &s.fields[i]
}

func (s *flatStruct) append(buf []byte, v reflect.Value) []byte {
	buf = append(buf, s.header...)
	for i := range s.fields {
		f := &s.fields[i]
		buf = f.append(append(buf, f.key...), v.Field(f.index))
	}
	return buf
}

func (f *flatField) append(buf []byte, v reflect.Value) []byte {
	log := byte(bits.TrailingZeros64(f.size))
	switch f.kind {
	case reflect.Bool:
		if v.Bool() {
			return append(buf, codeTrue)
		}
		return append(buf, codeFalse)
	case reflect.Int:
		return appendInt(buf, v.Int())
	case reflect.Uint:
		return appendUint(buf, v.Uint())
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return appendCode(buf, codeInt8, log, uint64(v.Int()))
	case reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return appendCode(buf, codeUint8, log, v.Uint())
	case reflect.Float32:
		return binary.BigEndian.AppendUint32(append(buf, codeFloat32), math.Float32bits(float32(v.Float())))
	case reflect.Float64:
		return binary.BigEndian.AppendUint64(append(buf, codeFloat64), math.Float64bits(v.Float()))
	case reflect.String:
		return appendString(buf, v.String())
	}
	return appendBytes(buf, v.Bytes())
}

// decode fills v from data. It gives up on anything but a map of known fields
// with values of the expected types. The general path then starts again, and
// has the last word on whether data is valid.
func (s *flatStruct) decode(data []byte, v reflect.Value) bool {
	t, pairs, i := next(data, 0)
	if t != tokenMap || pairs > uint64(len(s.fields)) {
		return false
	}
	for p := range pairs {
		f := &s.fields[p]
		if bytes.HasPrefix(data[i:], f.key) {
			i += len(f.key)
		} else {
			t, n, end := next(data, i)
			if t != tokenBytes {
				return false
			}
			if f, i = s.find(data[end-int(n):end]), end; f == nil {
				return false
			}
		}
		t, n, end := next(data, i)
		if !f.set(v.Field(f.index), t, n, data[:end]) {
			return false
		}
		i = end
	}
	return i == len(data)
}

// set stores in v the value that next found at the end of data.
func (f *flatField) set(v reflect.Value, t token, n uint64, data []byte) bool {
	integer := (t == tokenUint || t == tokenNegative) && f.holds(t, n)
	switch {
	case integer && v.CanInt():
		v.SetInt(int64(n))
	case integer && v.CanUint():
		v.SetUint(n)
	case t == tokenBytes && f.kind == reflect.String:
		v.SetString(string(data[len(data)-int(n):]))
	case t == tokenBytes && f.kind == reflect.Slice:
		b := v.Bytes()
		if b == nil {
			b = []byte{}
		}
		v.SetBytes(append(b[:0], data[len(data)-int(n):]...))
	case t == tokenNil:
		v.SetZero()
	case t == tokenBool && f.kind == reflect.Bool:
		v.SetBool(n != 0)
	case t == tokenFloat32 && f.kind == reflect.Float32:
		v.SetFloat(float64(math.Float32frombits(uint32(n))))
	case t == tokenFloat64 && f.kind == reflect.Float64:
		v.SetFloat(math.Float64frombits(n))
	default:
		return false
	}
	return true
}
