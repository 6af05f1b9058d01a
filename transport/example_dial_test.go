package transport_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"time"

	"github.com/ringrpc/ringrpc/transport"
)

func Example() {
	l, err := transport.Listen("auto", "localhost:0")
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()
	go func() {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		fmt.Fprintln(conn, "the server may speak first")
	}()

	conn, err := transport.Dial("auto", l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	text, err := io.ReadAll(conn)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", text)
	// Output: the server may speak first
}

// Leaving a network out of Networks makes sure that "auto" does not choose it.
func ExampleDialer() {
	l, err := transport.Listen("auto", "localhost:0")
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()

	dialer := &transport.Dialer{
		Timeout: 10 * time.Second,
		Config:  transport.Config{Networks: []string{"iwarp"}, RingSize: 256 << 10},
	}
	conn, err := dialer.Dial("auto", l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	info := conn.(*transport.Conn).Info()
	fmt.Println(info.Network, info.RingSize)
	for _, p := range info.PassedOver {
		fmt.Printf("not %s: %v\n", p.Network, p.Reason)
	}
	// Output:
	// iwarp 262144
	// not shm: Config.Networks or RINGRPC_NETWORK leaves it out
	// not rdma: Config.Networks or RINGRPC_NETWORK leaves it out
}

// With AllowPlain, one port serves clients that run ringrpc and clients that do not.
func ExampleListenConfig() {
	config := &transport.ListenConfig{Config: transport.Config{AllowPlain: true}}
	l, err := config.Listen(context.Background(), "auto", "localhost:0")
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Handler: http.NotFoundHandler()}
	defer server.Close()
	go func() { _ = server.Serve(l) }()

	ours := &http.Client{Transport: &http.Transport{DialContext: new(transport.Dialer).DialContext}}
	plain := &http.Client{Transport: &http.Transport{}}
	for _, client := range []*http.Client{ours, plain} {
		resp, err := client.Get("http://" + l.Addr().String())
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
		client.CloseIdleConnections()
		fmt.Println(resp.Status)
	}
	// Output:
	// 404 Not Found
	// 404 Not Found
}
