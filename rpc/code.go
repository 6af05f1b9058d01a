package rpc

import (
	"context"
	"errors"
	"strconv"
)

// A Code is the kind of a call's outcome. The names and numbers are gRPC's.
type Code uint32

// The codes. Those that this package itself gives say when.
const (
	OK                 Code = iota
	Canceled                // the context was cancelled, or the client closed
	Unknown                 // the handler returned an error without a code
	InvalidArgument         // the request could not be encoded or decoded
	DeadlineExceeded        // the deadline passed; the call may have run
	NotFound                // for handlers: no such thing
	AlreadyExists           // for handlers: the thing to be made is there
	PermissionDenied        // the authoriser refused the call
	ResourceExhausted       // a message is too large, or a server is at a limit
	FailedPrecondition      // for handlers: the system is in the wrong state
	Aborted                 // for handlers: lost to a concurrent operation
	OutOfRange              // for handlers: past the end
	Unimplemented           // the server lacks the method or the codec
	Internal                // the handler panicked, or its reply could not be encoded or decoded
	Unavailable             // there is no connection, or it was lost
	DataLoss                // for handlers: data is lost or corrupt
	Unauthenticated         // for handlers: credentials are missing or invalid
)

var codeNames = [...]string{
	"OK", "Canceled", "Unknown", "InvalidArgument", "DeadlineExceeded", "NotFound",
	"AlreadyExists", "PermissionDenied", "ResourceExhausted", "FailedPrecondition", "Aborted",
	"OutOfRange", "Unimplemented", "Internal", "Unavailable", "DataLoss", "Unauthenticated",
}

// String returns the code's name.
func (c Code) String() string {
	if c < Code(len(codeNames)) {
		return codeNames[c]
	}
	return "Code(" + strconv.FormatUint(uint64(c), 10) + ")"
}

// CodeOf returns the code of the first [Error] in err's chain. Failing that it
// returns OK for nil, Canceled or DeadlineExceeded for a context's error, and
// Unknown for any other.
func CodeOf(err error) Code {
	if err == nil {
		return OK
	}
	if e, ok := errors.AsType[*Error](err); ok && e.Code != OK {
		return e.Code
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return DeadlineExceeded
	case errors.Is(err, context.Canceled):
		return Canceled
	}
	return Unknown
}
