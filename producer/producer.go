// Package producer publishes messages to a super stream.
//
// A producer buffers what it is given, batches it per partition, and keeps it
// until the broker confirms it. When a connection or a leader fails it finds
// the new one and resends, through the broker's deduplication, so that each
// message is stored once and each key's order is kept. Other partitions go on
// meanwhile.
//
// # Names
//
// A partition remembers the 255 names that wrote last, and forgets the others when it starts a new segment
// file. A producer without sequences has an automatic name, which it hands on when it closes: to the
// process's next producer, or through the stream when the cluster handle closes. So short-lived producers
// use few names, however many there are. One that is killed, or whose account may not read, uses one up. If
// hundreds of those come and go while a named producer is idle, give them NoDeduplication, and accept that
// their resends may be stored twice.
//
//   - A producer that gets no sequences makes no use of its Name, so any number of processes can share one.
//     On one cluster handle, New refuses a name that an open producer of the stream has, with or without
//     sequences.
//   - A name that has a sequence of 2^60 or more refuses smaller ones with ErrSequence.
package producer

import (
	"context"

	"github.com/warren/warren/internal/engine"
	"github.com/warren/warren/superstream"
)

// Producer publishes to one super stream. It is safe for concurrent use.
// Messages with one key are stored in the order that they were accepted.
type Producer struct {
	engine *engine.Producer
}

// New returns a producer that has reached every partition's leader. It fails
// if that takes longer than the cluster's timeout; but see [Config.Lazy]. The context bounds this
// call, not the producer's life.
func New(ctx context.Context, cluster *superstream.Cluster, cfg Config) (*Producer, error) {
	e, err := engine.New[SendError](ctx, cluster, engine.Config(cfg), engine.Options{})
	if err != nil {
		return nil, err
	}
	return &Producer{e}, nil
}

// Send copies msg into the buffer and returns, waiting only while the buffer
// is full. An error means that msg was refused and will not be stored. If it
// fails later, Flush or Close says so.
func (p *Producer) Send(ctx context.Context, msg superstream.Message) error {
	return p.engine.Send(ctx, &msg)
}

// SendAsync is Send with a callback, which gets the message's result exactly
// once, unless SendAsync itself returns an error. Callbacks run one at a time,
// in order within a partition, on a goroutine that only runs callbacks. They
// may call the producer's methods. Slow ones hold senders back.
func (p *Producer) SendAsync(ctx context.Context, msg superstream.Message, callback func(Result)) error {
	return p.engine.SendAsync(ctx, &msg, callback)
}

// TrySend is SendAsync that returns [ErrBufferFull] and does not wait for room, or for
// the producer to find out how a sequence is routed.
// The callback may be nil. The context is for middleware, and for the first
// look-up of a binding key.
func (p *Producer) TrySend(ctx context.Context, msg superstream.Message, callback func(Result)) error {
	return p.engine.TrySend(ctx, &msg, callback)
}

// SendWait sends msg and waits until it is stored. Calls from many goroutines
// are batched together. If the context ends first, the message stays in the
// buffer, and the error is a [*SendError] that says it may be stored; but see
// [Config.WithdrawUnsent].
func (p *Producer) SendWait(ctx context.Context, msg superstream.Message) error {
	return p.engine.SendWait(ctx, &msg)
}

// SendBatch is [Producer.Send] for each of msgs in turn, at less cost. It returns
// how many were accepted. If that is not all, the error is why msgs[n] was
// refused, and none from there on will be stored. The batch may be larger than
// the buffer. It is not a transaction: each message is stored or fails by itself,
// and other goroutines' messages can come between them.
func (p *Producer) SendBatch(ctx context.Context, msgs []superstream.Message) (n int, err error) {
	return p.engine.SendBatch(ctx, msgs)
}

// Flush waits until every message accepted before the call has its result,
// and their callbacks have run. It returns an error if any message without a
// callback has ever failed, so nil means that all of those are stored; SendWait's
// failures go to its caller alone. To carry
// on past a failure, use callbacks or a new producer. If the context ends first,
// the messages stay in the buffer.
func (p *Producer) Flush(ctx context.Context) error {
	return p.engine.Flush(ctx)
}

// Close refuses new messages, flushes, and frees the producer. If the context
// ends first, the messages left fail with [superstream.ErrClosed]; either way
// every message has had its one result. It returns what Flush would. It may be
// called more than once, and from a callback.
func (p *Producer) Close(ctx context.Context) error {
	return p.engine.Close(ctx)
}
