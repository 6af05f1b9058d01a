package main

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ringrpc/ringrpc/rpc"
)

// maxKey keeps a key, in hexadecimal, short enough to name a file.
const maxKey = 120

// A store is a directory with a file for each key. Every change is one atomic
// step in the file system, so any number of servers can share it.
type store struct{ dir string }

const suffix = ".value"

func (s store) path(key string) (string, error) {
	if key == "" || len(key) > maxKey {
		return "", rpc.Errorf(rpc.InvalidArgument, "a key has 1 to %d bytes, and this one has %d", maxKey, len(key))
	}
	return filepath.Join(s.dir, hex.EncodeToString([]byte(key))+suffix), nil
}

func (s store) get(key string) (*Entry, error) {
	path, err := s.path(key)
	if err != nil {
		return nil, err
	}
	value, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, rpc.Errorf(rpc.NotFound, "there is no key %s", key)
	}
	return &Entry{key, value}, err
}

func (s store) put(e *Entry) error { return s.write(e, os.Rename) }

func (s store) create(e *Entry) error {
	return s.write(e, func(temporary, path string) error {
		err := os.Link(temporary, path)
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
		info, err := os.Stat(path)
		if err != nil {
			return rpc.Errorf(rpc.Aborted, "the key was deleted meanwhile: try again")
		}
		return Conflict{Size: info.Size(), Modified: info.ModTime()}.asError()
	})
}

// write puts the value in a temporary file, for publish to give it its name.
func (s store) write(e *Entry, publish func(temporary, path string) error) error {
	path, err := s.path(e.Key)
	if err != nil {
		return err
	}
	f, err := os.CreateTemp(s.dir, "*.new")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(e.Value)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return publish(f.Name(), path)
}

func (s store) delete(key string) error {
	path, err := s.path(key)
	if err != nil {
		return err
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// keys returns the keys that start with prefix, in order.
func (s store) keys(prefix string) ([]string, error) {
	files, err := os.ReadDir(s.dir)
	var keys []string
	for _, f := range files {
		name, ours := strings.CutSuffix(f.Name(), suffix)
		if key, err := hex.DecodeString(name); ours && err == nil && strings.HasPrefix(string(key), prefix) {
			keys = append(keys, string(key))
		}
	}
	return keys, err
}
