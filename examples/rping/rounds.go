package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/ringrpc/ringrpc/transport/verbs"
)

func ping(ctx context.Context, p verbs.Provider, address string, count, size int) error {
	ep, err := p.Resolve(ctx, address, verbs.Options{})
	if err != nil {
		return err
	}
	s := &session{ep: ep}
	defer s.close()
	if err := s.open(); err != nil {
		return err
	}
	source, err := s.register(size, verbs.RemoteRead)
	if err != nil {
		return err
	}
	sink, err := s.register(size, verbs.RemoteWrite)
	if err != nil {
		return err
	}
	if err := ep.Connect(ctx, nil); err != nil {
		return err
	}
	for round := range count {
		text := source.mem.Bytes()[:size-1] // the last byte stays zero
		for i := copy(text, fmt.Sprintf("ping %d ", round)); i < len(text); i++ {
			text[i] = 'a' + byte((round+i)%26)
		}
		for _, b := range []buffer{source, sink} {
			if err := s.send(ctx, offer{at: b.region.Remote(), size: uint32(size)}); err != nil {
				return err
			}
			if _, err := s.receive(ctx); err != nil {
				return err
			}
		}
		if !bytes.Equal(source.mem.Bytes(), sink.mem.Bytes()) {
			return fmt.Errorf("ping %d came back changed", round)
		}
	}
	fmt.Printf("%d pings of %d bytes came back intact over %s\n", count, size, ep.Device().Name())
	return nil
}

func serve(ctx context.Context, p verbs.Provider, address string) error {
	l, err := p.Listen(ctx, address, verbs.Options{})
	if err != nil {
		return err
	}
	defer l.Close()
	fmt.Println("listening on", l.Address())
	ep, err := l.Next(ctx)
	if err != nil {
		return err
	}
	s := &session{ep: ep}
	defer s.close()
	if err := s.open(); err != nil {
		return err
	}
	data, err := s.register(maxSize, verbs.LocalWrite)
	if err != nil {
		return err
	}
	if err := ep.Accept(ctx, nil); err != nil {
		return err
	}
	for rounds := 0; ; rounds++ {
		source, err := s.receive(ctx)
		if err == nil {
			if err := echo(ctx, s, data, source); err != nil {
				return err
			}
			err = s.send(ctx, offer{})
			// The client may hang up before our last Send has completed.
			if errors.Is(err, verbs.ErrDisconnected) {
				rounds++
			}
		}
		if errors.Is(err, verbs.ErrDisconnected) {
			fmt.Printf("answered %d pings over %s\n", rounds, ep.Device().Name())
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// echo is the server's part of a round, between its first and last messages.
func echo(ctx context.Context, s *session, data buffer, source offer) error {
	if source.size == 0 || source.size > maxSize {
		return fmt.Errorf("the client offers %d bytes, and a ping has 1 to %d", source.size, maxSize)
	}
	size := int(source.size)
	if err := s.do(ctx, verbs.SendRequest{Op: verbs.OpRead, SGEs: data.first(size), Remote: source.at}); err != nil {
		return err
	}
	if err := s.send(ctx, offer{}); err != nil {
		return err
	}
	sink, err := s.receive(ctx)
	if err != nil {
		return err
	}
	if end := bytes.IndexByte(data.mem.Bytes()[:size], 0); end >= 0 {
		size = end + 1
	}
	return s.do(ctx, verbs.SendRequest{Op: verbs.OpWrite, SGEs: data.first(size), Remote: sink.at})
}
