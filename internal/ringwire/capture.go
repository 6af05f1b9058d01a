package ringwire

// CaptureLabel follows the listener's greeting in a capture file, and never on
// the wire. The name of the network that carried the connection comes after it.
const CaptureLabel = "recorded on "

// CaptureFull is the payload of the UDP packet that ends a capture file which has
// reached its limit.
const CaptureFull = "ringrpc: the capture reached its limit"
