//go:build !linux && !darwin

package capture

import (
	"errors"
	"io/fs"
	"os"
)

// claim returns a new, private file.
func claim(name string) (*os.File, error) {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil, errTaken
	}
	return f, err
}
