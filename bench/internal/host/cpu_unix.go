//go:build unix

package host

import (
	"syscall"
	"time"
)

func cpuTime() time.Duration {
	var r syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &r) // fails only on bad arguments
	return time.Duration(r.Utime.Nano() + r.Stime.Nano())
}
