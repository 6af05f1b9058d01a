package iwarp_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"

	"github.com/ringrpc/ringrpc/transport/verbs"
	"github.com/ringrpc/ringrpc/transport/verbs/iwarp"
)

// Server tells an iWARP peer from any other by its first bytes. For a whole
// program that uses the provider, see examples/rping.
func ExampleServer() {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()
	browser, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer browser.Close()
	fmt.Fprint(browser, "GET / HTTP/1.1\r\n\r\n")

	conn, err := l.AcceptTCP()
	if err != nil {
		log.Fatal(err)
	}
	_, err = iwarp.Server(context.Background(), conn, nil)
	fmt.Println(errors.Is(err, iwarp.ErrNotMPA))
	// Output: true
}

// A client sends a message to a server. The steps are the same on every provider.
func ExampleNew() {
	ctx, provider := context.Background(), iwarp.New()
	listener := must(provider.Listen(ctx, "127.0.0.1:0", verbs.Options{}))
	defer listener.Close()

	go func() { // the client
		endpoint := must(provider.Resolve(ctx, listener.Address(), verbs.Options{}))
		domain := must(endpoint.Device().NewDomain())
		defer domain.Close()
		defer endpoint.Close()
		qp := must(endpoint.CreateQueuePair(domain, verbs.QueueConfig{Inline: 64}))
		check(endpoint.Connect(ctx, nil))
		must(qp.PostSend([]verbs.SendRequest{{
			Op: verbs.OpSend, SGEs: []verbs.SGE{{Buf: []byte("hello")}}, Flags: verbs.Inline | verbs.Signaled,
		}}))
		next(ctx, qp.Completions())
	}()

	endpoint := must(listener.Next(ctx))
	domain := must(endpoint.Device().NewDomain())
	defer domain.Close()
	mem := must(endpoint.Device().Alloc(64))
	defer func() { _ = mem.Free() }()
	region := must(domain.Register(mem, verbs.LocalWrite))
	defer region.Close()
	defer endpoint.Close() // first, so that nothing touches the memory any more
	qp := must(endpoint.CreateQueuePair(domain, verbs.QueueConfig{}))
	must(qp.PostRecv([]verbs.RecvRequest{{SGEs: []verbs.SGE{{Buf: mem.Bytes(), Key: region.LocalKey()}}}}))
	check(endpoint.Accept(ctx, nil))
	fmt.Printf("%s\n", mem.Bytes()[:next(ctx, qp.Completions()).Len])
	// Output: hello
}

// next sleeps until there is a completion.
func next(ctx context.Context, cq verbs.CompletionQueue) verbs.Completion {
	var batch [1]verbs.Completion
	for armed := false; must(cq.Poll(batch[:])) == 0; armed = !armed {
		if armed {
			check(cq.Wait(ctx))
		} else {
			check(cq.Arm()) // and poll again: arming covers only what comes later
		}
	}
	return batch[0]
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
