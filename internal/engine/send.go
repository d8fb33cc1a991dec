package engine

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/superstream"
)

// Who numbers a producer's messages. Its first message decides.
const (
	numberedByProducer = iota + 1
	numberedByCaller
)

// Send copies msg into the buffer, and waits only for room. No send changes or keeps msg.
func (p *Producer) Send(ctx context.Context, msg *superstream.Message) error {
	return p.send(ctx, msg, outcome{}, sending{wait: true})
}

// SendAsync is Send with a callback for the result.
func (p *Producer) SendAsync(ctx context.Context, msg *superstream.Message, callback func(Result)) error {
	return p.send(ctx, msg, outcome{callback: callback}, sending{wait: true})
}

// TrySend is SendAsync that returns [ErrBufferFull] where that would wait.
func (p *Producer) TrySend(ctx context.Context, msg *superstream.Message, callback func(Result)) error {
	return p.send(ctx, msg, outcome{callback: callback}, sending{})
}

// sending is what differs between the ways to send.
type sending struct {
	wait    bool    // for room in the buffer
	ticket  *ticket // if set, is told where the message went
	encoded []byte  // if set, stands for the message's body and properties
}

// ticket is where to find a message, in order to withdraw it.
type ticket struct {
	lane *lane
	id   uint64
}

type waiter struct {
	ticket ticket
	result chan error
	notify func(Result)
}

func (p *Producer) waiter() *waiter {
	w, ok := p.waiters.Get().(*waiter)
	if !ok {
		w = &waiter{result: make(chan error, 1)}
		w.notify = func(r Result) { w.result <- r.Err }
	}
	return w
}

// SendWait is Send that also waits for the result.
func (p *Producer) SendWait(ctx context.Context, msg *superstream.Message) error {
	w := p.waiter()
	w.ticket = ticket{}
	if err := p.send(ctx, msg, outcome{notify: w.notify}, sending{wait: true, ticket: &w.ticket}); err != nil {
		p.waiters.Put(w)
		return err
	}
	select {
	case err := <-w.result:
		p.waiters.Put(w)
		return err
	case <-ctx.Done():
	}
	if l := w.ticket.lane; l != nil && p.cfg.WithdrawUnsent {
		l.withdraw(w.ticket.id, l.interrupted(ctx))
	}
	select {
	case err := <-w.result:
		return err
	default:
		return p.sendErrors.wrap(failure{MaybeStored: true, Err: context.Cause(ctx)})
	}
}

func (p *Producer) send(ctx context.Context, msg *superstream.Message, o outcome, how sending) error {
	if len(p.cfg.Middleware) > 0 {
		return p.intercept(ctx, *msg, o, how)
	}
	return p.accept(ctx, msg, o, how)
}

// intercept takes msg by value, so that it moves to the heap only when there is middleware.
func (p *Producer) intercept(ctx context.Context, msg superstream.Message, o outcome, how sending) error {
	observer, err := p.applyMiddleware(ctx, &msg)
	if err == nil {
		err = p.accept(ctx, &msg, p.observed(o, observer), how)
	}
	if err != nil {
		p.Abandon(observer, err, false)
	}
	return err
}

// applyMiddleware gives an observer for the middleware that has run, even if the last has failed.
func (p *Producer) applyMiddleware(ctx context.Context, msg *superstream.Message) (_ Observer, err error) {
	var afters []func(Result)
	for _, middleware := range p.cfg.Middleware {
		var after func(Result)
		if after, err = middleware(ctx, msg); after != nil {
			afters = append(afters, after)
		}
		if err != nil {
			break
		}
	}
	if afters == nil {
		return nil, err
	}
	return func(r Result) {
		for _, after := range slices.Backward(afters) {
			p.callbacks.add(after, r)
		}
	}, err
}

// observed adds an observer, unless it is nil, to an outcome.
func (p *Producer) observed(o outcome, observer Observer) outcome {
	if observer == nil {
		return o
	}
	return outcome{notify: func(r Result) {
		observer(r)
		p.report(o, r)
	}}
}

