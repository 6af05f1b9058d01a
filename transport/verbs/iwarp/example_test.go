package iwarp_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"

	"github.com/ringrpc/ringrpc/transport/verbs/iwarp"
)

// Server tells an iWARP peer from any other by its first bytes. For a whole
// program that uses the provider, see examples/rping.
func ExampleServer() {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()
	browser, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer browser.Close()
	fmt.Fprint(browser, "GET / HTTP/1.1\r\n\r\n")

	conn, err := l.AcceptTCP()
	if err != nil {
		log.Fatal(err)
	}
	_, err = iwarp.Server(context.Background(), conn, nil)
	fmt.Println(errors.Is(err, iwarp.ErrNotMPA))
	// Output: true
}
