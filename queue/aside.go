package queue

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"time"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/internal/retry"
)

// A quorum queue drops a message that comes back from its last delivery. A handler can end the
// whole process, so the reader copies such a message to another queue before it is handled.
const (
	asideSuffix          = ".set-aside"
	defaultDeliveryLimit = 20
	noLimit              = -1
	// prefetchQuiet is how long a stopping reader waits for one more prefetched message.
	prefetchQuiet = 50 * time.Millisecond
)

// returns is how often a message has come back to its quorum queue.
func returns(d *Delivery) int64 {
	n, _ := d.Headers["x-delivery-count"].(int64)
	if !d.Redelivered {
		return 0 // The header is one that the message was published with.
	}
	return n
}

// keepAside copies a message that is on its last delivery. An error means that it has no copy.
func (s *source) keepAside(sub *subscription, d *Delivery) error {
	if sub.kind != Quorum || returns(d) == 0 || d.setAside {
		return nil
	}
	if sub.deliveryLimit == 0 {
		sub.deliveryLimit = s.deliveryLimit(sub)
	}
	if returns(d) != sub.deliveryLimit {
		return nil
	}
	aside := sub.queue + asideSuffix
	if err := s.copyTo(aside, sub, d); err != nil {
		err = fmt.Errorf("a message of queue %q is on its last delivery, and cannot be copied to %q; let the account declare and publish to that: %w", sub.queue, aside, err)
		s.run.dialer.retrying(err)
		return err
	}
	d.setAside = true
	s.run.dialer.log.Warn("a message is on its last delivery, so a copy is set aside", "queue", sub.queue, "copy_in", aside, "message_id", d.MessageID)
	return nil
}

func (s *source) copyTo(aside string, sub *subscription, d *Delivery) (err error) {
	if sub.aside == nil {
		conn := s.run.cfg.Connection
		conn.Hooks, conn.NoRedeclare = ConnectionHooks{}, false
		sub.aside, err = NewPublisher(sub.ctx, PublisherConfig{
			Connection: conn, RoutingKey: aside, Mandatory: true, NoTimestamp: true,
			Declare: Topology{Mode: DeclareMissing, Queues: []Queue{{Name: aside}}},
		})
		if err != nil {
			return err
		}
	}
	// The copy must not expire, go to other queues too, or be refused as another user's.
	m := Message{Body: d.Body, Properties: d.Properties}
	m.Headers, m.Expiration, m.UserID, m.DeliveryMode = maps.Clone(d.Headers), "", "", 2
	delete(m.Headers, "CC")
	delete(m.Headers, "x-delivery-count")
	m.Headers["x-failed-exchange"], m.Headers["x-failed-routing-key"] = d.Exchange, d.RoutingKey
	if err = sub.aside.Send(sub.ctx, m); err != nil {
		sub.closeAside(sub.ctx)
	}
	return err
}

func (sub *subscription) closeAside(ctx context.Context) {
	if sub.aside != nil {
		ctx, cancel := context.WithTimeout(ctx, closeTimeout)
		defer cancel()
		_ = sub.aside.Close(ctx) // Each copy has had its result.
		sub.aside = nil
	}
}

// hold keeps a reader from stopping over a message that has no copy, until it has one.
func (s *source) hold(intake context.Context, sub *subscription, d *Delivery) {
	for pause := (retry.Backoff{First: 100 * time.Millisecond, Max: 5 * time.Second}); pause.Wait(intake) && sub.ctx.Err() == nil; {
		if s.keepAside(sub, d) == nil {
			return
		}
	}
}

// keepPrefetchedAside is keepAside for the messages that a stopping reader gives back unseen.
func (s *source) keepPrefetchedAside(sub *subscription) {
	for sub.deliveryLimit > 0 && sub.probation == nil {
		select {
		case raw, ok := <-sub.deliveries:
			if !ok || s.keepAside(sub, &Delivery{Redelivered: raw.Redelivered, Message: received(&raw)}) != nil {
				return
			}
		case <-time.After(prefetchQuiet):
			return
		}
	}
}

// deliveryLimit is how often a message may come back, or noLimit if none is ever dropped.
// A policy does not show, so it goes by the queue's arguments and the broker's default.
func (s *source) deliveryLimit(sub *subscription) int64 {
	own, _ := s.own()
	args := own.arguments()
	if s.Declare.Mode != DeclareAll {
		args, _ = amqpconn.Await(sub.ctx, func() (Table, error) { return quorumArguments(sub.ledger.ch.conn, sub.queue), nil })
	}
	limit, set := args["x-delivery-limit"].(int64)
	switch _, deadLetters := args["x-dead-letter-exchange"]; {
	case deadLetters || set && limit <= 0:
		return noLimit
	case set:
		return limit
	}
	return defaultDeliveryLimit
}

var inequivalent = regexp.MustCompile(`inequivalent arg '(x-[\w-]+)'.* but current is the value '([^']*)' of type '(\w+)'`)

// quorumArguments finds as many of a quorum queue's arguments as it can. AMQP has no such
// question, but the refusal of a declaration names one that differs.
func quorumArguments(conn *amqpconn.Conn, name string) Table {
	args := Table{"x-queue-type": string(Quorum)}
	for {
		ch, err := openChannel(conn)
		if err != nil {
			return args
		}
		_, err = ch.QueueDeclare(name, true, false, false, false, args)
		_ = ch.Close()
		if !errors.Is(classify(err), ErrConflict) {
			return args
		}
		match := inequivalent.FindStringSubmatch(err.Error())
		if match == nil || args[match[1]] != nil {
			return args
		}
		args[match[1]] = match[2]
		if match[3] == "bool" {
			args[match[1]] = match[2] == "true"
		} else if n, err := strconv.ParseInt(match[2], 10, 64); err == nil && match[3] != "longstr" {
			args[match[1]] = n
		}
	}
}
