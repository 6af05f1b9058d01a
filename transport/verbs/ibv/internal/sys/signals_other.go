//go:build !linux

package sys

// Uninterrupted runs f.
func Uninterrupted(f func() error) error { return f() }
