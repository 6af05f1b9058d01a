package shm

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// hangUps watches every connection's socket for the peer's end, with one
// descriptor and one goroutine, which exist while there are connections.
//
// Go's poller does not say why it woke a goroutine. Without this, Wait would have
// to read the socket before and after each sleep, and a caller that only polls
// would never learn of a death.
var hangUps watcher

type watcher struct {
	mu      sync.Mutex
	current *watchSet
}

type watchSet struct {
	fd    int
	file  *os.File
	bells map[int32]*doorbell // by descriptor, under the watcher's mutex
	done  chan struct{}
}

func (w *watcher) add(b *doorbell) error {
	w.mu.Lock()
	if w.current == nil {
		set, err := newWatchSet()
		if err != nil {
			w.mu.Unlock()
			return err
		}
		w.current = set
		go w.run(set)
	}
	fd := b.socket.fd
	w.current.bells[int32(fd)] = b
	err := unix.EpollCtl(w.current.fd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLRDHUP | unix.EPOLLONESHOT, Fd: int32(fd)})
	w.mu.Unlock()
	if err != nil {
		w.remove(b)
	}
	return err
}

func newWatchSet() (*watchSet, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &watchSet{fd: fd, file: os.NewFile(uintptr(fd), "epoll"), bells: map[int32]*doorbell{}, done: make(chan struct{})}, nil
}

// remove undoes add. Removing the last socket stops the goroutine and waits for it.
func (w *watcher) remove(b *doorbell) {
	w.mu.Lock()
	set := w.current
	_ = unix.EpollCtl(set.fd, unix.EPOLL_CTL_DEL, b.socket.fd, nil)
	delete(set.bells, int32(b.socket.fd))
	last := len(set.bells) == 0
	if last {
		w.current = nil
	}
	w.mu.Unlock()
	if last {
		_ = set.file.Close()
		<-set.done
	}
}

func (w *watcher) run(set *watchSet) {
	defer close(set.done)
	raw, err := set.file.SyscallConn()
	if err != nil {
		return
	}
	var events [32]unix.EpollEvent
	_ = raw.Read(func(uintptr) bool { // until the file is closed
		// The mutex keeps a descriptor from being reused between the event and the look-up.
		w.mu.Lock()
		defer w.mu.Unlock()
		for {
			n, err := unix.EpollWait(set.fd, events[:], 0)
			if n <= 0 && !errors.Is(err, unix.EINTR) {
				return false
			}
			for _, event := range events[:max(n, 0)] {
				if b := set.bells[event.Fd]; b != nil {
					b.lose()
				}
			}
		}
	})
}
