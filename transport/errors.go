package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/ringrpc/ringrpc/internal/ringwire"
	"github.com/ringrpc/ringrpc/transport/internal/stream"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

// ErrNotRingRPC is matched by the error of a dial that reached some other kind of
// server. [Config.AllowPlain] makes such a dial use plain TCP instead.
var ErrNotRingRPC = errors.New("the peer is not ringrpc")

const plainRemedy = "use ringrpc at both ends, or set AllowPlain to talk plain TCP"

func notRingRPC(evidence error) error {
	cause := evidence.Error()
	if e, ok := errors.AsType[*verbs.Error](evidence); ok && e.Cause != "" {
		cause = e.Cause // its remedy is for users of the provider
	}
	return &verbs.Error{Cause: ErrNotRingRPC.Error() + ": " + cause, Remedy: plainRemedy, Err: errors.Join(ErrNotRingRPC, evidence)}
}

func violation(cause string) error {
	return &verbs.Error{Cause: "the peer broke the handshake: " + cause, Err: verbs.ErrProtocol}
}

// statusOf returns the reason to give a dialler for a listener's own failure.
func statusOf(err error) ringwire.Status {
	switch {
	case errors.Is(err, syscall.ENOMEM):
		return ringwire.NoMemory
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		return ringwire.NoDescriptors
	}
	return ringwire.Failed
}

// explainRejection puts a listener's reason in words.
func explainRejection(rejected *verbs.RejectError) error {
	e := &verbs.Error{Cause: "the server refused the connection", Remedy: "see its log", Err: rejected}
	g, err := ringwire.ParseGreeting(rejected.PrivateData)
	if err != nil {
		e.Cause += " and gave no reason"
		e.Remedy = "check that it runs ringrpc, and see its log"
		return e
	}
	switch g.Status {
	case ringwire.Malformed:
		e.Cause += fmt.Sprintf(": it speaks version %d and could not read our greeting", g.Version)
	case ringwire.NoCommonNetwork:
		e.Cause += ": it allows only " + networkNames(g.Networks)
		e.Remedy = `dial "auto" or one of those, and check Config.Networks and RINGRPC_NETWORK at both ends`
	case ringwire.BadToken:
		e.Cause += ": it did not make the offer that led here, or that has expired"
		e.Remedy = "check that no two hosts share an RDMA address"
	case ringwire.NoMemory:
		e.Cause += ": it is out of memory or at its locked-memory limit"
		e.Remedy = "raise the server's limit (ulimit -l, RLIMIT_MEMLOCK), or lower its RingSize"
	case ringwire.NoDescriptors:
		e.Cause += ": it is at its limit on open files"
		e.Remedy = "raise the server's limit (ulimit -n, RLIMIT_NOFILE)"
	case ringwire.Busy:
		e.Cause += ": too many connections wait for it to call Accept"
		e.Remedy = "try again, or raise its ListenConfig.Backlog"
	}
	return e
}

// explainShortage adds the remedy to a system call's complaint about descriptors.
func explainShortage(err error) error {
	if _, explained := errors.AsType[*verbs.Error](err); explained || !errors.Is(err, syscall.EMFILE) {
		return err
	}
	return &verbs.Error{Cause: err.Error(), Remedy: "raise the limit on open files (ulimit -n, RLIMIT_NOFILE)", Err: err}
}

// orContext replaces a stream's word for a cancelled call with ctx's.
func orContext(ctx context.Context, err error) error {
	if errors.Is(err, stream.ErrCanceled) {
		return ctx.Err()
	}
	return err
}

// notEOF keeps a close in mid-handshake from passing for the end of a stream.
func notEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return &verbs.Error{Cause: "the peer closed the connection during the handshake", Err: syscall.ECONNRESET}
	}
	return err
}

// A timeoutError is a time limit that ran out. It matches what net's do.
type timeoutError struct{ error }

func (e timeoutError) Unwrap() error { return e.error }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Temporary() bool { return true }

func (timeoutError) Is(target error) bool {
	return target == context.DeadlineExceeded || target == os.ErrDeadlineExceeded
}

// setupError gives the failure of a dial or listen the form that net's has.
func setupError(op, network, address string, err error) error {
	out := &net.OpError{Op: op, Net: network, Addr: textAddr(address), Err: err}
	if inner, ok := err.(*net.OpError); ok { //nolint:errorlint // only the outermost layer is replaced
		if out.Source, out.Err = inner.Source, inner.Err; inner.Addr != nil {
			out.Addr = inner.Addr
		}
	}
	if out.Err = explainShortage(out.Err); errors.Is(out.Err, context.DeadlineExceeded) && !out.Timeout() {
		out.Err = timeoutError{out.Err}
	}
	return out
}

// A textAddr is an address as the user wrote it.
type textAddr string

func (textAddr) Network() string  { return "tcp" }
func (a textAddr) String() string { return string(a) }
