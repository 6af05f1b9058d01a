// Package verbs is the contract that every RDMA provider meets: protection
// domains, memory regions, queue pairs, completion queues and connection
// management. The providers are the packages ibv, iwarp and shm below this one.
//
// Most programs want package transport or rpc instead.
//
// # Connecting
//
// The dialling side calls [Provider.Resolve] and the listening side
// [Listener.Next]. Each gets an [Endpoint] that knows its [Device]. Both then
// make a [Domain] and a [QueuePair], post their first receives, and call
// [Endpoint.Connect] or [Endpoint.Accept].
//
// # Progress
//
// A software provider has no adapter to work for it. It places the peer's
// Writes, answers its Reads and moves its own backlog only inside
// [CompletionQueue.Poll]. So keep every queue polled or armed:
//
//	for {
//		n, err := cq.Poll(batch) // handle batch[:n], stop on err
//		if n > 0 {
//			continue
//		}
//		if !armed {
//			err, armed = cq.Arm(), true
//			continue // arming covers only what comes later
//		}
//		err, armed = cq.Wait(ctx), false
//	}
//
// # Order
//
// When a Send or an immediate completes at the receiver, every earlier Write
// on that queue pair is in place. Receives complete in the order they were
// posted. Sends and Writes complete in the order they were posted, and so do
// Reads and atomics, but the two groups may overtake each other, and neither is
// ordered against receives: a reply can be polled before its request completes.
//
// # Failure
//
// The first failure ends the connection. Poll hands out what completed before
// it and then returns the cause. Requests still outstanding get no completion;
// their memory may be reused once [Endpoint.Close] has returned.
package verbs
