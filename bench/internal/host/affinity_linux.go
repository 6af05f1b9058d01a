package host

import (
	"fmt"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

// StartOn starts cmd, confined to the first n of the CPUs that this process may
// use. With n of 0 it is not confined.
func StartOn(cmd *exec.Cmd, n int) error {
	if n == 0 {
		return cmd.Start()
	}
	var allowed, chosen unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return fmt.Errorf("read CPU affinity: %w", err)
	}
	if allowed.Count() < n {
		return fmt.Errorf("cannot run on %d CPUs: this process has %d", n, allowed.Count())
	}
	for cpu := 0; chosen.Count() < n; cpu++ {
		if allowed.IsSet(cpu) {
			chosen.Set(cpu)
		}
	}
	// A child inherits the affinity of the thread that starts it, so its
	// runtime sizes itself as it would on a machine that small.
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := unix.SchedSetaffinity(0, &chosen)
		if err == nil {
			err = cmd.Start()
		}
		if unix.SchedSetaffinity(0, &allowed) == nil {
			runtime.UnlockOSThread() // otherwise the thread ends with the goroutine
		}
		started <- err
	}()
	return <-started
}
