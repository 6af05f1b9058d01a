//go:build !linux

package iwarp

import "syscall"

func newSocket() (socket, error) { return newPortableSocket(), nil }

func trafficClass(*uint8) func(network, address string, c syscall.RawConn) error { return nil }
