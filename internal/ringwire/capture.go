package ringwire

// CaptureLabel follows the listener's greeting in a capture file, and never on
// the wire. The name of the network that carried the connection comes after it.
const CaptureLabel = "recorded on "
