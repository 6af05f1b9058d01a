// Package codec turns values into bytes and back.
//
// [MessagePack] is the default codec of package rpc and needs no schema. [Raw]
// passes bytes through. Protocol buffers are in the sub-package protobuf, so
// that only programs that use them link them.
package codec

// A Codec encodes and decodes the messages of a call. Its methods are safe for
// concurrent use and keep none of their arguments.
type Codec interface {
	// Name identifies the encoding to the peer. It never changes.
	Name() string

	// Append appends the encoding of v to buf and returns the extended slice.
	// On failure it returns buf with its original length.
	Append(buf []byte, v any) ([]byte, error)

	// Unmarshal decodes all of data into the value that v points to. The
	// decoded value never points into data, which the caller may reuse at
	// once. The data comes from a peer: no content may cause a panic or
	// allocation without bound. On failure v may be partly filled.
	Unmarshal(data []byte, v any) error
}
