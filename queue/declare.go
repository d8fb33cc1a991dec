package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/internal/errs"
)

// Declare connects, applies the topology in its Mode, and disconnects.
func Declare(ctx context.Context, conn Connection, t Topology) error {
	if cmp.Or(t.Mode, DeclareNone) == DeclareNone {
		return errs.Invalid("queue: the topology's Mode is none, so there is nothing to do: set it to DeclareAll")
	}
	_, err := once(ctx, conn, t, func(ch *channel) (*channel, error) {
		d := declarer{ch: ch, strict: true}
		return nil, d.apply(t)
	})
	return err
}

// Info is a queue's state at one moment.
type Info struct {
	// Ready counts the messages that wait for delivery, and so leaves out those
	// that are delivered and not yet acknowledged.
	Ready     int
	Consumers int
}

// Inspect connects and reports on a queue. A missing one is [ErrNotFound].
func Inspect(ctx context.Context, conn Connection, name string) (Info, error) {
	return once(ctx, conn, named(name), func(ch *channel) (Info, error) {
		q, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return Info{Ready: q.Messages, Consumers: q.Consumers}, about("queue", name, classify(err))
	})
}

// Delete connects and deletes a queue with its messages, if it exists.
func Delete(ctx context.Context, conn Connection, name string) error {
	_, err := once(ctx, conn, named(name), func(ch *channel) (int, error) {
		n, err := ch.QueueDelete(name, false, false, false)
		return n, about("delete queue", name, classify(err))
	})
	return err
}

func named(queue string) Topology {
	return Topology{Mode: DeclarePassive, Queues: []Queue{{Name: queue}}}
}

// once checks the topology that a call is about, and runs it on a connection of its own.
func once[T any](ctx context.Context, cfg Connection, t Topology, call func(*channel) (T, error)) (zero T, _ error) {
	if err := t.validate(false); err != nil {
		return zero, configError(err)
	}
	l, err := newRedialer(cfg, "admin")
	if err != nil {
		return zero, err
	}
	defer l.close(ctx)
	return withChannel(ctx, l, call)
}

// withChannel connects if need be, and runs a call on a new channel. The call
// must keep to the rules of [amqpconn.Await].
func withChannel[T any](ctx context.Context, l *redialer, call func(*channel) (T, error)) (zero T, _ error) {
	conn, err := l.connect(ctx)
	if err != nil {
		return zero, err
	}
	return amqpconn.Await(ctx, func() (T, error) {
		ch, err := openChannel(conn)
		if err != nil {
			return zero, err
		}
		return call(ch)
	})
}

// A declarer applies a topology. The broker answers every refusal by closing
// the channel, so ch is replaced after a check that may fail, and is closed
// whenever apply returns an error.
type declarer struct {
	ch *channel
	// own is what an empty queue name stands for. If it is empty too, the broker
	// chooses a name, which is kept here.
	own string
	// strict makes it an error that the account may not check an object. From
	// RabbitMQ 4.2.6 a check can need a permission that using the object does not.
	strict bool
}

func (d *declarer) reopen() (err error) {
	if !d.ch.IsClosed() {
		_ = d.ch.Close()
	}
	d.ch, err = openChannel(d.ch.conn)
	return err
}

func (d *declarer) apply(t Topology) error {
	if !t.creates() && t.Mode != DeclarePassive {
		return nil
	}
	for _, e := range t.Exchanges {
		if err := d.exchange(t.Mode, e); err != nil {
			return about("declare exchange", e.Name, err)
		}
	}
	for _, q := range t.Queues {
		if err := d.queue(t.Mode, q); err != nil {
			return about("declare queue", cmp.Or(q.Name, d.own), err)
		}
	}
	for _, b := range t.Bindings {
		if t.creates() {
			if err := d.bind(b); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *declarer) exchange(mode DeclareMode, e Exchange) error {
	kind := string(cmp.Or(e.Type, Topic))
	args, _, _ := wireTable(e.options(), e.Arguments)
	return d.object(mode,
		func() error { return d.ch.ExchangeDeclarePassive(e.Name, kind, false, false, false, false, nil) },
		func() error {
			return d.ch.ExchangeDeclare(e.Name, kind, !e.Transient, e.AutoDelete, e.Internal, false, args)
		})
}

func (d *declarer) queue(mode DeclareMode, q Queue) error {
	name := cmp.Or(q.Name, d.own)
	if name == "" {
		mode = DeclareAll
	}
	return d.object(mode,
		func() error {
			_, err := d.ch.QueueDeclarePassive(name, false, false, false, false, nil)
			return err
		},
		func() error {
			made, err := d.ch.QueueDeclare(name, !q.Transient, q.AutoDelete, q.Exclusive, false, q.arguments())
			if name == "" {
				d.own = made.Name
			}
			return err
		})
}

func (d *declarer) object(mode DeclareMode, check, create func() error) error {
	if mode != DeclareAll {
		err := classify(check())
		if errors.Is(err, ErrAccessRefused) && !d.strict {
			return d.reopen()
		}
		if mode == DeclarePassive || !errors.Is(err, ErrNotFound) {
			return err
		}
		if err := d.reopen(); err != nil {
			return err
		}
	}
	return classify(create())
}

func (d *declarer) bind(b Binding) error {
	name, keys := cmp.Or(b.Queue, d.own), b.Keys
	if len(keys) == 0 {
		keys = []string{""}
	}
	args, _, _ := wireTable(b.Arguments)
	for _, key := range keys {
		if err := d.ch.QueueBind(name, key, b.Exchange, false, args); err != nil {
			return fmt.Errorf("bind queue %q to exchange %q: %w", name, b.Exchange, classify(err))
		}
	}
	return nil
}
