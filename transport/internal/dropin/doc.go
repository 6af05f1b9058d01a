// Package dropin holds only tests. They show that a transport.Conn can stand in
// for a *net.TCPConn, and use nothing but package transport's exported names.
package dropin
