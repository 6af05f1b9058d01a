//go:build !linux

package tcp

import "syscall"

func trafficClass(*uint8) func(network, address string, c syscall.RawConn) error { return nil }
