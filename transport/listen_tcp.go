package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/ringrpc/ringrpc/internal/iwarpwire"
	"github.com/ringrpc/ringrpc/internal/ringwire"
	"github.com/ringrpc/ringrpc/transport/verbs/iwarp"
)

const (
	// plainSilence is how long a client must be silent to be taken for a plain
	// one that waits for the server to speak. Ours speak at once.
	plainSilence = 500 * time.Millisecond
	// dismissTime limits the goodbye to a client that is not ours.
	dismissTime = time.Second

	dismissal = "This port speaks ringrpc. Connect with a ringrpc client, or set AllowPlain in the server's ListenConfig.\n"
)

func (l *listener) serveTCP(socket *net.TCPListener) {
	var last spare
	defer last.release()
	_ = last.hold() // each round tries again
	for warned := false; ; {
		conn, err := socket.AcceptTCP()
		shortage := last.hold()
		switch {
		case err == nil && shortage != nil:
			l.answerShort(conn, shortage)
			_ = last.hold()
			continue
		case err == nil:
			warned = false
			l.begin(conn.RemoteAddr(), func(ctx context.Context) error { return l.answerTCP(ctx, conn, nil) })
			continue
		case statusOf(err) == ringwire.NoDescriptors && someoneWaits(socket) && last.release():
			continue
		}
		if !l.pause(retryPause) {
			return
		}
		if !warned { // descriptors or memory have run out, which may pass
			warned = true
			l.cfg.warn("ringrpc: cannot accept connections for now", explainShortage(err), nil)
		}
	}
}

// answerTCP takes over conn. If there is a shortage of descriptors it refuses one
// of our diallers; a plain client, which cannot be told, is served even so.
func (l *listener) answerTCP(ctx context.Context, conn *net.TCPConn, shortage error) error {
	first, ours, err := sniff(ctx, conn, l.cfg.AllowPlain)
	switch {
	case err != nil:
		_ = conn.Close()
		return err
	case !ours && l.cfg.AllowPlain && l.full():
		return conn.Close()
	case !ours && l.cfg.AllowPlain:
		c := newChoice(l.cfg)
		c.against(ringwire.AllNetworks, ErrNotRingRPC)
		l.deliver(newPlainConn(conn, first, c.made(0, conn.RemoteAddr())))
		return nil
	case !ours:
		return dismiss(ctx, conn, first)
	}
	ep, err := iwarp.Server(ctx, conn, first)
	if err != nil {
		return err
	}
	if shortage != nil {
		return l.refuse(ep, ringwire.NoDescriptors, shortage)
	}
	peer, err := parseGreeting(ep.PrivateData())
	if err != nil {
		return l.refuse(ep, ringwire.Malformed, err)
	}
	return l.answer(ctx, ep, ringwire.IWARP, peer)
}

// sniff reads until it can tell whether the client opens with an MPA request. If
// mayBePlain, silence also tells.
func sniff(ctx context.Context, conn *net.TCPConn, mayBePlain bool) (first []byte, ours bool, err error) {
	if mayBePlain {
		_ = conn.SetReadDeadline(time.Now().Add(plainSilence)) // a dead socket fails the read
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	buffer := make([]byte, iwarpwire.FrameHeaderLen)
	foreign := false
	for err == nil && !foreign && len(first) < len(buffer) {
		var n int
		n, err = conn.Read(buffer[len(first):])
		first = buffer[:len(first)+n]
		_, _, parseErr := iwarpwire.ParseFrame(first, false)
		foreign = errors.Is(parseErr, iwarpwire.ErrNotMPA)
	}
	switch {
	case !stop() && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, false, notRingRPC(errors.New("it connected and stayed silent"))
	case ctx.Err() != nil:
		return nil, false, context.Canceled
	case err == nil, mayBePlain && (errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, io.EOF)):
		return first, err == nil && !foreign, conn.SetReadDeadline(time.Time{})
	}
	return nil, false, context.Canceled // it went away, as health checks do
}

// dismiss tells a client that is not ours so, in HTTP if it may understand that,
// and closes conn.
func dismiss(ctx context.Context, conn *net.TCPConn, first []byte) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	text := dismissal
	if method, _, ok := strings.Cut(string(first), " "); ok && method != "" && strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == "" {
		text = fmt.Sprintf("HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", len(text), text)
	}
	// This is a courtesy, so failures do not matter. Closing with the request
	// unread would reset the connection and could destroy the answer.
	_ = conn.SetDeadline(time.Now().Add(dismissTime))
	_, _ = io.WriteString(conn, text)
	_ = conn.CloseWrite()
	_, _ = io.CopyN(io.Discard, conn, 1<<20)
	return notRingRPC(fmt.Errorf("it began with %q", first))
}
