package shm_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/ringrpc/ringrpc/transport/verbs"
	"github.com/ringrpc/ringrpc/transport/verbs/shm"
)

// The two ends would normally be in different processes.
func ExampleNew() {
	ctx, provider := context.Background(), shm.New()
	listener := must(provider.Listen(ctx, "", verbs.Options{}))
	defer listener.Close()
	go func() {
		request := must(listener.Next(ctx))
		defer request.Close()
		_ = request.Reject(fmt.Appendf(nil, "not now, %s", request.PrivateData()))
	}()

	endpoint := must(provider.Resolve(ctx, listener.Address(), verbs.Options{}))
	domain := must(endpoint.Device().NewDomain())
	defer domain.Close()
	defer endpoint.Close()
	must(endpoint.CreateQueuePair(domain, verbs.QueueConfig{}))
	if rejected, ok := errors.AsType[*verbs.RejectError](endpoint.Connect(ctx, []byte("client 7"))); ok {
		fmt.Printf("%s\n", rejected.PrivateData)
	}
	// Output: not now, client 7
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
