//go:build !linux

package doctor

func lockedMemory() *Limit { return nil }

func deviceFiles() []File { return []File{} }
