//go:build !linux

package stream

func yieldCore() {}
