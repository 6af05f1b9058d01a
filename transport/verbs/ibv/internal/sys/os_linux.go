package sys

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// MemoryLimit returns RLIMIT_MEMLOCK in bytes, and whether there is one.
func MemoryLimit() (uint64, bool) { return limit(unix.RLIMIT_MEMLOCK) }

// FileLimit returns RLIMIT_NOFILE, and whether there is one.
func FileLimit() (uint64, bool) { return limit(unix.RLIMIT_NOFILE) }

func limit(resource int) (uint64, bool) {
	var l unix.Rlimit
	err := unix.Getrlimit(resource, &l)
	return l.Cur, err == nil && l.Cur != unix.RLIM_INFINITY
}

// CheckAccess reports why this process may not read and write a file.
func CheckAccess(path string) error { return unix.Access(path, unix.R_OK|unix.W_OK) }

// adopt hands a library's descriptor to Go's network poller, and the file
// becomes its owner.
func adopt(fd int32, name string) *os.File {
	_ = unix.SetNonblock(int(fd), true) // fails only for a bad descriptor
	return os.NewFile(uintptr(fd), name)
}

func duplicate(fd int32) (int32, error) {
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	return int32(dup), err
}

// A Hold is the pair of descriptors with which librdmacm keeps a device open.
type Hold struct {
	command, async int
	dev, ino       uint64
}

// Hold describes c's descriptors. The result outlives c.
func (c *Context) Hold() Hold {
	var st unix.Stat_t
	if unix.Fstat(int(c.CommandFd), &st) != nil {
		return Hold{}
	}
	return Hold{command: int(c.CommandFd), async: int(c.AsyncFd), dev: uint64(st.Dev), ino: st.Ino} //nolint:unconvert // Dev has 32 bits on MIPS
}

// Break makes the descriptors, if they still refer to the device, refer to
// /dev/null. librdmacm can close them later as if nothing had happened.
func (h Hold) Break() error {
	if h == (Hold{}) || (&Context{CommandFd: int32(h.command), AsyncFd: int32(h.async)}).Hold() != h {
		return nil
	}
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(unix.Dup3(null, h.async, unix.O_CLOEXEC), unix.Dup3(null, h.command, unix.O_CLOEXEC), unix.Close(null))
}
