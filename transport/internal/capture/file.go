// Package capture records ring connections to a pcap file, as the iWARP traffic
// that would carry them. docs/capture.md describes the file.
package capture

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// maxAlternates is how many other names are tried when a name is taken.
const maxAlternates = 99

var fullMarkLen = int64(len(fullMark(time.Time{})))

// errTaken reports a name whose file has content or another owner.
var errTaken = errors.New("the file is taken")

// files has a File for each name that the process was given. None is closed, so
// that a later connection goes on in the same one.
var files struct {
	mu     sync.Mutex
	byPath map[string]*File
}

// A Warner hears what the operator should know about a capture.
type Warner func(message string, reason error)

// A File is a capture that connections share. Nothing is buffered in it, so a
// process that is killed leaves all that it has recorded.
type File struct {
	limit   int64
	warn    Warner
	stopped atomic.Bool

	mu       sync.Mutex
	out      *os.File
	size     int64
	recorded map[connID]bool
	routes   map[route]bool
	lastPort uint16
}

// Open returns the process's capture for path, and starts it if it is new; only
// then do limit and warn count. A capture that cannot start records nothing.
func Open(path string, limit int64, warn Warner) *File {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	files.mu.Lock()
	f, known := files.byPath[path]
	if known {
		files.mu.Unlock()
		return f
	}
	if files.byPath == nil {
		files.byPath = map[string]*File{}
	}
	f = &File{limit: limit, warn: warn, recorded: map[connID]bool{}, routes: map[route]bool{}}
	files.byPath[path] = f
	out, err := create(path)
	if err == nil {
		f.out = out
		err = f.writeLocked(fileHeader()) // nobody else has f yet
	}
	f.stopped.Store(err != nil)
	files.mu.Unlock()

	// A logger may itself make a connection, so no lock is held.
	if err != nil {
		warn("ringrpc: the capture cannot start", err)
	} else if out.Name() != path {
		warn("ringrpc: the capture goes to another file", fmt.Errorf("%s is taken, so it is %s", path, out.Name()))
	}
	return f
}

// create claims path or, if that is taken, a numbered name beside it.
func create(path string) (*os.File, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		return nil, fmt.Errorf("%s is a symbolic link; name the file itself", path)
	} else if err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	ext := filepath.Ext(path)
	name := path
	for i := 1; ; i++ {
		out, err := claim(name)
		switch {
		case !errors.Is(err, errTaken):
			return out, err
		case i > maxAlternates:
			return nil, fmt.Errorf("%s and its %d numbered names are taken; remove some", path, maxAlternates)
		}
		name = fmt.Sprintf("%s.%d%s", strings.TrimSuffix(path, ext), i, ext)
	}
}

// write appends whole packets, or ends the capture.
func (f *File) write(packets []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped.Load() {
		return
	}
	if err := f.writeLocked(packets); err != nil {
		f.stopped.Store(true)
		// The caller holds its connection's lock, and the logger may use that connection.
		go f.warn("ringrpc: the capture has stopped", err)
	}
}

// writeLocked closes the file if it fails.
func (f *File) writeLocked(b []byte) (err error) {
	if f.size+int64(len(b)) > f.limit-fullMarkLen {
		if _, err := f.out.Write(fullMark(time.Now())); err == nil {
			f.size += fullMarkLen
		}
		err = fmt.Errorf("%s has reached its limit of %d bytes (CaptureLimit, RINGRPC_CAPTURE_LIMIT)", f.out.Name(), f.limit)
	} else if _, err = f.out.Write(b); err == nil {
		f.size += int64(len(b))
		return nil
	}
	// The first error is the one to report.
	_ = f.out.Truncate(f.size)
	_ = f.out.Close()
	return err
}
