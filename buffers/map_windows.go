package buffers

import (
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

func mapPrivate(size int) (*Memory, error) {
	addr, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, os.NewSyscallError("VirtualAlloc", err)
	}
	b := unsafe.Slice((*byte)(unsafe.Add(nil, addr)), size)
	return &Memory{data: b, fd: -1, release: func() error { return windows.VirtualFree(addr, 0, windows.MEM_RELEASE) }}, nil
}
