package codec

import (
	"encoding/binary"
	"math"
)

// First bytes of MessagePack values. Where a type has several widths, the
// codes of the wider ones follow the one given.
const (
	codeFixMap   = 0x80
	codeFixArray = 0x90
	codeFixStr   = 0xa0
	codeNil      = 0xc0
	codeFalse    = 0xc2
	codeTrue     = 0xc3
	codeBin8     = 0xc4
	codeExt8     = 0xc7
	codeFloat32  = 0xca
	codeFloat64  = 0xcb
	codeUint8    = 0xcc
	codeInt8     = 0xd0
	codeFixExt1  = 0xd4
	codeStr8     = 0xd9
	codeArray16  = 0xdc
	codeMap16    = 0xde
	codeNegative = 0xe0
)

// A token is the type of one MessagePack value, whatever its width.
type token uint8

const (
	tokenBad token = iota // cut short, or the one unused code
	tokenNil
	tokenBool
	tokenUint     // any integer that is not negative
	tokenNegative // in two's complement
	tokenFloat32
	tokenFloat64
	tokenBytes // a string or binary
	tokenExt
	tokenArray
	tokenMap
)

// next reads the value at data[i:], without the elements of an array or map,
// and returns the offset after it. The meaning of n depends on the token: the
// bits of a scalar, the number of elements or pairs, or the length of the body,
// which is data[end-n:end].
func next(data []byte, i int) (t token, n uint64, end int) {
	if i >= len(data) {
		return tokenBad, 0, i
	}
	c := data[i]
	i++
	width := 0
	switch {
	case c < codeFixMap:
		return tokenUint, uint64(c), i
	case c < codeFixArray:
		return tokenMap, uint64(c - codeFixMap), i
	case c < codeFixStr:
		return tokenArray, uint64(c - codeFixArray), i
	case c < codeNil:
		t, n = tokenBytes, uint64(c-codeFixStr)
	case c >= codeNegative:
		return tokenNegative, uint64(int8(c)), i
	case c == codeNil:
		return tokenNil, 0, i
	case c < codeFalse:
		return tokenBad, 0, i
	case c <= codeTrue:
		return tokenBool, uint64(c - codeFalse), i
	case c < codeExt8:
		t, width = tokenBytes, 1<<(c-codeBin8)
	case c < codeFloat32:
		t, width = tokenExt, 1<<(c-codeExt8)
	case c == codeFloat32:
		t, width = tokenFloat32, 4
	case c == codeFloat64:
		t, width = tokenFloat64, 8
	case c < codeInt8:
		t, width = tokenUint, 1<<(c-codeUint8)
	case c < codeFixExt1:
		t, width = tokenNegative, 1<<(c-codeInt8)
	case c < codeStr8:
		t, n = tokenExt, 1<<(c-codeFixExt1)
	case c < codeArray16:
		t, width = tokenBytes, 1<<(c-codeStr8)
	case c < codeMap16:
		t, width = tokenArray, 2<<(c-codeArray16)
	default:
		t, width = tokenMap, 2<<(c-codeMap16)
	}
	if width > len(data)-i {
		return tokenBad, 0, i
	}
	for _, b := range data[i : i+width] {
		n = n<<8 | uint64(b)
	}
	i += width

	switch t {
	case tokenNegative:
		shift := 64 - 8*width
		signed := int64(n) << shift >> shift
		if signed >= 0 {
			t = tokenUint
		}
		n = uint64(signed)
	case tokenExt, tokenBytes:
		size := n
		if t == tokenExt {
			size++ // the extension's type
		}
		if size > uint64(len(data)-i) {
			return tokenBad, 0, i
		}
		i += int(size)
	}
	return t, n, i
}

// appendCode appends first+log and then n in 1<<log bytes.
func appendCode(buf []byte, first, log byte, n uint64) []byte {
	buf = append(buf, first+log)
	switch log {
	case 0:
		return append(buf, byte(n))
	case 1:
		return binary.BigEndian.AppendUint16(buf, uint16(n))
	case 2:
		return binary.BigEndian.AppendUint32(buf, uint32(n))
	}
	return binary.BigEndian.AppendUint64(buf, n)
}

// logWidth returns the base-2 logarithm of the number of bytes that n needs.
func logWidth(n uint64) byte {
	switch {
	case n <= math.MaxUint8:
		return 0
	case n <= math.MaxUint16:
		return 1
	case n <= math.MaxUint32:
		return 2
	}
	return 3
}

func appendUint(buf []byte, n uint64) []byte {
	if n < codeFixMap {
		return append(buf, byte(n))
	}
	return appendCode(buf, codeUint8, logWidth(n), n)
}

func appendInt(buf []byte, n int64) []byte {
	switch {
	case n >= 0:
		return appendUint(buf, uint64(n))
	case n >= -32:
		return append(buf, byte(n))
	}
	return appendCode(buf, codeInt8, logWidth(uint64(^n)<<1), uint64(n))
}

func appendString(buf []byte, s string) []byte {
	if n := uint64(len(s)); n < 32 {
		buf = append(buf, codeFixStr+byte(n))
	} else {
		buf = appendCode(buf, codeStr8, logWidth(n), n)
	}
	return append(buf, s...)
}

func appendBytes(buf, b []byte) []byte {
	if b == nil {
		return append(buf, codeNil)
	}
	n := uint64(len(b))
	return append(appendCode(buf, codeBin8, logWidth(n), n), b...)
}
