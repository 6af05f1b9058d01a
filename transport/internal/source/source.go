// Package source tells which readers can be lent a place in a ring: those whose
// Read will not wait for anyone, and stores nothing but its result.
package source

import (
	"bytes"
	"io"
	"io/fs"
	"math"
	"reflect"
	"strings"
	"syscall"
)

// worthAsking is the size of a read after which the next is likely to save more
// by not being copied than it costs to ask the kernel.
const worthAsking = 16 << 10

// A Source is what is known of a reader.
type Source struct {
	// size is how much may be read in the ring. The Read that finds the end is left
	// out, since that must not wait for room, or fail because the peer has gone.
	size int64
	// waiting, if set, must be asked before each Read.
	waiting func() bool
}

// Ready reports whether the next Read can be lent the ring, given how much has been
// read since Of and how much the last Read returned.
func (s Source) Ready(total int64, last int) bool {
	return total < s.size && (s.waiting == nil || last >= worthAsking && s.waiting())
}

// Of looks at r, and reads nothing.
func Of(r io.Reader) (s Source) {
	switch r := r.(type) {
	case *bytes.Reader:
		s.size = int64(r.Len())
	case *bytes.Buffer:
		s.size = int64(r.Len())
	case *strings.Reader:
		s.size = int64(r.Len())
	case *io.LimitedReader:
		s = Of(r.R)
		s.size = min(s.size, r.N)
	case *io.SectionReader:
		outer, start, size := r.Outer()
		s.size = remaining(r, min(size, sizeOf(outer)-start))
	case syscall.Conn:
		if size := sizeOf(r); size > 0 {
			s.size = remaining(r.(io.Seeker), size)
		} else if isStandard(r) {
			s = ofDescriptor(r)
		}
	}
	return s
}

// sizeOf returns the whole size of something in memory or a regular file, or else 0.
// Files under /proc, some of which block, claim to be empty.
func sizeOf(r any) int64 {
	switch r := r.(type) {
	case *bytes.Reader:
		return r.Size()
	case *strings.Reader:
		return r.Size()
	case file:
		if !isStandard(r) {
			break
		}
		if info, err := r.Stat(); err == nil && info.Mode().IsRegular() {
			return info.Size()
		}
	}
	return 0
}

type file interface {
	fs.File
	io.Seeker
	syscall.Conn
}

func remaining(r io.Seeker, size int64) int64 {
	at, err := r.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0
	}
	return size - at
}

// isStandard reports whether c's type is from package os or net. A type that embeds
// one of theirs may have a Read of its own, and io.Copy hands over their files and
// sockets in types that cannot be named.
func isStandard(c syscall.Conn) bool {
	t := reflect.TypeOf(c)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath() == "os" || t.PkgPath() == "net"
}

func ofDescriptor(c syscall.Conn) Source {
	raw, err := c.SyscallConn()
	if err != nil {
		return Source{}
	}
	var found bool
	ask := func(fd uintptr) { found = hasData(fd) }
	return Source{size: math.MaxInt64, waiting: func() bool { return raw.Control(ask) == nil && found }}
}
