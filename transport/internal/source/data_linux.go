package source

import "golang.org/x/sys/unix"

// hasData reports whether bytes wait in a socket or pipe. TIOCINQ is FIONREAD.
func hasData(fd uintptr) bool {
	n, err := unix.IoctlGetUint32(int(fd), unix.TIOCINQ)
	return err == nil && n > 0
}
