//go:build !linux

package sys

import (
	"errors"
	"os"
)

// MemoryLimit reports no limit: only Linux has devices.
func MemoryLimit() (uint64, bool) { return 0, false }

// FileLimit reports no limit.
func FileLimit() (uint64, bool) { return 0, false }

// CheckAccess fails.
func CheckAccess(string) error { return errors.ErrUnsupported }

func adopt(int32, string) *os.File { return nil }

func duplicate(int32) (int32, error) { return -1, errors.ErrUnsupported }

// A Hold is empty.
type Hold struct{}

// Hold returns an empty Hold.
func (*Context) Hold() Hold { return Hold{} }

// Break does nothing.
func (Hold) Break() error { return nil }
