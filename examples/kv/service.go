package main

import (
	"context"

	"github.com/ringrpc/ringrpc/rpc"
)

func (s store) register(server *rpc.Server) {
	Get.Handle(server, func(_ context.Context, k *Key) (*Entry, error) { return s.get(k.Key) })
	Put.Handle(server, func(_ context.Context, e *Entry) (*None, error) { return new(None), s.put(e) })
	Create.Handle(server, func(_ context.Context, e *Entry) (*None, error) { return new(None), s.create(e) })
	Delete.Handle(server, func(_ context.Context, k *Key) (*None, error) { return new(None), s.delete(k.Key) })
	List.Handle(server, s.list)
	Load.Handle(server, s.load)
	Lookup.Handle(server, s.lookup)
}

func (s store) list(_ context.Context, p *Prefix, out rpc.Sender[Entry]) error {
	keys, err := s.keys(p.Prefix)
	if err != nil {
		return err
	}
	for _, key := range keys {
		if err := s.sendIfFound(out, key); err != nil {
			return err
		}
	}
	return nil
}

func (s store) load(_ context.Context, in rpc.Receiver[Entry]) (*Count, error) {
	count := new(Count)
	for entry, err := range in.All() {
		if err == nil {
			err = s.put(entry)
		}
		if err != nil {
			return nil, rpc.Errorf(rpc.CodeOf(err), "stopped after %d entries: %v", count.Entries, err)
		}
		count.Entries++
	}
	return count, nil
}

func (s store) lookup(_ context.Context, in rpc.Receiver[Key], out rpc.Sender[Entry]) error {
	for k, err := range in.All() {
		if err == nil {
			err = s.sendIfFound(out, k.Key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sendIfFound waits while the client is too far behind.
func (s store) sendIfFound(out rpc.Sender[Entry], key string) error {
	entry, err := s.get(key)
	if rpc.CodeOf(err) == rpc.NotFound {
		return nil
	} else if err != nil {
		return err
	}
	return out.Send(entry)
}
