package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// An outlet is a publisher's channel.
type outlet struct {
	*channel
	// returns has room for every message in flight, because amqp091-go drops a
	// return that is not taken in time.
	returns chan amqp.Return

	// These serve ConfirmOff, and are guarded by the publisher's lock.
	unflushed bool // the broker may not have read every message
	ping      *ping
}

// An inFlight is a message that awaits its result. Its confirm is the library's
// deferred kind, because its confirm listeners see a nack as an ack when that
// arrives out of order and a multiple ack follows.
type inFlight struct {
	confirm   *amqp.DeferredConfirmation
	deadline  time.Time
	done      func(error)
	mandatory bool
	print     fingerprint
	returned  error
}

func (p *Publisher) open(ctx context.Context, t Topology) (*outlet, error) {
	return withChannel(ctx, p.dialer, func(ch *channel) (*outlet, error) {
		d := declarer{ch: ch}
		if err := d.apply(t); err != nil {
			return nil, err
		}
		out := &outlet{channel: d.ch}
		if p.cfg.Confirm == ConfirmOff {
			return out, nil
		}
		out.returns = out.NotifyReturn(make(chan amqp.Return, p.cfg.MaxInFlight))
		if err := out.Confirm(false); err != nil {
			return nil, classify(err)
		}
		return out, nil
	})
}

// supervise reports results and replaces the channel, until ctx ends.
func (p *Publisher) supervise(ctx context.Context, out *outlet) {
	defer close(p.stopped)
	topology := p.cfg.Declare
	if p.cfg.Connection.NoRedeclare {
		topology = Topology{}
	}
	// A channel's own error, such as a missing exchange, belongs to the messages on
	// it; a new channel may serve others.
	err := p.dialer.keep(ctx,
		func() error { return (&settler{Publisher: p, out: out}).run(ctx) },
		func() (err error) {
			out, err = p.open(ctx, topology)
			return err
		},
		func(err error, lasting bool) bool {
			p.update(func() { p.out, p.down, p.refused = out, err, lasting })
			return true
		})
	p.update(func() { fallback(&p.final, err) })
}

// A settler gives the messages of one channel their results, in order.
type settler struct {
	*Publisher
	out     *outlet
	pending []*inFlight
	results uint64 // given, and not yet added to settled
}

// run returns why the channel ended, once every message on it has its result.
func (s *settler) run(ctx context.Context) error {
	timer := time.NewTimer(maxTTL)
	defer timer.Stop()
	for ctx.Err() == nil && !s.out.IsClosed() {
		s.sync()
		var confirmed <-chan struct{}
		var expired <-chan time.Time
		wake := s.wake
		if len(s.pending) > 0 {
			timer.Reset(time.Until(s.pending[0].deadline))
			confirmed, expired, wake = s.pending[0].confirm.Done(), timer.C, nil
		}
		select {
		case <-wake:
		case <-confirmed:
		case <-s.out.life.Done():
		case <-ctx.Done():
		case <-expired:
			if !s.headAnswered() {
				s.settleHead(s.unconfirmed(s.timeout()))
			}
		}
		// A closing channel answers all its messages with a nack of its own, after
		// it is marked closed.
		for s.headAnswered() && (s.pending[0].confirm.Acked() || !s.out.IsClosed()) {
			s.settleHead(ErrNacked)
		}
	}
	return s.end()
}

func (s *settler) end() error {
	cause := errPublisherClosed
	if s.out.IsClosed() {
		<-s.out.life.Done()
		cause = classify(context.Cause(s.out.life))
	}
	failure := s.unconfirmed(cause)
	s.update(func() {
		s.Publisher.out, s.down = nil, cause
		if s.out.unflushed && !errors.Is(cause, ErrClosed) {
			s.report.lose(failure)
		}
		s.out.endPing(failure)
	})
	s.sync()
	for len(s.pending) > 0 {
		s.settleHead(failure)
	}
	s.sync()
	return cause
}

// sync takes the newly sent messages, and releases the flushes that are done.
func (s *settler) sync() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = append(s.pending, s.incoming...)
	clear(s.incoming)
	s.incoming = s.incoming[:0]
	s.settled, s.results = s.settled+s.results, 0
	s.flushes = slices.DeleteFunc(s.flushes, func(f flush) bool {
		if f.upTo <= s.settled {
			close(f.done)
		}
		return f.upTo <= s.settled
	})
}

func (s *settler) headAnswered() bool {
	if len(s.pending) == 0 {
		return false
	}
	select {
	case <-s.pending[0].confirm.Done():
		return true
	default:
		return false
	}
}

// settleHead gives the oldest message its result, which is failure unless the
// broker returned or confirmed it.
func (s *settler) settleHead(failure error) {
	f := s.pending[0]
	acked := f.confirm.Acked() // A return precedes its ack, so read the ack first.
	for len(s.out.returns) > 0 {
		r := <-s.out.returns
		s.sync()
		markReturned(s.pending, &r)
	}
	if f.returned != nil || acked {
		failure = f.returned
	}
	s.pending[0], s.pending = nil, s.pending[1:]
	<-s.slots
	f.done(failure)
	s.results++
}

func unroutable(r *amqp.Return) error {
	return fmt.Errorf("%w: exchange %q has no queue for the routing key %q", ErrUnroutable, r.Exchange, r.RoutingKey)
}
