// Package source tells which readers can be lent a place in a ring: those whose
// Read will not wait for anyone, and stores nothing but its result.
package source

import (
	"bytes"
	"io"
	"io/fs"
	"reflect"
	"strings"
	"syscall"
)

// worthAsking is the size of a read after which the next is likely to save more
// by not being copied than it costs to ask the kernel.
const worthAsking = 16 << 10

// Ready returns a function that reports whether r's next Read can be lent the
// ring, given how much the last one returned.
func Ready(r io.Reader) func(last int) bool {
	switch r := r.(type) {
	case *bytes.Reader, *bytes.Buffer, *strings.Reader:
		return always
	case *io.LimitedReader:
		return Ready(r.R)
	case *io.SectionReader:
		outer, _, _ := r.Outer()
		if outer, ok := outer.(io.Reader); ok {
			return Ready(outer)
		}
	case syscall.Conn:
		if isStandard(r) {
			return descriptorReady(r)
		}
	}
	return never
}

func always(int) bool { return true }
func never(int) bool  { return false }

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

func descriptorReady(c syscall.Conn) func(last int) bool {
	if file, ok := c.(fs.File); ok {
		// Files under /proc claim to be regular and empty, and some of them block.
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			return always
		}
	}
	raw, err := c.SyscallConn()
	if err != nil {
		return never
	}
	var waiting bool
	ask := func(fd uintptr) { waiting = hasData(fd) }
	return func(last int) bool { return last >= worthAsking && raw.Control(ask) == nil && waiting }
}
