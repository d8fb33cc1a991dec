package shovel

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/queue"
)

const (
	defaultPrefetch = 1000
	unlimited       = -1
	// emptyCheck is how long a draining shovel goes without a delivery before it
	// looks whether other consumers have taken the rest.
	emptyCheck = 500 * time.Millisecond
	// backlogExpiry is how long an exchange source's queue outlives its shovel.
	backlogExpiry = 24 * time.Hour
)

var errStreamAsQueue = finalError{errs.Invalid("it is a stream, which keeps no place for an AMQP 0-9-1 reader, " +
	"so messages would be lost or repeated: use a shovel with src-super-stream and a rabbitmq-stream:// src-uri")}

// readQueues moves messages until ctx ends or left, which it counts down, is 0.
// A source's own handler runs first, and may refuse the message.
func (s *session) readQueues(ctx context.Context, cfg queue.ReaderConfig, left *int64) error {
	for pause := (retry.Backoff{First: 100 * time.Millisecond, Max: time.Second}); ; pause.Wait(ctx) {
		reading, stop := context.WithCancelCause(ctx)
		err := s.runReader(reading, stop, cfg, left)
		stop(nil)
		if err != nil || !errors.Is(context.Cause(reading), errNotAlone) {
			return err
		}
	}
}

func (s *session) runReader(ctx context.Context, stop context.CancelCauseFunc, cfg queue.ReaderConfig, left *int64) error {
	cfg.Ack, cfg.Connection.NoRecovery, cfg.DrainTimeout = queue.AckManual, true, s.opts.DrainTimeout
	move := func(ctx context.Context, d *queue.Delivery) error {
		err := s.move(ctx, parcel{queue: d}, func(letGo bool) {
			if letGo {
				d.Ack()
			} else {
				d.Release()
			}
		})
		if err != nil || *left == unlimited {
			return err
		}
		*left--
		if *left == 0 {
			if err = s.awaitTransit(ctx); err == nil {
				s.end(nil)
			}
		}
		return err
	}
	cfg.Sources = slices.Clone(cfg.Sources)
	for i := range cfg.Sources {
		if err := s.awaitPredecessor(ctx, cfg.Connection, cfg.Sources[i].Queue); err != nil || ctx.Err() != nil {
			return err
		}
		accept := cfg.Sources[i].Accept
		cfg.Sources[i].Accept = func(kind queue.Type) error {
			if kind == queue.Stream {
				return errStreamAsQueue
			} else if accept != nil {
				return accept(kind)
			}
			return nil
		}
		if check := cfg.Sources[i].Handler; check != nil {
			cfg.Sources[i].Handler = func(ctx context.Context, d *queue.Delivery) error {
				if err := check(ctx, unwrapped(d)); err != nil {
					return err
				}
				return move(ctx, d)
			}
		}
	}
	waiting, subscribed := len(cfg.Sources), cfg.Hooks.Subscribed
	cfg.Hooks.Subscribed = func(name string) {
		waiting--
		if waiting == 0 && ctx.Err() == nil {
			s.track.standBy(false)
			s.track.enter(Running, nil)
		}
		call(subscribed, name)
	}
	cfg.Hooks.Peers = s.watchPeers(stop, cfg.Hooks.Peers)
	cfg.Connection.Hooks.Connected = s.onConnected(cfg.Connection.Hooks.Connected, func(s *Status, url string) { s.SrcURI = url })
	reader, err := queue.NewReader(cfg)
	if err != nil {
		return finalError{err}
	}
	return reader.Run(ctx, move)
}

// onConnected records the URI in use, and tells the user's hook of reconnects,
// which to a part that lives for one session look like first connections.
func (s *session) onConnected(hook func(string, bool), record func(*Status, string)) func(string, bool) {
	return func(url string, _ bool) {
		s.track.update(func(s *Status) { record(s, url) })
		if hook != nil {
			hook(url, s.track.reconnects.Load() > 0)
		}
	}
}

// readQueue is the source of a definition with src-queue or src-exchange.
func (sh *Shovel) readQueue(ctx context.Context, s *session) error {
	source := sh.source()
	cfg := queue.ReaderConfig{Connection: sh.connection(sh.def.SrcURI, "source"), Sources: []queue.Source{source}}
	if sh.def.SrcDeleteAfter == QueueLength {
		cfg.IdleTimeout = emptyCheck
		if err := queue.Declare(ctx, cfg.Connection, source.Declare); err != nil {
			return err
		}
	}
	call(sh.opts.Reader, &cfg)
	return s.whenActive(ctx, cfg.Connection, cfg.Sources, sh.brokerName, func() error { return sh.moveQueue(ctx, s, cfg, source) })
}

func (sh *Shovel) moveQueue(ctx context.Context, s *session, cfg queue.ReaderConfig, source queue.Source) error {
	left, draining := sh.remaining(), sh.def.SrcDeleteAfter == QueueLength
	for {
		if draining {
			// What a former consumer still holds is part of the queue's length.
			if err := s.awaitPredecessor(ctx, cfg.Connection, source.Queue); err != nil {
				return err
			}
			info, err := queue.Inspect(ctx, cfg.Connection, source.Queue)
			if err != nil {
				return err
			}
			if left == unlimited || int64(info.Ready) < left {
				left = int64(info.Ready)
			}
		}
		if left != unlimited {
			cfg.Sources[0].Prefetch = int(min(left, int64(source.Prefetch)))
		}
		if left == 0 {
			return nil
		}
		if err := s.readQueues(ctx, cfg, &left); !draining || !errors.Is(err, queue.ErrIdle) {
			return err
		}
		s.peers.forget(source.Queue) // That consumer left in good order.
	}
}

func (sh *Shovel) source() queue.Source {
	d := sh.def
	source := queue.Source{
		Queue: d.SrcQueue, Declare: declaration(d.SrcQueue, d.SrcQueueArgs, d.SrcPredeclared),
		Prefetch: cmp.Or(d.SrcPrefetchCount, defaultPrefetch), ConsumerTag: d.SrcConsumerName, Arguments: d.SrcConsumerArgs,
	}
	if d.SrcExchange != "" {
		source.Queue = sh.backlogQueue()
		source.Declare = queue.Topology{
			Mode: queue.DeclareMissing, Queues: []queue.Queue{{Name: source.Queue, Type: queue.VHostDefault, Expires: backlogExpiry}},
			Bindings: []queue.Binding{{Exchange: d.SrcExchange, Queue: source.Queue, Keys: []string{d.SrcExchangeKey}}},
		}
	}
	return source
}

// backlogQueue is named after its binding too, so that a changed definition
// does not inherit the old one.
func (sh *Shovel) backlogQueue() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q", sh.def.SrcExchange, sh.def.SrcExchangeKey))
	return fmt.Sprintf("%s.%x", sh.brokerName, sum[:4])
}

func declaration(name string, args map[string]any, predeclared bool) queue.Topology {
	t := queue.Topology{Mode: queue.DeclareMissing, Queues: []queue.Queue{{Name: name, Arguments: args}}}
	if args["x-queue-type"] == nil {
		t.Queues[0].Type = queue.VHostDefault
	}
	if predeclared {
		t.Mode = queue.DeclarePassive
	}
	return t
}
