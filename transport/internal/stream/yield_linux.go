package stream

import "golang.org/x/sys/unix"

// yieldCore lets other threads that wait for this core run.
func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
