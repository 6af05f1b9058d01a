// Hello makes calls between two processes. It starts a copy of itself as the
// server, greets it, and prints the replies, the network that carried them and
// the time of a round trip.
//
//	go run ./examples/hello
//	go run ./examples/hello -network iwarp
//	go run ./examples/hello -network rdma -address 192.0.2.1:0
//
// For rdma, give the address of an RDMA device.
package main

import (
	"bufio"
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/transport"
)

type request struct{ Name string }

type reply struct{ Greeting string }

func main() {
	network := flag.String("network", "auto", "auto, shm, iwarp or rdma")
	address := flag.String("address", "127.0.0.1:0", "where the server listens")
	isServer := flag.Bool("server", false, "be the server: print the address, and serve until standard input ends")
	flag.Parse()
	log.SetFlags(0)

	run := runClient
	if *isServer {
		run = runServer
	}
	if err := run(*network, *address); err != nil {
		log.Fatal(err)
	}
}

func runServer(network, address string) error {
	server := rpc.NewServer()
	suffix := fmt.Sprintf(", from process %d", os.Getpid())
	rpc.Handle(server, "greet", func(_ context.Context, req *request) (*reply, error) {
		return &reply{Greeting: "Hello, " + req.Name + suffix}, nil
	})

	l, err := transport.Listen(network, address)
	if err != nil {
		return err
	}
	fmt.Println(l.Addr())

	done := make(chan error, 2)
	go func() { done <- server.Serve(l) }()
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		done <- err
	}()
	defer server.Close()
	return <-done
}

func runClient(network, address string) error {
	address, stop, err := startServer(network, address)
	if err != nil {
		return err
	}
	defer stop()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := rpc.Dial(ctx, network, address, rpc.WithDialer(dialAndReport))
	if err != nil {
		return err
	}
	defer client.Close()

	var resp reply
	for _, name := range []string{"Ada", "Grace", "Edsger"} {
		if err := client.Call(ctx, "greet", &request{Name: name}, &resp); err != nil {
			return err
		}
		fmt.Println(resp.Greeting)
	}

	var times []time.Duration
	for begin := time.Now(); len(times) == 0 || time.Since(begin) < 200*time.Millisecond; {
		start := time.Now()
		if err := client.Call(ctx, "greet", &request{Name: "again"}, &resp); err != nil {
			return err
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	fmt.Printf("round trip: %v (median of %d calls)\n", times[len(times)/2], len(times))
	return nil
}

// dialAndReport dials as rpc.Dial would by itself, and says which network it got.
func dialAndReport(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(transport.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	fmt.Printf("process %d connected to %s over %s\n", os.Getpid(), address, conn.(*transport.Conn).Info().Network)
	return conn, nil
}

// startServer runs this program again, as the server, and returns its address.
func startServer(network, address string) (listening string, stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	cmd := exec.Command(self, "-server", "-network", network, "-address", address)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return "", nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", nil, err
	}
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return "", nil, fmt.Errorf("the server did not start: %w", cmp.Or(cmd.Wait(), err))
	}
	return strings.TrimSpace(line), func() {
		stdin.Close()
		if err := cmd.Wait(); err != nil {
			log.Print("server: ", err)
		}
	}, nil
}
