//go:build unix

package transport

import (
	"net"

	"golang.org/x/sys/unix"
)

// someoneWaits reports whether a connection waits on socket. A failure to accept
// does not tell: the system looks for a descriptor first.
func someoneWaits(socket *net.TCPListener) (waits bool) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails on a closed socket
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			waits = n > 0
		})
	}
	return waits
}
