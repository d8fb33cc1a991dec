package queue

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/internal/errs"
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
	// resume is where to go on in a stream, which keeps no place for its readers.
	resume any

	peers     atomic.Int64 // the queue's other consumers
	heldUntil time.Time    // how long a lost subscription may hold its messages
}

// A subscription is one consumer on a channel of its own, so that a channel
// error on one queue leaves the others alone.
type subscription struct {
	queue      string
	kind       Type
	prefetch   int
	probation  *probation // nil once it has the source's prefetch
	ledger     *ledger
	deliveries <-chan amqp.Delivery
	retries    chan *Delivery  // bad messages that were held, and are due again
	ctx        context.Context // the handlers' context, which also ends with the channel
	cancel     context.CancelCauseFunc

	counted       bool       // the source's peers were
	deliveryLimit int64      // 0 until a message has come back
	aside         *Publisher // nil until a message is set aside
}

func (sub *subscription) setPrefetch(n int) {
	sub.ledger.mu.Lock()
	defer sub.ledger.mu.Unlock()
	sub.prefetch, sub.ledger.batch = n, max(1, n/4)
}

func (sub *subscription) close(ctx context.Context) {
	sub.ledger.flush()
	sub.ledger.ch.close(ctx)
	sub.closeAside(ctx)
	sub.cancel(nil)
}

func (s *source) subscribe(ctx context.Context) error {
	topology, lastName, lastConn, resume := s.Declare, s.name, s.conn, s.resume
	if lastName != "" && s.run.cfg.Connection.NoRedeclare {
		topology = Topology{}
	}
	if err := s.checkFormer(ctx); err != nil {
		return err
	}
	began := time.Now()
	sub, err := withChannel(ctx, s.run.dialer, func(ch *channel) (*subscription, error) {
		if s.Queue == "" && ch.conn == lastConn { // The named queue may still be there, with its backlog.
			sub, err := s.open(&declarer{ch: ch}, lastName, resume)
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
		return s.open(&d, d.own, resume)
	})
	if err != nil {
		return err
	}
	ch := sub.ledger.ch
	sub.ctx, sub.cancel = context.WithCancelCause(s.run.work)
	context.AfterFunc(ch.life, func() { sub.cancel(brokerError{context.Cause(ch.life), ErrDisconnected}) })
	if err := s.meetPeers(ctx, sub); err != nil {
		sub.close(ctx)
		return err
	}
	s.name, s.conn = sub.queue, ch.conn
	if from := s.Arguments[streamOffset]; sub.kind == Stream && s.resume == nil && (from == nil || from == "next") {
		s.resume = began
	}
	s.current.Store(sub)
	if hook := s.run.cfg.Hooks.Subscribed; hook != nil {
		hook(sub.queue)
	}
	return nil
}

// open starts a subscription on the declarer's channel.
func (s *source) open(d *declarer, name string, resume any) (sub *subscription, err error) {
	own, _ := s.own()
	sub = &subscription{queue: name, kind: own.kind()}
	if s.Declare.Mode != DeclareAll || sub.kind == VHostDefault {
		sub.kind, err = d.typeOf(name)
		if err != nil {
			return nil, about("consume queue", name, err)
		}
	}
	if s.Accept != nil {
		if err := s.Accept(sub.kind); err != nil {
			return nil, about("queue", name, err)
		}
	}
	sub.probation, err = s.probationFor(d, name, sub.kind)
	if err != nil {
		return nil, about("consume queue", name, err)
	}
	first := s.Source
	if sub.probation != nil {
		first.Prefetch, first.ConsumerTag = 1, sub.probation.tag
	} else if sub.kind == Stream && resume != nil {
		first.Arguments, _, _ = wireTable(s.Arguments, Table{streamOffset: resume})
	}
	sub.ledger = &ledger{ch: d.ch, manual: s.run.cfg.Ack == AckManual}
	sub.setPrefetch(first.Prefetch)
	if s.OnBadMessage == Requeue { // A nil channel costs nothing in receive's select.
		sub.retries = make(chan *Delivery)
	}
	sub.deliveries, err = first.consume(d.ch, name)
	return sub, err
}

func (s Source) consume(ch *channel, name string) (<-chan amqp.Delivery, error) {
	if err := ch.Qos(s.Prefetch, 0, s.GlobalPrefetch); err != nil {
		return nil, about("set the prefetch for queue", name, classify(err))
	}
	args, _, _ := wireTable(s.Arguments, s.options())
	deliveries, err := ch.Consume(name, s.ConsumerTag, false, s.Exclusive, false, false, args)
	return deliveries, about("consume queue", name, classify(err))
}

// serve returns with its subscription still open, unless it was lost.
func (s *source) serve(intake context.Context) {
	err := s.run.dialer.keep(intake,
		func() error { return s.use(intake) },
		func() error { return s.subscribe(intake) },
		func(err error, lasting bool) bool {
			if err == nil || outage(err) {
				s.run.setFailure(s, nil, false)
				return true
			}
			s.run.dialer.log.Error("cannot subscribe", "error", err)
			s.run.setFailure(s, err, lasting)
			return !lasting || !errors.Is(err, ErrConflict)
		})
	if err != nil {
		s.run.fail(err)
	}
}

// use reads the current subscription, and closes it if it is lost.
func (s *source) use(intake context.Context) error {
	sub := s.current.Load()
	counting, stopCounting := context.WithCancel(intake)
	var counter sync.WaitGroup
	if sub.counted {
		counter.Go(func() { s.recount(counting, sub) })
	}
	err := s.receive(intake, sub)
	stopCounting()
	counter.Wait()
	if err == nil {
		s.keepPrefetchedAside(sub)
		return nil
	}
	if sub.counted {
		s.heldUntil = time.Now().Add(amqpconn.HoldTime(s.run.cfg.Connection.Heartbeat))
	}
	s.current.Store(nil)
	sub.close(s.run.work)
	if offset, ok := sub.ledger.resumeAt(); ok && sub.kind == Stream {
		s.resume = offset
	}
	if unreadable(err) {
		return errs.Final(s.run.unreadableError())
	}
	return about("queue", sub.queue, brokerError{err, ErrDisconnected})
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
			offset, _ := d.Headers[streamOffset].(int64)
			sub.ledger.add(d.tag, offset)
			if sub.probation != nil && !suspect(d) {
				if err := s.endProbation(intake, sub); err != nil {
					sub.ledger.move(d.tag, open, held)
					if intake.Err() == nil {
						return err
					}
					return nil
				}
			}
			s.process(intake, sub, d)
		}
	}
	return nil
}
