//go:build unix

package buffers

import (
	"os"

	"golang.org/x/sys/unix"
)

func mapPrivate(size int) (*Memory, error) {
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return &Memory{data: b, fd: -1, release: func() error { return unix.Munmap(b) }}, nil
}
