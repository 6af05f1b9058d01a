//go:build !race && linux

package iwarp

const raceEnabled = false
