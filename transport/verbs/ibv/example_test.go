package ibv_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"

	"github.com/ringrpc/ringrpc/transport/verbs"
	"github.com/ringrpc/ringrpc/transport/verbs/ibv"
)

func ExampleDevices() {
	devices, err := ibv.Devices()
	if err != nil {
		fmt.Println(err) // says what is missing
		return
	}
	for _, d := range devices {
		if d.Err != nil {
			fmt.Println(d.Err)
			continue
		}
		fmt.Println(d.Name, d.Addrs, "atomics:", d.Abilities.Atomics)
	}
}

// Two queue pairs are connected without rdma_cm, and one adds to a counter behind
// the other. On two hosts, each would send the other its Address, and the owner
// its region's Remote. This needs an InfiniBand or RoCE device.
func ExamplePort_NewQueuePair() {
	port := must(ibv.FindPort(verbs.Options{}))
	domain := must(port.Device().NewDomain())
	defer domain.Close()
	mem := must(port.Device().Alloc(16))
	defer func() { _ = mem.Free() }()
	region := must(domain.Register(mem, verbs.LocalWrite|verbs.RemoteAtomic))
	defer region.Close()
	counter, earlier := mem.Bytes()[:8], mem.Bytes()[8:]
	binary.NativeEndian.PutUint64(counter, 40)

	client := must(port.NewQueuePair(domain, verbs.QueueConfig{}))
	defer client.Close()
	owner := must(port.NewQueuePair(domain, verbs.QueueConfig{}))
	defer owner.Close()
	check(client.Connect(owner.Address()))
	check(owner.Connect(client.Address()))

	must(client.PostSend([]verbs.SendRequest{{
		Op: verbs.OpFetchAdd, Remote: region.Remote(), Operand: 2,
		SGEs: []verbs.SGE{{Buf: earlier, Key: region.LocalKey()}}, Flags: verbs.Signaled,
	}}))
	var done [1]verbs.Completion
	for n := 0; n == 0; {
		n = must(client.Completions().Poll(done[:]))
	}
	fmt.Println(binary.NativeEndian.Uint64(earlier), "became", binary.NativeEndian.Uint64(counter))
}

// A queue pair sends a datagram to itself, and sleeps until it arrives. This needs
// an InfiniBand or RoCE device.
func ExamplePort_NewDatagramQueuePair() {
	port := must(ibv.FindPort(verbs.Options{}))
	domain := must(port.Device().NewDomain())
	defer domain.Close()
	mem := must(port.Device().Alloc(2 * port.MTU()))
	defer func() { _ = mem.Free() }()
	region := must(domain.Register(mem, verbs.LocalWrite))
	defer region.Close()
	qp := must(port.NewDatagramQueuePair(domain, verbs.QueueConfig{}, ibv.DefaultQKey))
	defer qp.Close()

	in, out := mem.Bytes()[:port.MTU()], mem.Bytes()[port.MTU():]
	out = out[:copy(out, "hello")]
	must(qp.PostRecv([]verbs.RecvRequest{{SGEs: []verbs.SGE{{Buf: in, Key: region.LocalKey()}}}}))
	check(qp.Arm())
	must(qp.PostSend([]ibv.DatagramRequest{{To: qp.Address(), SGEs: []verbs.SGE{{Buf: out, Key: region.LocalKey()}}}}))

	var done [1]ibv.DatagramCompletion
	for must(qp.Poll(done[:])) == 0 {
		check(qp.Wait(context.Background()))
		check(qp.Arm())
	}
	fmt.Printf("%s from %v\n", in[:done[0].Len], done[0].From.GID.Unmap())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
