//go:build !linux

package host

import (
	"errors"
	"os/exec"
)

// StartOn starts cmd. Only Linux can confine it to n CPUs.
func StartOn(cmd *exec.Cmd, n int) error {
	if n != 0 {
		return errors.New("confining a process to some CPUs needs Linux")
	}
	return cmd.Start()
}
