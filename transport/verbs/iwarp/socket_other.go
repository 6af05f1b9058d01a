//go:build !linux

package iwarp

func newSocket() (socket, error) { return newPortableSocket(), nil }
