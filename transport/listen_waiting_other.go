//go:build !unix

package transport

import "net"

func someoneWaits(*net.TCPListener) bool { return false }
