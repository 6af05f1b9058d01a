//go:build linux || darwin

package capture

import (
	"os"
	"syscall"
)

// claim returns a file that is empty, private and this process's alone. It takes
// an existing one, as mktemp leaves it, only if that loses and exposes nothing.
func claim(name string) (*os.File, error) {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		if _, statErr := os.Lstat(name); statErr == nil {
			return nil, errTaken
		}
		return nil, err
	}
	if err = makePrivate(f); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

func makePrivate(f *os.File) error {
	// The lock covers the time until the header makes the file no longer empty.
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == syscall.EWOULDBLOCK {
		return errTaken
	} else if err != nil {
		return &os.PathError{Op: "lock", Path: f.Name(), Err: err}
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	if !info.Mode().IsRegular() || info.Size() != 0 || stat.Nlink != 1 || int(stat.Uid) != os.Geteuid() {
		return errTaken
	}
	return f.Chmod(0o600)
}
