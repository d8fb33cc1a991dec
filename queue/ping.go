package queue

import "context"

// flushUnconfirmed is Flush under ConfirmOff.
func (p *Publisher) flushUnconfirmed(ctx context.Context) error {
	if b := p.ping(); b != nil {
		ctx, cancel := context.WithTimeoutCause(ctx, p.cfg.ConfirmTimeout, p.timeout())
		defer cancel()
		select {
		case <-b.answered:
		case <-ctx.Done():
			return p.unconfirmed(context.Cause(ctx))
		}
		if b.err != nil {
			_ = p.report.take() // It has the same loss.
			return b.err
		}
	}
	return p.report.take()
}

// A ping is a request whose answer shows that the broker has read all that was
// sent before it. Nothing is published until then, since amqp091-go would let the
// request's frame fall between those of a message.
type ping struct {
	answered chan struct{}
	err      error
}

func (out *outlet) endPing(err error) {
	if b := out.ping; b != nil {
		b.err, out.ping, out.unflushed = err, nil, false
		close(b.answered)
	}
}

// ping returns the one that covers every message sent, or nil if none is needed.
func (p *Publisher) ping() *ping {
	p.mu.Lock()
	defer p.mu.Unlock()
	out := p.out
	if out == nil || !out.unflushed {
		return nil
	}
	if out.ping == nil {
		out.ping = &ping{answered: make(chan struct{})}
		go func() {
			// Any request will do: a channel answers in order. The settler reports a failure.
			if out.Qos(0, 0, false) == nil {
				p.update(func() { out.endPing(nil) })
			}
		}()
	}
	return out.ping
}
