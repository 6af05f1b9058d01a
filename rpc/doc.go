// Package rpc makes calls, and streams of messages, between processes.
//
// A [Server] has handlers, registered by name with [Handle], and serves any
// net.Listener. A [Client], made by [Dial], calls them. Both are safe for
// concurrent use: calls share a connection, replies come in any order, and a
// handler that blocks delays no other call. Deadlines and cancellation reach
// the handler's context.
//
// The package runs on any net.Conn. On a connection from package transport it
// takes a shorter path, on which the goroutine that waits for a reply polls
// for it. Such a connection is not encrypted unless both sides use [WithTLS].
//
// Errors carry a [Code], with gRPC's names and numbers. [Method] and its
// relatives describe a method once, with its types, for client and server.
//
// Once a call has returned, nothing reads or writes a slice or value that was
// passed to it.
package rpc
