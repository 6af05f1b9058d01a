// Package framing carries whole messages on a byte stream. docs/streams.md
// describes the format.
//
// A chunk's mark follows its payload, so a message is committed by its very last
// byte. A sender that is interrupted anywhere before that can still take it back,
// by filling the chunk with zeros.
package framing

import (
	"errors"
	"fmt"
)

// MaxMessage is the size of the largest message.
const MaxMessage = 64 << 20

// Each direction starts with the magic and a byte for the version.
const (
	magic    = "RRM"
	version  = 1
	preamble = magic + string(rune(version))
)

// A chunk is a big-endian length, that many bytes, and a mark.
const (
	lengthSize = 3
	overhead   = lengthSize + 1

	markAbort    = 0    // drop the message
	markMore     = 1    // the message goes on in the next chunk
	markEnd      = 2    // deliver the message
	markOptional = 0x80 // from here up: for later versions, and dropped by this one
)

// ErrTooLarge is matched by the error for a message that is over a limit.
var ErrTooLarge = errors.New("message too large")

func tooLarge(size, limit int) error {
	return fmt.Errorf("%w: %d bytes or more, and the limit is %d", ErrTooLarge, size, limit)
}

func appendLength(b []byte, n int) []byte { return append(b, byte(n>>16), byte(n>>8), byte(n)) }

func length(b []byte) int { return int(b[0])<<16 | int(b[1])<<8 | int(b[2]) }
