package codec

import (
	"errors"
	"fmt"
	"reflect"
)

var errExtensionAsMap = errors.New("found an extension where a map belongs")

// mapOverhead is roughly what a Go map takes before it has entries.
const mapOverhead = 48

// A level is an array or map that check is inside.
type level struct {
	left  uint64 // values still to come; a pair counts as two
	isMap bool
	into  *shape
	field *shape // of a struct: the field that the last key named
}

// check walks data, without recursion, beside the shape of its destination, and
// reports whether the library can safely be left to decode it. It returns the
// offsets for decoder.opaque.
func check(data []byte, root *shape) (opaque []int, err error) {
	var shallow [8]level
	outer := shallow[:0]
	in := level{left: 1, into: &shape{kind: reflect.Array, elem: root}}
	limit := memoryFloor + memoryPerByte*uint64(len(data))
	var memory uint64

	for i := 0; ; {
		for in.left == 0 {
			if len(outer) == 0 {
				if i < len(data) {
					return nil, fmt.Errorf("%d bytes follow the value", len(data)-i)
				}
				return opaque, nil
			}
			in, outer = outer[len(outer)-1], outer[:len(outer)-1]
		}
		t, n, end := next(data, i)
		var body []byte
		if t == tokenBytes || t == tokenExt {
			body = data[end-int(n) : end]
		}
		s := in.step(body)
		for t != tokenNil && s.kind == reflect.Pointer {
			s = s.elem
			memory += s.size
		}
		if s.ownDecode {
			s = anyShape
		}

		switch t {
		case tokenBad:
			return nil, fmt.Errorf("value at byte %d is invalid or cut short", i)
		case tokenUint, tokenNegative:
			if !s.holds(t, n) {
				return nil, fmt.Errorf("integer at byte %d does not fit in %v", i, s.typ)
			}
		case tokenExt:
			if s.kind == reflect.Map {
				return nil, errExtensionAsMap
			}
			if len(body) > 0 && startsMap(body[0]) {
				opaque = append(opaque, end-len(body))
			}
		case tokenArray, tokenMap:
			inner := level{left: n, isMap: t == tokenMap, into: s}
			if inner.isMap {
				inner.left *= 2
			}
			if inner.left > uint64(len(data)-end) {
				return nil, fmt.Errorf("value at byte %d declares %d elements in %d bytes", i, n, len(data)-end)
			}
			if len(outer) == maxDepth {
				return nil, errTooDeep
			}
			memory += inner.memory(n)
			outer, in = append(outer, in), inner
		}
		if memory > limit {
			return nil, fmt.Errorf("%d bytes would decode to more than %d bytes of memory", len(data), limit)
		}
		i = end
	}
}

func startsMap(c byte) bool {
	return c&0xf0 == codeFixMap || c&^1 == codeMap16 || c == codeNil
}

// step moves on by one value, whose body is given if it has one, and returns
// the shape that the value is decoded into.
func (l *level) step(body []byte) *shape {
	isKey := l.isMap && l.left%2 == 0
	l.left--
	switch s := l.into; s.kind {
	case reflect.Interface:
		return anyShape
	case reflect.Slice, reflect.Array:
		return s.elem
	case reflect.Map:
		if isKey {
			return s.key
		}
		return s.elem
	case reflect.Struct:
		switch {
		case isKey:
			l.field = s.byName[string(body)]
		case l.field != nil:
			return l.field
		case !l.isMap && l.left < uint64(len(s.fields)):
			return s.fields[len(s.fields)-1-int(l.left)].shape
		}
	}
	return skipped
}

// memory estimates what the level's n elements or pairs take once decoded,
// leaving out what they point to.
func (l *level) memory(n uint64) uint64 {
	switch s := l.into; s.kind {
	case reflect.Interface:
		if l.isMap {
			return mapOverhead + 2*n*(2*anyShape.size)
		}
		return uint64(reflect.TypeFor[[]any]().Size()) + n*anyShape.size
	case reflect.Slice:
		return n * s.elem.size
	case reflect.Map:
		return mapOverhead + 2*n*(s.key.size+s.elem.size) // tables are up to half empty
	case reflect.Struct:
		return s.embedded
	}
	return 0
}

// tooDeep reports whether v nests beyond maxDepth, as every cyclic value does.
// The library would follow a cycle until the stack overflowed, which cannot be
// recovered from. hops counts pointers and interfaces since the last container,
// for they can form a cycle by themselves.
func tooDeep(v reflect.Value, s *shape, depth, hops int) bool {
	if s.ownEncode {
		return false
	}
	switch s.kind {
	case reflect.Pointer:
		return !v.IsNil() && (hops > maxDepth || tooDeep(v.Elem(), s.elem, depth, hops+1))
	case reflect.Interface:
		return !v.IsNil() && tooDeep(v.Elem(), planOf(v.Elem().Type()).shape, depth, hops+1)
	case reflect.Slice, reflect.Array:
		if s.elem.kind == reflect.Uint8 || s.kind == reflect.Slice && v.IsNil() {
			return false
		}
		for i := 0; i < v.Len() && depth < maxDepth; i++ {
			if tooDeep(v.Index(i), s.elem, depth+1, 0) {
				return true
			}
		}
	case reflect.Map:
		if v.IsNil() {
			return false
		}
		for it := v.MapRange(); depth < maxDepth && it.Next(); {
			if s.key.kind != reflect.String && tooDeep(it.Key(), s.key, depth+1, 0) ||
				tooDeep(it.Value(), s.elem, depth+1, 0) {
				return true
			}
		}
	case reflect.Struct:
		for i := 0; i < len(s.fields) && depth < maxDepth; i++ {
			// The error is a nil embedded pointer, which leads nowhere.
			if f, err := v.FieldByIndexErr(s.fields[i].index); err == nil && tooDeep(f, s.fields[i].shape, depth+1, 0) {
				return true
			}
		}
	default:
		return false
	}
	return depth >= maxDepth
}
