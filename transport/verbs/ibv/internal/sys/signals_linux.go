package sys

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Uninterrupted runs f on a thread that takes no asynchronous signal meanwhile,
// such as the one with which Go preempts.
func Uninterrupted(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var held, before unix.Sigset_t
	for _, s := range []unix.Signal{
		unix.SIGURG, unix.SIGPROF, unix.SIGCHLD, unix.SIGALRM, unix.SIGWINCH,
		unix.SIGHUP, unix.SIGINT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2,
	} {
		held.Val[0] |= 1 << (s - 1)
	}
	// These fail only on bad arguments.
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &held, &before)
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) }()
	return f()
}
