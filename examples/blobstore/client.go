package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/ringrpc/ringrpc/rpc"
	"github.com/ringrpc/ringrpc/transport"
)

// put reads a file straight into registered memory, and lends that to the server.
func put(ctx context.Context, c *rpc.Client, name, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || info.Size() > maxBlob {
		return fmt.Errorf("%q is not a regular file of at most %d bytes", path, maxBlob)
	}

	var contents []*rpc.Buffer // none for an empty file
	if info.Size() > 0 {
		buffer, err := c.NewBuffer(ctx, int(info.Size()))
		if err != nil {
			return err
		}
		defer buffer.Release()
		if _, err := io.ReadFull(file, buffer.Bytes()); err != nil {
			return err
		}
		contents = append(contents, buffer)
	}
	_, err = putMethod.Call(ctx, c, &key{name}, rpc.WithBulk(rpc.LendBuffers(transport.RemoteRead, contents...)))
	return err
}

// get pulls a blob piece by piece, so it needs little memory for a large one.
func get(ctx context.Context, c *rpc.Client, name string, w io.Writer) error {
	var lent []*rpc.Bulk
	_, err := getMethod.Call(ctx, c, &key{name}, rpc.CaptureBulk(&lent))
	for _, b := range lent {
		defer b.Release()
	}
	if err != nil {
		return err
	}
	if len(lent) != 1 {
		return fmt.Errorf("the server lent %d blobs, not one", len(lent))
	}

	blob, piece := lent[0], make([]byte, 1<<20)
	for offset := int64(0); offset < blob.Len(); offset += int64(len(piece)) {
		piece = piece[:min(int64(len(piece)), blob.Len()-offset)]
		if err := blob.ReadAt(ctx, piece, offset); err != nil {
			return err
		}
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}
