// Package sealed keeps other modules from implementing the verbs interfaces,
// so that those interfaces can gain methods without breaking anyone.
package sealed

// Interface is embedded by every sealed interface.
type Interface interface{ sealed() }

// Impl is embedded by every type that implements one.
type Impl struct{}

func (Impl) sealed() {}