func (p *Producer) accept(ctx context.Context, msg *superstream.Message, o outcome, how sending) error {
	for {
		t := p.layout.Load()
		if t.count == 0 {
			if err := t.awaitNext(ctx, how.wait); err != nil {
				return err
			}
			continue
		}
		err := p.check(msg)
		switch {
		case err != nil:
		case msg.Sequence > t.until && how.wait:
			err = p.advance(ctx, msg.Sequence)
		case msg.Sequence > t.until:
			err = p.advanceSoon(msg.Sequence)
		default:
			if err = p.place(ctx, t, msg, o, how); err != errSealed { //nolint:errorlint // It is never wrapped.
				return err
			}
			err = t.awaitNext(ctx, how.wait)
		}
		if err != nil {
			return err
		}
	}
}

// place routes a message by a layout, and gives it to its lanes.
func (p *Producer) place(ctx context.Context, t *layout, msg *superstream.Message, o outcome, how sending) error {
	indexes, err := p.route(ctx, msg, t)
	if err != nil {
		return err
	}
	properties := msg.Properties
	if h := t.injector; h != nil && (msg.Keyed() || !p.hashes || p.outlet != nil) && slices.ContainsFunc(indexes, func(i int) bool { return h.Owes(i, msg.FilterValue) }) {
		if how.encoded != nil {
			if err := p.decode(msg, how.encoded); err != nil {
				return err
			}
			how.encoded = nil
		}
		properties, o = p.announce(h, slices.Clone(indexes), msg.FilterValue, msg.Properties, o)
	}
	m := outgoing{layout: t, awaited: how.ticket != nil}
	p.describe(&m, msg)
	if how.encoded != nil {
		m.encoded, m.size = how.encoded, len(how.encoded)
	} else if properties != nil && m.size <= p.frameMax {
		scratch := bufpool.Get(m.size + 256)
		defer scratch.Put()
		if scratch.B, err = p.encode(scratch.B, &m, properties); err != nil {
			return err
		}
		m.encoded, m.size = scratch.B, len(scratch.B)
	}
	if err := p.reserve(ctx, &m, len(indexes), how.wait); err != nil {
		return err
	}
	if len(indexes) > 1 {
		return p.fanOut(t, indexes, &m, o)
	}
	if err = t.lanes[indexes[0]].add(&m, &o); err != nil {
		p.room.Give(m.cost())
	} else if how.ticket != nil && m.sequence == 0 {
		*how.ticket = ticket{t.lanes[indexes[0]], m.id}
	}
	return err
}

// encode appends a message that has properties.
func (p *Producer) encode(dst []byte, m *outgoing, properties *superstream.Properties) ([]byte, error) {
	var encoder amqp10.Encoder
	dst, err := encoder.Append(dst, m.labels, (*amqp10.Properties)(properties), m.body)
	if err != nil {
		return dst, errs.Errorf(ErrInvalidMessage, "the message's properties cannot be sent: %w", err)
	}
	if encoder.Hazard != "" && !p.warned.Swap(true) {
		p.pool.Log().Warn("AMQP 0-9-1 consumers of this stream will fail on a message", "stream", p.cfg.Stream, "cause", encoder.Hazard)
	}
	return dst, nil
}

// describe fills in m as if msg had no properties.
func (p *Producer) describe(m *outgoing, msg *superstream.Message) {
	m.labels.Key, m.labels.HasKey, m.labels.Filter = msg.Key, msg.Keyed() && !p.cfg.OmitKey, msg.FilterValue
	m.body, m.sequence = msg.Body, msg.Sequence
	m.size = m.labels.PlainSize(msg.Body)
}

func (p *Producer) check(msg *superstream.Message) error {
	numbering := int32(numberedByProducer)
	switch {
	case p.closing.Load():
		return errProducerClosed
	case msg.FilterValue != "" && p.noFilters != nil:
		return p.noFilters
	case len(msg.FilterValue) > wire.MaxName:
		return errs.Errorf(ErrInvalidMessage, "the filter value has %d bytes: use at most %d", len(msg.FilterValue), wire.MaxName)
	case msg.Sequence == 0:
	case p.cfg.Name == "":
		return errs.Errorf(ErrSequence, "the message has a Sequence, and the producer no Name to keep it under: set one")
	case msg.Sequence > math.MaxInt64:
		return errs.Errorf(ErrSequence, "sequence %d is over the limit of %d", msg.Sequence, int64(math.MaxInt64))
	default:
		numbering = numberedByCaller
	}
	if p.numbering.Load() == numbering {
		return nil
	}
	if !p.numbering.CompareAndSwap(0, numbering) && p.numbering.Load() != numbering {
		return errs.Errorf(ErrSequence, "some messages have a Sequence and some do not: give one to all or to none")
	}
	if numbering == numberedByProducer && p.ownsName() {
		p.lock.withdraw()
	}
	return nil
}

