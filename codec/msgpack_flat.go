package codec

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"slices"
	"unsafe"
)

// A flatStruct encodes and decodes a struct of scalars, strings and byte slices
// in one pass, without the library and with the same result. Most small
// messages are such structs, and the library would be the larger part of a
// call over shared memory. Its methods take the address of a struct of the type
// that it was made for.
type flatStruct struct {
	header []byte
	fields []flatField
}

type flatField struct {
	shape
	name   string
	key    string // name, encoded
	offset uintptr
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
			name:  name, key: string(appendString(nil, name)), offset: f.Offset,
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
	if err != nil || !bytes.Equal(want, s.append(nil, zero.UnsafePointer())) {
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

func (s *flatStruct) append(buf []byte, at unsafe.Pointer) []byte {
	buf = append(buf, s.header...)
	for i := range s.fields {
		f := &s.fields[i]
		buf = append(buf, f.key...)
		switch p := unsafe.Add(at, f.offset); f.kind {
		case reflect.Bool:
			buf = append(buf, codeFalse+*(*byte)(p))
		case reflect.Int:
			buf = appendInt(buf, int64(*(*int)(p)))
		case reflect.Uint:
			buf = appendUint(buf, uint64(*(*uint)(p)))
		case reflect.String:
			buf = appendString(buf, *(*string)(p))
		case reflect.Slice:
			buf = appendBytes(buf, *(*[]byte)(p))
		case reflect.Int8, reflect.Uint8:
			buf = append(buf, fixedCodes[f.kind], *(*byte)(p))
		case reflect.Int16, reflect.Uint16:
			buf = binary.BigEndian.AppendUint16(append(buf, fixedCodes[f.kind]), *(*uint16)(p))
		case reflect.Int32, reflect.Uint32, reflect.Float32:
			buf = binary.BigEndian.AppendUint32(append(buf, fixedCodes[f.kind]), *(*uint32)(p))
		default:
			buf = binary.BigEndian.AppendUint64(append(buf, fixedCodes[f.kind]), *(*uint64)(p))
		}
	}
	return buf
}

// fixedCodes has the kinds that the library always writes at their full width.
var fixedCodes = [...]byte{
	reflect.Int8: codeInt8, reflect.Int16: codeInt8 + 1, reflect.Int32: codeInt8 + 2, reflect.Int64: codeInt8 + 3,
	reflect.Uint8: codeUint8, reflect.Uint16: codeUint8 + 1, reflect.Uint32: codeUint8 + 2, reflect.Uint64: codeUint8 + 3,
	reflect.Float32: codeFloat32, reflect.Float64: codeFloat64,
}

// decode fills the struct from data. It gives up on anything but a map of known
// fields with values of the expected types. The general path then starts again,
// and has the last word on whether data is valid.
func (s *flatStruct) decode(data []byte, at unsafe.Pointer) bool {
	t, pairs, i := next(data, 0)
	if t != tokenMap || pairs > uint64(len(s.fields)) {
		return false
	}
	for p := range pairs {
		f := &s.fields[p]
		if end := i + len(f.key); end <= len(data) && string(data[i:end]) == f.key {
			i = end
		} else if f, i = s.findKey(data, i); f == nil {
			return false
		}
		t, n, end := next(data, i)
		if !f.set(unsafe.Add(at, f.offset), t, n, data[:end]) {
			return false
		}
		i = end
	}
	return i == len(data)
}

// findKey returns the field that the key at data[i:] names, if any, and the
// offset after the key.
func (s *flatStruct) findKey(data []byte, i int) (*flatField, int) {
	t, n, end := next(data, i)
	if t != tokenBytes {
		return nil, i
	}
	return s.find(data[end-int(n) : end]), end
}

// set stores at p the value that next found at the end of data.
func (f *flatField) set(p unsafe.Pointer, t token, n uint64, data []byte) bool {
	switch f.kind {
	case reflect.String:
		if t == tokenBytes || t == tokenNil {
			*(*string)(p) = string(data[len(data)-int(n):])
			return true
		}
		return false
	case reflect.Slice:
		return setBytes((*[]byte)(p), t, n, data)
	}
	if t != tokenNil && !f.takes(t, n) {
		return false
	}
	switch f.size {
	case 8:
		*(*uint64)(p) = n
	case 4:
		*(*uint32)(p) = uint32(n)
	case 2:
		*(*uint16)(p) = uint16(n)
	default:
		*(*uint8)(p) = uint8(n)
	}
	return true
}

// takes reports whether the low bits of n are a value of the scalar field.
func (f *flatField) takes(t token, n uint64) bool {
	switch f.kind {
	case reflect.Bool:
		return t == tokenBool
	case reflect.Float32:
		return t == tokenFloat32
	case reflect.Float64:
		return t == tokenFloat64
	}
	return (t == tokenUint || t == tokenNegative) && f.holds(t, n)
}

// setBytes reuses the room that b has, as the library does.
func setBytes(b *[]byte, t token, n uint64, data []byte) bool {
	switch {
	case t == tokenNil:
		*b = nil
	case t != tokenBytes:
		return false
	case *b != nil && uint64(cap(*b)) >= n:
		*b = append((*b)[:0], data[len(data)-int(n):]...)
	default:
		body := data[len(data)-int(n):]
		fresh := make([]byte, len(body))
		copy(fresh, body)
		*b = fresh
	}
	return true
}
