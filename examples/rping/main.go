// Rping shows the verbs core at work: Send, Read and Write on any provider. It
// speaks the protocol of rdma-core's rping, so either end may be that program.
//
//	go run ./examples/rping -listen 127.0.0.1:7174
//	go run ./examples/rping -connect 127.0.0.1:7174 -count 10
//
// Each round has two halves. The client names a buffer, and the server Reads it
// and says so. The client names another, and the server Writes the text back,
// up to and including its first zero byte, and says so. The client compares.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/ringrpc/ringrpc/transport/verbs"
	"github.com/ringrpc/ringrpc/transport/verbs/ibv"
	"github.com/ringrpc/ringrpc/transport/verbs/iwarp"
)

// The sizes of a ping that rdma-core's rping also takes.
const minSize, maxSize = 32, 65535

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "rping:", err)
		os.Exit(1)
	}
}

func run() error {
	var (
		listen  = flag.String("listen", "", "serve one client at this `host:port`")
		connect = flag.String("connect", "", "ping the server at this `host:port`")
		name    = flag.String("provider", "iwarp", "iwarp, or ibv for an RDMA device")
		count   = flag.Int("count", 10, "number of pings")
		size    = flag.Int("size", 64, "`bytes` in a ping; give rdma-core's server the same with -S")
		timeout = flag.Duration("timeout", 0, "give up after this long (default never)")
	)
	flag.Parse()
	provider := map[string]verbs.Provider{"iwarp": iwarp.New(), "ibv": ibv.New()}[*name]
	switch {
	case provider == nil:
		return fmt.Errorf("unknown provider %q: use iwarp or ibv", *name)
	case (*listen == "") == (*connect == "") || flag.NArg() > 0:
		return errors.New("give either -listen or -connect, and no arguments")
	case *size < minSize || *size > maxSize:
		return fmt.Errorf("-size must be between %d and %d", minSize, maxSize)
	case *count < 1:
		return errors.New("-count must be at least 1")
	}
	ctx := context.Background()
	if *timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, *timeout)
		defer cancel()
	}
	if *listen != "" {
		return serve(ctx, provider, *listen)
	}
	return ping(ctx, provider, *connect, *count, *size)
}
