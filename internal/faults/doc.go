// Package faults holds only tests. They kill and stop processes, remove devices,
// cut links, use up limits and break the protocol, and check that ringrpc reports
// it and goes on. They need Linux.
package faults
