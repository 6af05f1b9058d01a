package main

import (
	"errors"
	"time"

	"github.com/ringrpc/ringrpc/codec"
	"github.com/ringrpc/ringrpc/rpc"
)

// This file is all that client and server share. In a larger program it is a
// package that both import, so that a mismatch between them fails to compile.

// The methods. An idempotent one is sent again if its server dies.
var (
	Get    = rpc.Method[Key, Entry]{Name: "kv.Get", Idempotent: true}
	Put    = rpc.Method[Entry, None]{Name: "kv.Put", Idempotent: true}
	Create = rpc.Method[Entry, None]{Name: "kv.Create"} // a second try would find the first one's key
	Delete = rpc.Method[Key, None]{Name: "kv.Delete", Idempotent: true}
	List   = rpc.ServerStreamMethod[Prefix, Entry]{Name: "kv.List"}
	Load   = rpc.ClientStreamMethod[Entry, Count]{Name: "kv.Load"}
	Lookup = rpc.BidiStreamMethod[Key, Entry]{Name: "kv.Lookup"} // leaves out keys that are not there
)

// The messages.
type (
	Key    struct{ Key string }
	Prefix struct{ Prefix string }
	Count  struct{ Entries int }
	None   struct{}
	Entry  struct {
		Key   string
		Value []byte
	}
)

// The keys of metadata.
const (
	tokenKey    = "token"     // in the request
	servedByKey = "served-by" // in the header
)

// A Conflict is the detail of an AlreadyExists error from Create.
type Conflict struct {
	Size     int64
	Modified time.Time
}

const conflictType = "kv.Conflict"

func (c Conflict) asError() error {
	detail, err := codec.MessagePack.Append(nil, c)
	if err != nil {
		return err
	}
	return &rpc.Error{Code: rpc.AlreadyExists, Message: "the key is taken", Details: []rpc.Detail{{Type: conflictType, Value: detail}}}
}

func conflictOf(err error) (c Conflict, ok bool) {
	if status, ok := errors.AsType[*rpc.Error](err); ok {
		for _, d := range status.Details {
			if d.Type == conflictType && codec.MessagePack.Unmarshal(d.Value, &c) == nil {
				return c, true
			}
		}
	}
	return Conflict{}, false
}
