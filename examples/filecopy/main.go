// Filecopy copies a file from one process to another, with a progress bar. The
// file is read into the ring and written from it, with no buffer between.
//
//	go run ./examples/filecopy receive :7000 copy.iso
//	go run ./examples/filecopy send localhost:7000 original.iso
//
// The receiver takes one file, from whoever connects first. It never replaces a
// file, and leaves none behind if the sender breaks off.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"

	"github.com/schollz/progressbar/v3"

	"github.com/ringrpc/ringrpc/transport"
)

// step is how much is copied between two updates of the bar.
const step = 4 << 20

func main() {
	network := flag.String("network", "auto", "auto, shm, iwarp or rdma")
	flag.Parse()
	log.SetFlags(0)
	var err error
	switch args := flag.Args(); {
	case len(args) == 3 && args[0] == "send":
		err = send(*network, args[1], args[2])
	case len(args) == 3 && args[0] == "receive":
		err = receive(*network, args[1], args[2])
	default:
		err = errors.New("usage: filecopy [-network NAME] send|receive ADDRESS FILE")
	}
	if err != nil {
		log.Fatal(err)
	}
}

// send writes the size and the content, and waits for a byte that says "stored".
func send(network, address, name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%q is not a regular file", name)
	}

	conn, err := transport.Dial(network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := binary.Write(conn, binary.BigEndian, info.Size()); err != nil {
		return err
	}
	// The file goes in steps, because under an io.TeeReader it would need a buffer.
	bar := newBar(info.Size(), "sending")
	for left := info.Size(); left > 0; left -= step {
		n, err := io.CopyN(conn, file, min(left, step))
		if err != nil {
			return fmt.Errorf("sending %q: %w", name, err)
		}
		_ = bar.Add64(n) // the copy matters, and the bar does not
	}
	if err := conn.(*transport.Conn).CloseWrite(); err != nil {
		return err
	}
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("the receiver did not confirm: %w", err)
	}
	fmt.Printf("sent %d bytes over %s\n", info.Size(), conn.(*transport.Conn).Info().Network)
	return nil
}

func receive(network, address, name string) (err error) {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, file.Close()); err != nil {
			err = errors.Join(err, os.Remove(name))
		}
	}()

	conn, err := acceptOne(interrupted, network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(interrupted, func() { conn.Close() })()
	var size int64
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return fmt.Errorf("the sender gave no size: %w", err)
	}
	if size < 0 {
		return fmt.Errorf("the sender gave a size of %d", size)
	}
	n, err := io.Copy(io.MultiWriter(file, newBar(size, "receiving")), conn)
	if err != nil {
		return err
	}
	if n != size {
		return fmt.Errorf("the sender announced %d bytes and sent %d", size, n)
	}
	if err := file.Sync(); err != nil {
		return err
	}
	_, err = conn.Write([]byte{1})
	return err
}

func acceptOne(ctx context.Context, network, address string) (net.Conn, error) {
	l, err := transport.Listen(network, address)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { l.Close() })()
	fmt.Println("listening on", l.Addr())
	return l.Accept()
}

// newBar returns a bar on standard error. It is an io.Writer that only counts.
func newBar(size int64, label string) *progressbar.ProgressBar {
	return progressbar.DefaultBytes(max(size, 1), label) // it takes no empty job
}
