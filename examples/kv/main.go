// Command kv is a small key-value service and its client. It shows most of package
// rpc: typed methods and the three kinds of stream (api.go, service.go), an
// authoriser, interceptors and Shutdown (server.go), balancing, metadata and status
// details (client.go), mutual TLS (tls.go), and metrics for Prometheus (metrics.go).
//
// Servers that share a directory are alike, so a client can use any of them:
//
//	kv serve -dir data -address 127.0.0.1:7001 -metrics 127.0.0.1:9464 &
//	kv serve -dir data -address 127.0.0.1:7002 &
//	kv put -address 127.0.0.1:7001,127.0.0.1:7002 colour blue
//	kv get -address 127.0.0.1:7001,127.0.0.1:7002 -v colour colour colour
//
// Values are not flushed to disk, so a power cut may lose them.
package main

import (
	"flag"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"
)

// tokenVariable names the secret that a server demands and a client sends.
const tokenVariable = "KV_TOKEN"

type settings struct {
	network, address string
	cert, key, ca    string
	token            string
	dir, metrics     string
	grace, timeout   time.Duration
}

func main() {
	s := &settings{token: os.Getenv(tokenVariable)}
	flag.StringVar(&s.network, "network", "auto", "auto, shm, rdma or iwarp")
	flag.StringVar(&s.address, "address", "127.0.0.1:7001", "where to listen, or the servers to call, with commas")
	flag.StringVar(&s.cert, "cert", "", "this side's TLS certificate, a PEM `file`")
	flag.StringVar(&s.key, "key", "", "the certificate's key, a PEM `file`")
	flag.StringVar(&s.ca, "ca", "", "the authority that signed the other side's certificate, a PEM `file`")
	flag.StringVar(&s.dir, "dir", "kv-data", "serve: the `directory` of the entries")
	flag.StringVar(&s.metrics, "metrics", "", "serve: the `address` at which to serve Prometheus")
	flag.DurationVar(&s.grace, "grace", 30*time.Second, "serve: how long calls may go on after SIGTERM")
	flag.DurationVar(&s.timeout, "timeout", 10*time.Second, "the limit for connecting, and for a call that is not a stream")
	verbose := flag.Bool("v", false, "log calls and connections")
	flag.Usage = usage

	name, rest := "", os.Args[1:]
	if len(rest) > 0 {
		name, rest = rest[0], rest[1:]
	}
	_ = flag.CommandLine.Parse(rest) // it exits on an error
	if *verbose {
		slog.SetLogLoggerLevel(slog.LevelDebug)
	}

	var err error
	switch i := slices.IndexFunc(commands, func(c command) bool { return c.name == name }); {
	case name == "serve" && flag.NArg() == 0:
		err = serve(s)
	case i >= 0 && commands[i].accepts(flag.Args()):
		err = commands[i].dialAndRun(s, flag.Args())
	default:
		usage()
		os.Exit(2)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "kv:", err)
		os.Exit(1)
	}
}

func usage() {
	fmt.Fprintf(os.Stderr, "usage: kv COMMAND [FLAG...] [ARGUMENT...]\n\n  %-18s%s\n", "serve", "run a server")
	for _, c := range commands {
		fmt.Fprintf(os.Stderr, "  %-18s%s\n", c.name+" "+c.args, c.help)
	}
	fmt.Fprintf(os.Stderr, "\nA server with %s set demands the same of clients. Without TLS, nothing is encrypted.\n\n", tokenVariable)
	flag.PrintDefaults()
}
