// Command agent runs on the rig's second guest and starts programs there for
// the tests on the first. rig/test starts it.
package main

import (
	"log"
	"net"

	"github.com/ringrpc/ringrpc/internal/testnet/remote"
)

func main() {
	l, err := net.Listen("tcp", remote.Address)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(remote.Serve(l))
}