func (p *Producer) route(ctx context.Context, msg *superstream.Message, t *layout) ([]int, error) {
	if p.hashes && msg.Key != "" { // What the strategy would do, without copying the message for it.
		return partition.Only(partition.Index(msg.Key, t.count)), nil
	}
	return routeBy(ctx, p.cfg.Routing, msg, t, len(t.lanes))
}

// routeBy checks that a strategy chooses among so many partitions.
func routeBy(ctx context.Context, routing partition.Strategy, msg *superstream.Message, t partition.Layout, partitions int) ([]int, error) {
	indexes, err := routing(ctx, *msg, t)
	if err != nil {
		return nil, err
	}
	if len(indexes) == 0 {
		return nil, fmt.Errorf("%w: the routing strategy chose no partition", partition.ErrUnroutable)
	}
	for _, i := range indexes {
		if i < 0 || i >= partitions {
			return nil, fmt.Errorf("%w: the routing strategy chose partition %d of %d", partition.ErrUnroutable, i, partitions)
		}
	}
	return indexes, nil
}

// checkSize fails if some copies of a message could never be sent.
func (p *Producer) checkSize(m *outgoing, copies int) error {
	cost := int64(m.cost()) * int64(copies)
	switch limit := p.frameMax - wire.PublishHeaderSize - wire.EntryHeaderSize - 2 - len(m.labels.Filter); {
	case m.size > limit:
		return errs.Errorf(ErrTooLarge, "the message is too large: it has %d bytes, and the broker's frames take %d: split it, or raise the broker's stream.frame_max", m.size, limit)
	case cost > int64(p.cfg.BufferBytes):
		return errs.Errorf(ErrTooLarge, "the message is too large: it needs %d bytes of a buffer of %d: raise BufferBytes", cost, p.cfg.BufferBytes)
	}
	return nil
}

// awaitCallbacks holds a sender while too many results wait for them.
func (p *Producer) awaitCallbacks(ctx context.Context) error {
	if p.callbacks.backlog.Load() <= maxBacklog {
		return nil
	}
	if err := p.callbacks.wait(ctx); err != nil {
		return fmt.Errorf("wait for slow callbacks: %w", err)
	}
	return nil
}

// reserve takes the room for some copies of a message.
func (p *Producer) reserve(ctx context.Context, m *outgoing, copies int, wait bool) error {
	if err := p.checkSize(m, copies); err != nil {
		return err
	}
	cost := int64(m.cost()) * int64(copies)
	if !wait {
		if p.callbacks.backlog.Load() > maxBacklog || !p.room.TryTake(cost) {
			return ErrBufferFull
		}
		return nil
	}
	if err := p.awaitCallbacks(ctx); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if !p.room.TryTake(cost) && !p.room.Wait(ctx, cost) {
		return fmt.Errorf("wait for room in the producer's buffer: %w", context.Cause(ctx))
	}
	return nil
}

// fanOut adds a message to several lanes, and makes one result of theirs.
func (p *Producer) fanOut(t *layout, indexes []int, m *outgoing, o outcome) error {
	p.sealing.RLock()
	defer p.sealing.RUnlock()
	if t.sealed.Load() {
		p.room.Give(m.cost() * len(indexes))
		return errSealed
	}
	m.layout = nil
	var (
		mu      sync.Mutex
		pending = len(indexes)
		merged  = Result{Duplicate: true}
		stored  bool
	)
	each := outcome{notify: func(r Result) {
		mu.Lock()
		defer mu.Unlock()
		stored = stored || r.Err == nil || p.sendErrors.unwrap(r.Err).MaybeStored
		if merged.Err == nil {
			r.Duplicate = r.Duplicate && merged.Duplicate
			merged = r
		}
		pending--
		if pending > 0 {
			return
		}
		if merged.Err != nil {
			first := p.sendErrors.unwrap(merged.Err)
			first.MaybeStored = stored
			merged.Err = p.sendErrors.wrap(first)
		}
		p.report(o, merged)
	}}
	for _, i := range indexes {
		if err := t.lanes[i].add(m, &each); err != nil {
			p.room.Give(m.cost())
			each.notify(Result{Partition: t.names[i], Err: t.lanes[i].sendError(err, false)})
		}
	}
	return nil
}
