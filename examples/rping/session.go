package main

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/ringrpc/ringrpc/buffers"
	"github.com/ringrpc/ringrpc/transport/verbs"
)

// An offer names a buffer of the client's. The server's messages have the same
// length, and their contents mean nothing.
type offer struct {
	at   verbs.Remote
	size uint32
}

// offerLen covers the address, the key and the size, each big-endian.
const offerLen = 8 + 4 + 4

// A buffer is registered memory.
type buffer struct {
	mem    *buffers.Memory
	region verbs.Region
}

func (b buffer) first(n int) []verbs.SGE {
	return []verbs.SGE{{Buf: b.mem.Bytes()[:n], Key: b.region.LocalKey()}}
}

// A session is a connection with one request and one receive in flight.
type session struct {
	ep      verbs.Endpoint
	domain  verbs.Domain
	qp      verbs.QueuePair
	buffers []buffer
	in, out buffer

	// A reply may complete before the request that it answers.
	finished, received bool
}

// open makes the queues and posts the first receive, ahead of the connection.
func (s *session) open() (err error) {
	if s.domain, err = s.ep.Device().NewDomain(); err != nil {
		return err
	}
	if s.qp, err = s.ep.CreateQueuePair(s.domain, verbs.QueueConfig{SendDepth: 4, RecvDepth: 4, ReadDepth: 1}); err != nil {
		return err
	}
	if s.in, err = s.register(offerLen, verbs.LocalWrite); err != nil {
		return err
	}
	if s.out, err = s.register(offerLen, 0); err != nil {
		return err
	}
	return s.expect()
}

func (s *session) register(size int, access verbs.Access) (buffer, error) {
	mem, err := s.ep.Device().Alloc(size)
	if err != nil {
		return buffer{}, err
	}
	region, err := s.domain.Register(mem, access)
	if err != nil {
		_ = mem.Free()
		return buffer{}, err
	}
	s.buffers = append(s.buffers, buffer{mem, region})
	return buffer{mem, region}, nil
}

// close frees memory only after the connection that could touch it has gone.
func (s *session) close() {
	_ = s.ep.Close()
	for _, b := range s.buffers {
		_ = b.region.Close()
		_ = b.mem.Free()
	}
	if s.domain != nil {
		_ = s.domain.Close()
	}
}

func (s *session) expect() error {
	_, err := s.qp.PostRecv([]verbs.RecvRequest{{SGEs: s.in.first(offerLen)}})
	return err
}

func (s *session) send(ctx context.Context, o offer) error {
	b := s.out.mem.Bytes()
	binary.BigEndian.PutUint64(b, o.at.Addr)
	binary.BigEndian.PutUint32(b[8:], o.at.Key)
	binary.BigEndian.PutUint32(b[12:], o.size)
	return s.do(ctx, verbs.SendRequest{Op: verbs.OpSend, SGEs: s.out.first(offerLen)})
}

// receive waits for a message. The peer sends the next only in answer to ours,
// so the receive that is posted here is in time.
func (s *session) receive(ctx context.Context) (offer, error) {
	if err := s.await(ctx, &s.received); err != nil {
		return offer{}, err
	}
	b := s.in.mem.Bytes()
	at := verbs.Remote{Addr: binary.BigEndian.Uint64(b), Key: binary.BigEndian.Uint32(b[8:])}
	o := offer{at: at, size: binary.BigEndian.Uint32(b[12:])}
	return o, s.expect()
}

// do posts r and waits for its completion.
func (s *session) do(ctx context.Context, r verbs.SendRequest) error {
	r.Flags |= verbs.Signaled
	if _, err := s.qp.PostSend([]verbs.SendRequest{r}); err != nil {
		return err
	}
	return s.await(ctx, &s.finished)
}

// await polls and sleeps until a completion sets event, and clears it again.
func (s *session) await(ctx context.Context, event *bool) error {
	cq := s.qp.Completions()
	var batch [1]verbs.Completion
	for armed := false; !*event; {
		n, err := cq.Poll(batch[:])
		switch c := batch[0]; {
		case err != nil:
		case n == 0 && !armed:
			err, armed = cq.Arm(), true // and poll once more before sleeping
		case n == 0:
			err, armed = cq.Wait(ctx), false
		case c.Op != verbs.OpRecv && c.Op != verbs.OpRecvImm:
			s.finished = true
		case c.Len != offerLen:
			err = fmt.Errorf("the peer sent a message of %d bytes, not %d: it is no rping", c.Len, offerLen)
		default:
			s.received = true
		}
		if err != nil {
			return err
		}
	}
	*event = false
	return nil
}
