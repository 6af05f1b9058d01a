package codec

import (
	"encoding"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"
)

// A plan is what the MessagePack codec has worked out about a message type.
type plan struct {
	typ       unsafe.Pointer // as an eface has it
	shape     *shape
	flat      *flatStruct // nil unless the type is a flat struct or points to one
	unbounded bool        // values can nest to any depth
}

var plans sync.Map // reflect.Type to *plan

// An eface is the runtime's form of an empty interface. For a struct that is
// more than one pointer, and for a pointer to it, data is the struct's address.
type eface struct{ typ, data unsafe.Pointer }

func unpack(v any) eface { return *(*eface)(unsafe.Pointer(&v)) }

// recent holds plans by a hash of their type's address. A look in plans costs
// as much as encoding a small struct. The first type to take a place keeps it,
// so that no core writes here while others read.
var recent [1 << 10]atomic.Pointer[plan]

// planFor returns the plan for the type of v, which is not nil.
func planFor(v any) *plan {
	typ := unpack(v).typ
	place := &recent[uint32(uintptr(typ))*0x9e3779b1>>22]
	first := place.Load()
	if first != nil && first.typ == typ {
		return first
	}
	p := planOf(reflect.TypeOf(v))
	if first == nil {
		place.Store(p)
	}
	return p
}

func planOf(t reflect.Type) *plan {
	if p, ok := plans.Load(t); ok {
		return p.(*plan)
	}
	s := shapes{}.of(t)
	p := &plan{typ: unpack(reflect.Zero(t).Interface()).typ, shape: s, flat: newFlatStruct(t), unbounded: s.unbounded(map[*shape]bool{})}
	plans.Store(t, p)
	return p
}

// A shape describes a Go type as the library sees it.
type shape struct {
	typ       reflect.Type
	kind      reflect.Kind
	size      uint64
	ownEncode bool // the type encodes itself
	ownDecode bool // the type decodes itself

	key, elem *shape            // of a map; elem also of a pointer, slice or array
	fields    []field           // of a struct, in the order of its array form
	byName    map[string]*shape // of a struct
	embedded  uint64            // bytes behind a struct's embedded pointers
}

type field struct {
	name  string
	index []int
	shape *shape
}

var (
	// anyShape stands for a value that is decoded into an empty interface.
	anyShape = &shape{kind: reflect.Interface, size: 16}
	// skipped stands for a value that the library steps over.
	skipped = &shape{}

	ownEncoders = []reflect.Type{
		reflect.TypeFor[msgpack.CustomEncoder](), reflect.TypeFor[msgpack.Marshaler](),
		reflect.TypeFor[encoding.BinaryMarshaler](), reflect.TypeFor[encoding.TextMarshaler](),
	}
	ownDecoders = []reflect.Type{
		reflect.TypeFor[msgpack.CustomDecoder](), reflect.TypeFor[msgpack.Unmarshaler](),
		reflect.TypeFor[encoding.BinaryUnmarshaler](), reflect.TypeFor[encoding.TextUnmarshaler](),
	}
)

func implementsAny(t reflect.Type, interfaces []reflect.Type) bool {
	return slices.ContainsFunc(interfaces, func(i reflect.Type) bool {
		return t.Implements(i) || reflect.PointerTo(t).Implements(i)
	})
}

// shapes holds the shapes made so far, so that recursive types end.
type shapes map[reflect.Type]*shape

func (made shapes) of(t reflect.Type) *shape {
	if s := made[t]; s != nil {
		return s
	}
	s := &shape{
		typ: t, kind: t.Kind(), size: uint64(t.Size()),
		ownEncode: implementsAny(t, ownEncoders) || t == reflect.TypeFor[error](),
		ownDecode: implementsAny(t, ownDecoders),
	}
	made[t] = s
	switch s.kind {
	case reflect.Map:
		s.key, s.elem = made.of(t.Key()), made.of(t.Elem())
	case reflect.Pointer, reflect.Slice, reflect.Array:
		s.elem = made.of(t.Elem())
	case reflect.Struct:
		made.addFields(s, nil)
	}
	return s
}

// addFields lists a struct's fields by the library's rules for tags and
// embedding. outer holds the structs that s is being inlined into.
func (made shapes) addFields(s *shape, outer []reflect.Type) {
	s.byName = map[string]*shape{}
	outer = append(outer, s.typ)
	for f := range s.typ.Fields() {
		name, options := parseTag(f)
		if name == "-" || !f.IsExported() && !f.Anonymous {
			continue
		}
		fs := made.of(f.Type)
		if !f.Anonymous || slices.Contains(options, "noinline") ||
			!made.inline(s, f, slices.Contains(options, "inline"), outer) {
			s.fields = append(s.fields, field{name, f.Index, fs})
		}
		s.byName[name] = fs
		for _, o := range options {
			if alias, ok := strings.CutPrefix(o, "alias:"); ok {
				s.byName[strings.Trim(alias, "'")] = fs
			}
		}
	}
}

// inline adds the fields of the embedded struct f to s, if the library would.
func (made shapes) inline(s *shape, f reflect.StructField, forced bool, outer []reflect.Type) bool {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || slices.Contains(outer, t) {
		return false
	}
	inner := &shape{typ: t}
	made.addFields(inner, outer)
	shadowed := func(f field) bool { return s.byName[f.name] != nil }
	if !forced && (implementsAny(t, ownEncoders) || implementsAny(t, ownDecoders) ||
		slices.ContainsFunc(inner.fields, shadowed)) {
		return false
	}
	for _, in := range slices.DeleteFunc(inner.fields, shadowed) {
		s.fields = append(s.fields, field{in.name, slices.Concat(f.Index, in.index), in.shape})
		s.byName[in.name] = in.shape
	}
	s.embedded += inner.embedded
	if t != f.Type {
		s.embedded += uint64(t.Size())
	}
	return true
}

func parseTag(f reflect.StructField) (name string, options []string) {
	parts := strings.Split(f.Tag.Get("msgpack"), ",")
	for i := range parts {
		parts[i] = strings.TrimSpace(parts[i])
	}
	if strings.HasPrefix(parts[0], "alias:") {
		return f.Name, parts
	}
	if name = strings.Trim(parts[0], "'"); name == "" {
		name = f.Name
	}
	return name, parts[1:]
}

// holds reports whether a destination of this shape can hold the integer that
// next returned. The library would cut it to size in silence.
func (s *shape) holds(t token, n uint64) bool {
	switch {
	case s.kind >= reflect.Int && s.kind <= reflect.Int64:
		if t == tokenNegative {
			n = ^n
		}
		return n <= math.MaxInt64>>(64-8*s.size)
	case s.kind >= reflect.Uint && s.kind <= reflect.Uint64:
		return t == tokenUint && n <= math.MaxUint64>>(64-8*s.size)
	}
	return true
}

// unbounded reports whether s reaches an interface or itself. open tells the
// shapes being visited from those that are done.
func (s *shape) unbounded(open map[*shape]bool) bool {
	if s == nil || s.ownEncode {
		return false
	}
	if visiting, seen := open[s]; seen {
		return visiting
	}
	open[s] = true
	defer func() { open[s] = false }()
	return s.kind == reflect.Interface || s.key.unbounded(open) || s.elem.unbounded(open) ||
		slices.ContainsFunc(s.fields, func(f field) bool { return f.shape.unbounded(open) })
}
