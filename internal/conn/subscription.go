package conn

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
)

// maxSubscribing bounds the subscriptions that wait for an answer on one connection. The broker
// takes them one at a time, each lock through its coordinator, and reads nothing else meanwhile.
// Behind a long line of them, requests would time out and the broker would miss heartbeats.
const maxSubscribing = 4

// Sink takes what a subscription receives. Its functions run on the reading
// goroutine, and must neither block nor run user code.
type Sink struct {
	// Want sees each chunk's header, and says whether Chunk is to get its entries,
	// with their [wire.Sum].
	Want  func(wire.Chunk) bool
	Chunk func(c wire.Chunk, entries *bufpool.Buffer, sum uint32)
	// Trailer, if set, gets what follows the entries of each chunk, wanted or not.
	Trailer func(wire.Chunk, []byte)
	// Pooled takes Chunk's buffers from bufpool.
	Pooled bool
	// Update says that a group member is now active or not. Each needs an Answer.
	Update func(s *Subscription, correlation uint32, active bool)
}

// Subscription is a subscription to an attachment's stream.
type Subscription struct {
	attachment *Attachment
	id         uint8
	sink       Sink
	closed     atomic.Bool
	gone       chan struct{} // the broker has confirmed the close

	// unanswered holds the updates that the sink has been told of and has not
	// answered. Close answers them, so none is ever left. The connection's lock guards it.
	unanswered []uint32
}

// Subscribe subscribes with no credit. The broker withholds chunks while
// credit is at or below half of what the subscription started with, so
// starting with none makes every later grant count.
func (a *Attachment) Subscribe(ctx context.Context, from wire.OffsetSpec, properties map[string]string, sink Sink) (*Subscription, error) {
	c, s := a.Conn, &Subscription{attachment: a, sink: sink, gone: make(chan struct{})}
	ctx, cancel := a.Bind(ctx)
	defer cancel()
	if err := c.awaitRoomToSubscribe(ctx); err != nil {
		return nil, err
	}
	defer func() { <-c.subscribing }()
	c.mu.Lock()
	id, ok := c.subs.take(s)
	s.id = id
	c.mu.Unlock()
	if !ok {
		return nil, c.outOfIDs()
	}
	f := wire.Request(wire.Subscribe).Uint8(id).Text(a.stream).Offset(from).Uint16(0).Properties(properties)
	if _, err := c.call(ctx, op{"read from", a.stream, "read"}, f); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// awaitRoomToSubscribe gives up if one that was ahead has timed out.
func (c *Conn) awaitRoomToSubscribe(ctx context.Context) error {
	retired := c.retired.Load()
	select {
	case c.subscribing <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if c.retired.Load() != retired {
		<-c.subscribing
		return errs.Errorf(errs.ErrUnavailable, "%s has stopped answering", c.addr)
	}
	return nil
}

func (c *Conn) subscription(id uint8) *Subscription {
	c.mu.Lock()
	s := c.subs.held[id]
	c.mu.Unlock()
	if s == nil || s.closed.Load() {
		return nil
	}
	return s
}

// Credit allows n more chunks, which is at most 32,767. Even none makes the
// broker send what it can with the credit that it has.
func (s *Subscription) Credit(n int) {
	if !s.closed.Load() {
		s.attachment.send(func(dst []byte) wire.Frame { return wire.Begin(dst, wire.Credit).Uint8(s.id).Uint16(uint16(n)) })
	}
}

// Answer answers updates, in one write.
func (s *Subscription) Answer(correlations ...uint32) {
	s.answer(func(id uint32) bool { return slices.Contains(correlations, id) })
}

func (s *Subscription) answer(wanted func(correlation uint32) bool) {
	c := s.attachment.Conn
	c.mu.Lock()
	defer c.mu.Unlock()
	s.unanswered = slices.DeleteFunc(s.unanswered, func(id uint32) bool {
		if wanted(id) {
			c.answerUpdate(id)
		}
		return wanted(id)
	})
}

// answerUpdate needs the lock.
func (c *Conn) answerUpdate(correlation uint32) {
	frames, _ := wire.Begin(c.queued, wire.ConsumerUpdate|wire.Response).Uint32(correlation).Uint16(uint16(wire.OK)).
		Offset(wire.OffsetSpec{Type: wire.OffsetNext}).Finish() // Has no field that can be too long.
	c.queue(frames)
}

// updated passes an update on. One that nobody wants is still answered, since
// the broker drops the whole connection over an unanswered one.
func (c *Conn) updated(s *Subscription, correlation uint32, active bool) {
	c.mu.Lock()
	wanted := s != nil && s.sink.Update != nil && !s.closed.Load()
	if wanted {
		s.unanswered = append(s.unanswered, correlation)
	} else {
		c.answerUpdate(correlation)
	}
	c.mu.Unlock()
	if wanted {
		s.sink.Update(s, correlation, active)
	}
}

// Close answers what is unanswered, and unsubscribes without waiting. It may be called more than once.
func (s *Subscription) Close() {
	if s.closed.Swap(true) {
		return
	}
	s.answer(func(uint32) bool { return true })
	c := s.attachment.Conn
	_, _ = c.request(wire.Request(wire.Unsubscribe).Uint8(s.id), func(wire.Reader) { // Has no field that can be too long.
		c.mu.Lock()
		c.subs.free(s.id)
		c.mu.Unlock()
		close(s.gone)
	})
}

// Leave unsubscribes, and waits a short while for the broker to have done so.
func (s *Subscription) Leave(ctx context.Context) {
	s.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*closeGrace)
	defer cancel()
	select {
	case <-s.gone:
	case <-s.attachment.ctx.Done():
	case <-ctx.Done():
	}
}
