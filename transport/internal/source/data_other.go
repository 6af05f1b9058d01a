//go:build !linux

package source

func hasData(uintptr) bool { return false }
