package verbs

import (
	"errors"
	"syscall"
)

// Reasons for refusing a request. The connection lives on.
var (
	ErrQueueFull = errors.New("queue is full")
	ErrInvalid   = errors.New("invalid request")
)

// Reasons for the end of a connection. Not every fabric tells the side that
// made a mistake what it was: that side may see only ErrDisconnected.
var (
	ErrDisconnected  = errors.New("peer disconnected")
	ErrAccess        = errors.New("memory access refused")
	ErrNoReceive     = errors.New("no receive was posted")
	ErrTooLong       = errors.New("message is longer than its receive")
	ErrUnreachable   = errors.New("peer does not answer")
	ErrProtocol      = errors.New("peer broke the protocol")
	ErrDeviceRemoved = errors.New("device was removed")
)

// An Error says what failed, why, and what to do about it.
type Error struct {
	// Op is the operation that failed, such as "register memory".
	Op string
	// Cause says in words what happened.
	Cause string
	// Remedy says what to do about it, if anything can be done.
	Remedy string
	// Err is for errors.Is: one of this package's variables, a
	// syscall.Errno or errors.ErrUnsupported. It may be nil.
	Err error
}

func (e *Error) Error() string {
	s := e.Cause
	if s == "" && e.Err != nil {
		s = e.Err.Error()
	}
	if e.Op != "" {
		s = e.Op + ": " + s
	}
	if e.Remedy != "" {
		s += "; " + e.Remedy
	}
	return s
}

func (e *Error) Unwrap() error { return e.Err }

// A RejectError reports that a listener called [Endpoint.Reject]. It matches
// syscall.ECONNREFUSED.
type RejectError struct {
	// PrivateData is what the listener passed to Reject, perhaps padded with
	// zeros. Some fabrics do not deliver it.
	PrivateData []byte
}

func (e *RejectError) Error() string { return "the listener rejected the connection" }

func (e *RejectError) Unwrap() error { return syscall.ECONNREFUSED }
