package ring

import "fmt"

// A Signal is the 32-bit word that tells the peer of new data or of an event,
// and returns credits. It travels as an immediate or, big-endian, in a Send:
//
//	data:     0 | length (18)          | ring units (7) | receives (6)
//	control:  1 | kind (6) | spare (6) | ring units (7) | receives (12)
type Signal uint32

// Kind is what a signal says.
type Kind uint8

// The kinds of signal. An unknown one only returns its credits.
const (
	KindCredit       Kind = iota // nothing but credits
	KindPing                     // are you there?
	KindPong                     // the answer, also to the first Send on iWARP
	KindFinish                   // no more data follows
	KindClose                    // nor will any more be read
	KindCloseAck                 // the close, and so all before it, has arrived
	KindNotice                   // a 32-bit value for the application follows the word
	KindNoticeCredit             // the application has taken NoticeWindow/2 notices

	KindData Kind = 64 // outside the six bits: data has its own layout
)

const (
	controlBit = 1 << 31

	maxSignalLength = 1<<18 - 1
	maxDataReceives = 1<<6 - 1

	// ringUnits is the number of parts in which ring space is returned.
	ringUnits = 64
)

// A grant is the credits that one signal returns.
type grant struct {
	units, receives int
}

func dataSignal(length int, g grant) Signal {
	return Signal(length<<13 | g.units<<6 | g.receives)
}

func controlSignal(k Kind, g grant) Signal {
	return controlBit | Signal(int(k)<<25|g.units<<12|g.receives)
}

// Kind returns what the signal says.
func (s Signal) Kind() Kind {
	if s&controlBit == 0 {
		return KindData
	}
	return Kind(s >> 25 & 63)
}

// Length returns the number of new bytes in the ring.
func (s Signal) Length() int {
	if s&controlBit != 0 {
		return 0
	}
	return int(s >> 13)
}

func (s Signal) grant() grant {
	if s&controlBit == 0 {
		return grant{units: int(s >> 6 & 127), receives: int(s & 63)}
	}
	return grant{units: int(s >> 12 & 127), receives: int(s & 4095)}
}

var kindNames = [...]string{"credit", "ping", "pong", "finish", "close", "close-ack", "notice", "notice-credit"}

func (s Signal) String() string {
	var text string
	switch k := s.Kind(); {
	case k == KindData:
		text = fmt.Sprintf("data %d bytes", s.Length())
	case int(k) < len(kindNames):
		text = kindNames[k]
	default:
		text = fmt.Sprintf("kind %d", k)
	}
	g := s.grant()
	if g.units > 0 {
		text += fmt.Sprintf(", returns %d/%d of the ring", g.units, ringUnits)
	}
	if g.receives > 0 {
		text += fmt.Sprintf(", returns %d receives", g.receives)
	}
	return text
}
