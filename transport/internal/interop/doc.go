// Package interop has only tests: those of the built-in iWARP provider against
// other people's code, Linux's siw and Wireshark's dissectors.
package interop
