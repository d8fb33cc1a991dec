package queue

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/amqpconn"
)

// A source keeps one queue subscribed. Its goroutine owns every field that is
// not otherwise guarded.
type source struct {
	Source
	run     *run
	current atomic.Pointer[subscription] // nil between subscriptions
	failure error                        // guarded by run.mu

	name string         // the queue's actual name, once it has been subscribed
	conn *amqpconn.Conn // where that was
}

// A subscription is one consumer on a channel of its own, so that a channel
// error on one queue leaves the others alone.
type subscription struct {
	queue      string
	ledger     *ledger
	deliveries <-chan amqp.Delivery
	retries    chan *Delivery  // bad messages that were held, and are due again
	ctx        context.Context // the handlers' context, which also ends with the channel
	cancel     context.CancelCauseFunc
}

func (sub *subscription) close(ctx context.Context) {
	sub.ledger.flush()
	sub.ledger.ch.close(ctx)
	sub.cancel(nil)
}

func (s *source) subscribe(ctx context.Context) error {
	topology, lastName, lastConn := s.Declare, s.name, s.conn
	if lastName != "" && s.run.cfg.Connection.NoRedeclare {
		topology = Topology{}
	}
	sub, err := withChannel(ctx, s.run.link, func(ch *channel) (*subscription, error) {
		if s.Queue == "" && ch.conn == lastConn { // The named queue may still be there, with its backlog.
			sub, err := s.consume(ch, lastName)
			if !errors.Is(err, ErrNotFound) {
				return sub, err
			}
			if ch, err = openChannel(ch.conn); err != nil {
				return nil, err
			}
		}
		d := declarer{ch: ch, own: s.Queue}
		if err := d.apply(topology); err != nil {
			return nil, err
		}
		return s.consume(d.ch, d.own)
	})
	if err != nil {
		return err
	}
	ch := sub.ledger.ch
	sub.ctx, sub.cancel = context.WithCancelCause(s.run.work)
	context.AfterFunc(ch.life, func() { sub.cancel(kindError{context.Cause(ch.life), ErrDisconnected}) })
	s.name, s.conn = sub.queue, ch.conn
	s.current.Store(sub)
	if hook := s.run.cfg.Hooks.Subscribed; hook != nil {
		hook(sub.queue)
	}
	return nil
}

func (s *source) consume(ch *channel, name string) (*subscription, error) {
	if err := ch.Qos(s.Prefetch, 0, s.GlobalPrefetch); err != nil {
		return nil, about("set the prefetch for queue", name, classify(err))
	}
	args, _, _ := wireTable(s.options(), s.Arguments)
	deliveries, err := ch.Consume(name, s.ConsumerTag, false, s.Exclusive, false, false, args)
	if err != nil {
		return nil, about("consume queue", name, classify(err))
	}
	sub := &subscription{
		queue: name, deliveries: deliveries,
		ledger: &ledger{ch: ch, manual: s.run.cfg.Ack == AckManual, batch: max(1, s.Prefetch/4)},
	}
	if s.OnBadMessage == Requeue { // A nil channel costs nothing in receive's select.
		sub.retries = make(chan *Delivery)
	}
	return sub, nil
}

// serve returns with its subscription still open, unless it was lost.
func (s *source) serve(intake context.Context) {
	for attempt := 0; ; {
		sub, started := s.current.Load(), time.Now()
		err := s.receive(intake, sub)
		if err == nil {
			return
		}
		s.current.Store(nil)
		sub.close(s.run.work)
		if unreadable(err) {
			s.run.fail(s.run.unreadableError())
			return
		}
		if err = about("queue", sub.queue, kindError{err, ErrDisconnected}); s.run.cfg.Connection.NoRecovery {
			s.run.fail(err)
			return
		}
		if time.Since(started) > time.Second {
			attempt = 0
		}
		for ; err != nil; attempt++ {
			if errors.Is(err, ErrConflict) || !s.run.link.pause(intake, attempt, err) {
				return
			}
			if err = s.subscribe(intake); err == nil || Retryable(err) {
				s.run.setFailure(s, nil)
			} else if intake.Err() == nil {
				s.run.link.log.Error("cannot subscribe", "error", err)
				s.run.setFailure(s, err)
			}
		}
	}
}

// receive returns nil when intake ends, or why the subscription was lost.
func (s *source) receive(intake context.Context, sub *subscription) error {
	ch, stopping := sub.ledger.ch, intake.Done()
	for intake.Err() == nil {
		select {
		case <-stopping:
		case d := <-sub.retries:
			if sub.ledger.move(d.tag, held, open) {
				s.process(intake, sub, d)
			}
		case raw, ok := <-sub.deliveries:
			if ch.IsClosed() {
				<-ch.life.Done()
				return context.Cause(ch.life)
			} else if !ok {
				return errors.New("the broker cancelled the consumer")
			}
			d := &Delivery{
				Queue: sub.queue, Table: s.Table, Redelivered: raw.Redelivered, Message: received(&raw),
				ledger: sub.ledger, tag: raw.DeliveryTag,
			}
			fallback(&d.Table, sub.queue)
			sub.ledger.add(d.tag)
			s.process(intake, sub, d)
		}
	}
	return nil
}
