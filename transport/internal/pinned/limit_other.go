//go:build !linux

package pinned

func rlimit() (int64, bool) { return 0, false }

func exempt() bool { return false }
