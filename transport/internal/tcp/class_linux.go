package tcp

import (
	"cmp"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func trafficClass(class *uint8) func(network, address string, c syscall.RawConn) error {
	if class == nil {
		return nil
	}
	return func(network, _ string, c syscall.RawConn) error {
		var err error
		controlErr := c.Control(func(fd uintptr) {
			// An IPv6 socket may carry IPv4 too.
			err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_TOS, int(*class))
			if network == "tcp6" {
				err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_TCLASS, int(*class))
			}
		})
		return cmp.Or(controlErr, os.NewSyscallError("setsockopt", err))
	}
}
