package queue

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// A Publisher sends messages over a connection of its own, in the order of the
// calls. It is safe for concurrent use.
//
// It recovers its connection but never resends, since AMQP 0-9-1 cannot
// deduplicate: a message that was in flight fails with [ErrUnconfirmed], and
// the caller decides.
type Publisher struct {
	cfg     PublisherConfig
	dialer  *redialer
	send    SendFunc
	slots   chan struct{} // one for each message in flight
	wake    chan struct{} // tells the supervisor that incoming is not empty
	stop    context.CancelFunc
	stopped chan struct{} // closed when the supervisor has reported every message
	report  report

	// mu is held while a message is written and appended to incoming, so that
	// incoming is in the channel's order.
	mu       sync.Mutex
	out      *outlet       // nil while there is no usable channel
	changed  chan struct{} // closed and replaced when out or final changes
	down     error         // why out is nil
	refused  bool          // down is a refusal that has lasted, so senders do not wait
	final    error         // why it will stay nil
	incoming []*inFlight
	sent     uint64 // messages put in flight
	settled  uint64 // of those, how many have their result; results come in order
	flushes  []flush
}

type flush struct {
	upTo uint64
	done chan struct{}
}

// NewPublisher connects and applies the topology. The context bounds only that.
func NewPublisher(ctx context.Context, cfg PublisherConfig) (*Publisher, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	l, err := newRedialer(cfg.Connection, "publisher")
	if err != nil {
		return nil, err
	}
	cfg = cfg.withDefaults()
	p := &Publisher{
		cfg: cfg, dialer: l, slots: make(chan struct{}, cfg.MaxInFlight),
		wake: make(chan struct{}, 1), stopped: make(chan struct{}), changed: make(chan struct{}),
	}
	p.send = p.write
	for _, wrap := range slices.Backward(cfg.Middleware) {
		p.send = wrap(p.send)
	}
	p.out, err = p.open(ctx, cfg.Declare)
	if err != nil {
		l.close(ctx)
		return nil, err
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	p.stop = stop
	go p.supervise(life, p.out)
	return p, nil
}

// Send sends a message in the publisher's confirm mode.
//
// With [ConfirmSync], nil means that the message is confirmed. With
// [ConfirmBatch], the call that completes a batch also does a [Publisher.Flush].
// With [ConfirmOff], nil means only that the message is on its way.
func (p *Publisher) Send(ctx context.Context, m Message) error {
	if p.cfg.Confirm != ConfirmSync {
		if err := p.SendAsync(ctx, m, nil); err != nil {
			return err
		}
		if p.cfg.Confirm == ConfirmBatch && p.report.completesBatch(p.cfg.BatchSize) {
			return p.Flush(ctx)
		}
		return nil
	}
	result := make(chan error, 1)
	if err := p.SendAsync(ctx, m, func(err error) { result <- err }); err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return p.unconfirmed(context.Cause(ctx))
	}
}

// SendAsync sends a message without waiting for its confirm. It blocks only while
// MaxInFlight messages are unconfirmed or the connection is down or blocked.
//
// If it returns an error, nothing was sent. Otherwise done gets the result.
// Results come in order on one goroutine, so done must return promptly and must
// not wait for the publisher. Under [ConfirmOff] it is called at once. With a nil
// done, a failure is reported by the next Flush or Close.
func (p *Publisher) SendAsync(ctx context.Context, m Message, done func(error)) error {
	p.cfg.fill(&m)
	if len(p.cfg.Headers) > 0 || len(p.cfg.Middleware) > 0 {
		merged := Table{}
		maps.Copy(merged, p.cfg.Headers)
		maps.Copy(merged, m.Headers)
		m.Headers = merged
	}
	switch {
	case done != nil:
	case p.cfg.Confirm == ConfirmOff:
		done = func(error) {}
	default:
		done = p.report.track(m)
	}
	return p.send(ctx, &m, done)
}

// Flush waits until every message sent so far has its result. If messages that
// had no callback failed since the last Flush, it returns a [*BatchError].
// Each failure is reported once, to whichever goroutine asks first.
// Under [ConfirmOff] it waits until the broker has read them, and reports a
// channel that was lost meanwhile.
func (p *Publisher) Flush(ctx context.Context) error {
	if p.cfg.Confirm == ConfirmOff {
		return p.flushUnconfirmed(ctx)
	}
	p.mu.Lock()
	wait := flush{upTo: p.sent, done: make(chan struct{})}
	if p.settled < p.sent {
		p.flushes = append(p.flushes, wait)
	} else {
		close(wait.done)
	}
	p.mu.Unlock()

	select {
	case <-wait.done:
		return p.report.take()
	case <-ctx.Done():
		p.mu.Lock()
		p.flushes = slices.DeleteFunc(p.flushes, func(f flush) bool { return f == wait })
		pending := p.settled < wait.upTo
		p.mu.Unlock()
		if !pending {
			return p.report.take()
		}
		return p.unconfirmed(context.Cause(ctx))
	}
}

// Close refuses further messages, flushes and disconnects. If ctx ends first,
// what is still in flight fails with [ErrUnconfirmed]. Every message has its
// result by the time that Close returns.
func (p *Publisher) Close(ctx context.Context) error {
	p.update(func() { p.final = errPublisherClosed })
	err := p.Flush(ctx)
	p.stop()
	<-p.stopped
	p.dialer.close(ctx)
	return errors.Join(err, p.report.take())
}

// update changes what senders wait for, and wakes them.
func (p *Publisher) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	close(p.changed)
	p.changed = make(chan struct{})
}

// unconfirmed is the error for a message whose fate is unknown.
func (p *Publisher) unconfirmed(cause error) error {
	return fmt.Errorf("%w: %w", ErrUnconfirmed, p.withObstacle(cause))
}

// withObstacle adds to a timeout what stands in the way, if that is known.
func (p *Publisher) withObstacle(cause error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.out == nil {
		if p.down != nil && (errors.Is(cause, context.DeadlineExceeded) || errors.Is(cause, context.Canceled)) {
			return fmt.Errorf("%w: %w", cause, p.down)
		}
	} else if reason, blocked := p.out.conn.Blocked(); blocked {
		return fmt.Errorf("%w: %w (%s)", cause, ErrBlocked, reason)
	}
	return cause
}
