package rpc_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"slices"
	"time"

	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/transport"
)

func Example() {
	type Request struct{ Name string }
	type Reply struct{ Text string }

	server := rpc.NewServer()
	defer server.Close()
	rpc.Handle(server, "greet", func(_ context.Context, req *Request) (*Reply, error) {
		return &Reply{Text: "hello, " + req.Name}, nil
	})
	l, err := transport.Listen("auto", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = server.Serve(l) }()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := rpc.Dial(ctx, "auto", l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	var reply Reply
	if err := client.Call(ctx, "greet", &Request{Name: "world"}, &reply); err != nil {
		log.Fatal(err)
	}
	fmt.Println(reply.Text)
	// Output: hello, world
}

// connectTo serves s on a free port and dials it, as the first example does.
func connectTo(s *rpc.Server, opts ...rpc.ClientOption) (client *rpc.Client, stop func()) {
	l, err := transport.Listen("auto", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = s.Serve(l) }()
	if client, err = rpc.Dial(context.Background(), "auto", l.Addr().String(), opts...); err != nil {
		log.Fatal(err)
	}
	return client, func() {
		client.Close()
		s.Close()
	}
}

// Raw bytes skip the codec. With buffers that are reused, calls do not allocate.
func ExampleClient_CallBytes() {
	server := rpc.NewServer()
	rpc.HandleBytes(server, "reverse", func(_ context.Context, req, buf []byte) ([]byte, error) {
		buf = append(buf, req...)
		slices.Reverse(buf)
		return buf, nil
	})
	client, stop := connectTo(server)
	defer stop()

	var reply []byte
	for _, word := range []string{"ring", "drawer"} {
		var err error
		if reply, err = client.CallBytes(context.Background(), "reverse", []byte(word), reply[:0]); err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s\n", reply)
	}
	// Output:
	// gnir
	// reward
}

func ExampleMethod() {
	// Declare this in a package that both sides import.
	square := rpc.Method[int, int]{Name: "math.Square", Idempotent: true}

	server := rpc.NewServer()
	square.Handle(server, func(_ context.Context, n *int) (*int, error) { return new(*n * *n), nil })
	client, stop := connectTo(server)
	defer stop()

	ctx := context.Background()
	later := square.Go(ctx, client, new(4)) // runs beside the next call
	nine, err := square.Call(ctx, client, new(3))
	if err != nil {
		log.Fatal(err)
	}
	sixteen, err := later.Wait()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(*nine, *sixteen)
	// Output: 9 16
}

func ExampleError() {
	server := rpc.NewServer()
	rpc.Handle(server, "get", func(_ context.Context, key *string) (*string, error) {
		return nil, rpc.Errorf(rpc.NotFound, "no key %q", *key)
	})
	client, stop := connectTo(server)
	defer stop()

	var value string
	err := client.Call(context.Background(), "get", "colour", &value)
	fmt.Println(rpc.CodeOf(err))
	if status, ok := errors.AsType[*rpc.Error](err); ok {
		fmt.Println(status.Message, status.Remote)
	}
	// Output:
	// NotFound
	// no key "colour" true
}

func ExampleMetadata() {
	server := rpc.NewServer()
	rpc.HandleBytes(server, "work", func(ctx context.Context, _, _ []byte) ([]byte, error) {
		tenant := rpc.IncomingMetadata(ctx).Get("tenant")
		return nil, rpc.SetTrailer(ctx, rpc.Metadata{"billed-to": {tenant}})
	})
	client, stop := connectTo(server)
	defer stop()

	ctx := rpc.AppendMetadata(context.Background(), rpc.Metadata{"tenant": {"blue"}})
	var trailer rpc.Metadata
	if _, err := client.CallBytes(ctx, "work", nil, nil, rpc.CaptureTrailer(&trailer)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(trailer.Get("billed-to"))
	// Output: blue
}

func ExampleServerInterceptor() {
	logCalls := func(ctx context.Context, method string, req any, next rpc.UnaryHandler) (any, error) {
		resp, err := next(ctx, req)
		fmt.Println("served", method, rpc.CodeOf(err))
		return resp, err
	}
	client, stop := connectTo(rpc.NewServer(rpc.WithServerInterceptors(logCalls)))
	defer stop()

	fmt.Println(client.Health(context.Background()))
	// Output:
	// served rpc.Health OK
	// true <nil>
}

func ExampleClientInterceptor() {
	addToken := func(ctx context.Context, method string, req, resp any, next rpc.Invoker, opts ...rpc.CallOption) error {
		return next(rpc.AppendMetadata(ctx, rpc.Metadata{"token": {"sesame"}}), method, req, resp, opts...)
	}
	server := rpc.NewServer()
	rpc.Handle(server, "token", func(ctx context.Context, _ *struct{}) (*string, error) {
		return new(rpc.IncomingMetadata(ctx).Get("token")), nil
	})
	client, stop := connectTo(server, rpc.WithClientInterceptors(addToken))
	defer stop()

	var token string
	if err := client.Call(context.Background(), "token", struct{}{}, &token); err != nil {
		log.Fatal(err)
	}
	fmt.Println(token)
	// Output: sesame
}

func ExampleServer_Shutdown() {
	server := rpc.NewServer()
	running := make(chan struct{})
	slow := rpc.Method[time.Duration, string]{Name: "slow"}
	slow.Handle(server, func(_ context.Context, d *time.Duration) (*string, error) {
		close(running)
		time.Sleep(*d)
		return new("finished"), nil
	})
	client, stop := connectTo(server)
	defer stop()
	call := slow.Go(context.Background(), client, new(10*time.Millisecond))
	<-running

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	if err := server.Shutdown(ctx); err != nil {
		server.Close() // out of patience: cancel what is left
	}
	reply, err := call.Wait()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(*reply)
	// Output: finished
}

// Any listener and any dial function will do. These give ordinary TCP.
func ExampleWithDialer() {
	server := rpc.NewServer()
	defer server.Close()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = server.Serve(l) }()

	ctx := context.Background()
	client, err := rpc.Dial(ctx, "tcp", l.Addr().String(), rpc.WithDialer(new(net.Dialer).DialContext))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	var peer rpc.Peer
	if _, err := client.Health(ctx, rpc.CapturePeer(&peer)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(peer.Network)
	// Output: plain
}

// Two connections to every address of a name, which is looked up each minute.
func ExampleWithDNS() {
	client, err := rpc.Dial(context.Background(), "auto", "store.example:7000",
		rpc.WithDNS(time.Minute), rpc.WithConnections(2))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
}

// A server that admits only clients with a certificate from one authority, and
// lets only one of them call "reset".
func ExampleWithTLS() {
	certificate, err := tls.LoadX509KeyPair("server.pem", "server.key")
	if err != nil {
		log.Fatal(err)
	}
	pem, err := os.ReadFile("authority.pem")
	if err != nil {
		log.Fatal(err)
	}
	clientCAs := x509.NewCertPool()
	clientCAs.AppendCertsFromPEM(pem)

	server := rpc.NewServer(
		rpc.WithTLS(&tls.Config{Certificates: []tls.Certificate{certificate}, ClientCAs: clientCAs}),
		rpc.WithAuthorizer(func(ctx context.Context, method string) error {
			client, _ := rpc.PeerOf(ctx)
			if method == "reset" && client.TLS.VerifiedChains[0][0].Subject.CommonName != "admin" {
				return errors.New("only admin may reset")
			}
			return nil
		}))
	defer server.Close()
}
