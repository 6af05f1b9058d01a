package transport_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"github.com/ringrpc/ringrpc/transport"
)

// dialExampleServer returns a connection whose other end is given to serve.
func dialExampleServer(serve func(net.Conn)) *transport.Conn {
	l, err := transport.Listen("auto", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		defer l.Close()
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			serve(conn)
		}
	}()
	conn, err := transport.Dial("auto", l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	return conn.(*transport.Conn)
}

func echoExample(conn net.Conn) {
	if _, err := io.Copy(conn, conn); err != nil {
		log.Print(err)
	}
}

func ExampleConn() {
	conn := dialExampleServer(echoExample)
	defer conn.Close()

	fmt.Fprintln(conn, "there and back")
	if err := conn.CloseWrite(); err != nil { // the server reads io.EOF, and can still answer
		log.Fatal(err)
	}
	if _, err := io.Copy(os.Stdout, conn); err != nil {
		log.Fatal(err)
	}
	// Output: there and back
}

func ExampleConn_WriteInPlace() {
	conn := dialExampleServer(echoExample)
	defer conn.Close()

	// Make 100,000 bytes where they are sent from. The room can be as little as one byte.
	for left := 100_000; left > 0; {
		n, err := conn.WriteInPlace(func(p []byte) (int, error) {
			p = p[:min(len(p), left)]
			clear(p)
			return len(p), nil
		})
		if err != nil {
			log.Fatal(err)
		}
		left -= n
	}
	fmt.Println(io.CopyN(io.Discard, conn, 100_000))
	// Output: 100000 <nil>
}

func ExampleConn_ReadInPlace() {
	conn := dialExampleServer(func(conn net.Conn) { fmt.Fprint(conn, "one\ntwo\nthree\n") })
	defer conn.Close()

	var lines int
	var err error
	for err == nil {
		_, err = conn.ReadInPlace(func(p []byte) (int, error) {
			lines += bytes.Count(p, []byte("\n"))
			return len(p), nil
		})
	}
	fmt.Println(lines, "lines, then", err)
	// Output: 3 lines, then EOF
}

func ExampleMessageConn() {
	ctx := context.Background()
	messages := transport.NewMessageConn(dialExampleServer(func(conn net.Conn) {
		batch := [][]byte{[]byte("first"), {}, []byte("third")}
		if _, err := transport.NewMessageConn(conn).SendBatch(ctx, batch); err != nil {
			log.Print(err)
		}
	}))
	defer messages.Close()

	var msg []byte
	var err error
	for {
		if msg, err = messages.Receive(ctx, msg[:0]); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%q\n", msg)
	}
	// Output:
	// "first"
	// ""
	// "third"
}
