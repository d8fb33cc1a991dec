package queue

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/internal/errs"
)

// write is the innermost SendFunc.
func (p *Publisher) write(ctx context.Context, m *Message, done func(error)) error {
	size, err := m.prepare()
	if err != nil {
		return fmt.Errorf("queue: %w", &BadMessageError{err})
	}
	if m.Exchange == "" && m.RoutingKey == "" && !p.cfg.Mandatory { // The broker would confirm it, and drop it.
		return fmt.Errorf("%w: it needs an Exchange, or a queue's name as its RoutingKey", ErrUnroutable)
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	confirming := p.cfg.Confirm != ConfirmOff
	f := &inFlight{done: done, mandatory: p.cfg.Mandatory || confirming && namesQueue(m)}
	if f.mandatory {
		f.print = fingerprintOf(m)
	}
	// The wait needs no timeout of its own: each message in flight has one.
	if confirming && !amqpconn.Take(ctx, p.slots) {
		return p.notSent(ctx)
	}
	err = p.put(ctx, m, size, f)
	switch {
	case err != nil && confirming:
		<-p.slots
	case err == nil && !confirming:
		done(nil)
	}
	return err
}

// namesQueue reports whether a message is addressed to one queue. A direct reply is not, and
// the broker may return one that it has delivered.
func namesQueue(m *Message) bool {
	return m.Exchange == "" && !strings.HasPrefix(m.RoutingKey, "amq.rabbitmq.reply-to")
}

func (p *Publisher) notSent(ctx context.Context) error {
	return fmt.Errorf("queue: the message was not sent: %w", p.withObstacle(context.Cause(ctx)))
}

// put writes a message, waiting for a usable channel if there is none.
func (p *Publisher) put(ctx context.Context, m *Message, size int, f *inFlight) error {
	wait, err := p.tryPut(ctx, m, size, f)
	if wait == nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, p.cfg.ConfirmTimeout, p.timeout())
	defer cancel()
	for wait != nil {
		wait(ctx)
		if ctx.Err() != nil {
			return p.notSent(ctx)
		}
		wait, err = p.tryPut(ctx, m, size, f)
	}
	return err
}

func (p *Publisher) timeout() error {
	return errs.Errorf(context.DeadlineExceeded, "timed out after %v", p.cfg.ConfirmTimeout)
}

// tryPut writes a message or fails it, or else returns what to wait for first.
func (p *Publisher) tryPut(ctx context.Context, m *Message, size int, f *inFlight) (wait func(context.Context), err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	out, changed := p.out, p.changed
	switch {
	case p.final != nil:
		return nil, p.final
	case out == nil && p.refused:
		return nil, p.down
	case out == nil || out.ping != nil || ctx.Err() != nil:
		return waitFor(changed), nil
	case !out.conn.Writable() && !out.IsClosed():
		return func(ctx context.Context) { _ = out.conn.WaitWritable(ctx) }, nil
	case size > out.conn.FrameMax() && out.conn.FrameMax() > 0:
		return nil, fmt.Errorf("queue: %w", &BadMessageError{
			fmt.Errorf("its headers and properties take about %d bytes, over the frame maximum of %d", size, out.conn.FrameMax()),
		})
	}
	f.confirm, err = out.PublishWithDeferredConfirm(m.Exchange, m.RoutingKey, f.mandatory, false, m.publishing())
	if err != nil {
		// The message was checked, so the channel is gone, and it took at most a
		// part of the message.
		return waitFor(changed), nil
	}
	if f.confirm == nil {
		out.unflushed = true
		return nil, nil
	}
	f.deadline = time.Now().Add(p.cfg.ConfirmTimeout)
	p.sent++
	p.incoming = append(p.incoming, f)
	if len(p.incoming) == 1 {
		amqpconn.Signal(p.wake)
	}
	return nil, nil
}

func waitFor(changed <-chan struct{}) func(context.Context) {
	return func(ctx context.Context) {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
