package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/ringrpc/ringrpc/rpc"
)

// A command is something that the client can do.
type command struct {
	name, args, help string
	run              func(ctx context.Context, c *rpc.Client, args []string) error
}

var commands = []command{
	{"get", "KEY...", "print entries, with a call for each", get},
	{"put", "KEY VALUE", "set a value", put},
	{"create", "KEY VALUE", "set a value unless the key has one", create},
	{"delete", "KEY", "remove an entry", remove},
	{"list", "PREFIX", "print the entries whose keys start with PREFIX", list},
	{"load", "", "set the values of the KEY=VALUE lines on standard input", load},
	{"lookup", "", "print the entries for the keys on standard input, as they come", lookup},
	{"health", "", "say whether a server is serving", health},
}

func (c command) accepts(args []string) bool {
	want := len(strings.Fields(c.args))
	return len(args) == want || len(args) > want && strings.HasSuffix(c.args, "...")
}

func (c command) dialAndRun(s *settings, args []string) error {
	addresses := strings.Split(s.address, ",")
	opts := []rpc.ClientOption{rpc.WithAddresses(addresses[1:]...), rpc.WithClientInterceptors(withDeadline(s.timeout), logServer)}
	if s.usesTLS() {
		cfg, err := s.clientTLS()
		if err != nil {
			return err
		}
		opts = append(opts, rpc.WithTLS(cfg))
	}
	ctx := context.Background()
	if s.token != "" {
		ctx = rpc.AppendMetadata(ctx, rpc.Metadata{tokenKey: {s.token}})
	}
	dialling, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	client, err := rpc.Dial(dialling, s.network, addresses[0], opts...)
	if err != nil {
		return err
	}
	defer client.Close()
	return c.run(ctx, client, args)
}

func withDeadline(timeout time.Duration) rpc.ClientInterceptor {
	return func(ctx context.Context, method string, req, resp any, next rpc.Invoker, opts ...rpc.CallOption) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return next(ctx, method, req, resp, opts...)
	}
}

func logServer(ctx context.Context, method string, req, resp any, next rpc.Invoker, opts ...rpc.CallOption) error {
	var header rpc.Metadata
	var server rpc.Peer
	err := next(ctx, method, req, resp, append([]rpc.CallOption{rpc.CaptureHeader(&header), rpc.CapturePeer(&server)}, opts...)...)
	slog.Debug("called", "method", method, "server", header.Get(servedByKey), "network", server.Network, "code", rpc.CodeOf(err))
	return err
}

// show quotes what it prints, because anyone may have stored it.
func show(e *Entry) { fmt.Printf("%q = %q\n", e.Key, e.Value) }

func showAll(entries rpc.Receiver[Entry]) error {
	for entry, err := range entries.All() {
		if err != nil {
			return err
		}
		show(entry)
	}
	return nil
}

func get(ctx context.Context, c *rpc.Client, keys []string) error {
	for _, key := range keys {
		entry, err := Get.Call(ctx, c, &Key{key})
		if err != nil {
			return err
		}
		show(entry)
	}
	return nil
}

func put(ctx context.Context, c *rpc.Client, args []string) error {
	_, err := Put.Call(ctx, c, &Entry{args[0], []byte(args[1])})
	return err
}

func create(ctx context.Context, c *rpc.Client, args []string) error {
	_, err := Create.Call(ctx, c, &Entry{args[0], []byte(args[1])})
	if conflict, ok := conflictOf(err); ok {
		return fmt.Errorf("%q has had a value of %d bytes since %s: use put to replace it", args[0], conflict.Size, conflict.Modified.Format(time.RFC3339))
	}
	return err
}

func remove(ctx context.Context, c *rpc.Client, args []string) error {
	_, err := Delete.Call(ctx, c, &Key{args[0]})
	return err
}

func list(ctx context.Context, c *rpc.Client, args []string) error {
	call, err := List.Open(ctx, c, &Prefix{args[0]})
	if err != nil {
		return err
	}
	defer call.Close()
	return showAll(call.Receiver)
}

func load(ctx context.Context, c *rpc.Client, _ []string) error {
	call, err := Load.Open(ctx, c)
	if err != nil {
		return err
	}
	defer call.Close()
	inputErr := sendLines(func(line string) error {
		key, value, ok := strings.Cut(line, "=")
		if !ok {
			return fmt.Errorf("%.40q is not KEY=VALUE", line)
		}
		return call.Send(&Entry{key, []byte(value)})
	})
	count, err := call.CloseAndRecv()
	if err == nil {
		fmt.Println("loaded", count.Entries)
	}
	return errors.Join(inputErr, err)
}

func lookup(ctx context.Context, c *rpc.Client, _ []string) error {
	call, err := Lookup.Open(ctx, c)
	if err != nil {
		return err
	}
	defer call.Close()
	sent := make(chan error, 1)
	go func() {
		err := sendLines(func(key string) error { return call.Send(&Key{key}) })
		sent <- errors.Join(err, call.CloseSend())
	}()
	if err := showAll(call.Receiver); err != nil {
		return err
	}
	return <-sent
}

const maxLine = 16 << 20

// sendLines calls send for each line of standard input that is not empty. It stops
// without an error if the server ends the stream, since receiving tells why.
func sendLines(send func(line string) error) error {
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, maxLine)
	n := 1
	for ; lines.Scan(); n++ {
		if lines.Text() == "" {
			continue
		}
		if err := send(lines.Text()); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("line %d: %w", n, err)
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("read line %d, of at most %d bytes: %w", n, maxLine, err)
	}
	return nil
}

func health(ctx context.Context, c *rpc.Client, _ []string) error {
	serving, err := c.Health(ctx)
	if err != nil {
		return err
	} else if !serving {
		return errors.New("not serving")
	}
	fmt.Println("serving")
	return nil
}
