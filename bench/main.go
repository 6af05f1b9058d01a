// Bench measures ringrpc beside gRPC, other RPC libraries and the bare network.
//
//	bench                  the headline comparison, on this host
//	bench run [flags]      chosen work, swept over sizes, callers and connections
//	bench serve [flags]    the server side of "run" on another host
//	bench targets [flags]  ringrpc's speed targets, each met or missed
//
// Every command takes -h. docs/benchmarks.md describes the workloads and how
// they are timed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"

	"github.com/ringrpc/ringrpc/bench/internal/worker"
)

const usage = `Usage:
  bench                  the headline comparison, on this host
  bench run [flags]      chosen work, swept over sizes, callers and connections
  bench serve [flags]    the server side of "run" on another host
  bench targets [flags]  ringrpc's speed targets, each met or missed
`

func main() {
	worker.Main()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := execute(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// A command is one use of the program.
type command struct {
	flags          *flag.FlagSet
	args           []string
	stdout, stderr io.Writer
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	name := "run"
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		name, args = args[0], args[1:]
	}
	cmd := &command{flag.NewFlagSet(name, flag.ContinueOnError), args, stdout, stderr}
	switch name {
	case "run":
		return cmd.run(ctx)
	case "serve":
		return cmd.serve(ctx)
	case "targets":
		return cmd.targets(ctx)
	case "help":
		_, err := io.WriteString(stdout, usage)
		return err
	}
	return fmt.Errorf("unknown command %q: want run, serve or targets", name)
}

func (cmd *command) parse() error {
	cmd.flags.SetOutput(io.Discard) // main prints the error
	err := cmd.flags.Parse(cmd.args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprintf(cmd.stdout, "%s\nFlags of %s:\n", usage, cmd.flags.Name())
		cmd.flags.SetOutput(cmd.stdout)
		cmd.flags.PrintDefaults()
	}
	if err == nil && cmd.flags.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", cmd.flags.Arg(0))
	}
	return err
}

func (cmd *command) serve(ctx context.Context) error {
	address := cmd.flags.String("listen", "127.0.0.1:7470",
		"`address` for \"bench run -server\"; anyone who reaches it can put load on this host")
	if err := cmd.parse(); err != nil {
		return err
	}
	l, err := net.Listen("tcp", *address)
	if err != nil {
		return err
	}
	defer l.Close()
	fmt.Fprintln(cmd.stdout, "listening on", l.Addr())
	return worker.Serve(ctx, l, slog.New(slog.NewTextHandler(cmd.stderr, nil)))
}
