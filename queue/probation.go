package queue

import (
	"context"
	"crypto/rand"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/amqpconn"
)

// A quorum queue counts a delivery against every unacknowledged message of a
// channel that closes, and drops those that pass its delivery limit. So a reader
// that is restarted again and again would cost a whole prefetch, unhandled.
//
// A subscription therefore starts on probation, with a prefetch of one, and stays
// so while it gets messages that were returned suspectAfter times or more. It
// leaves probation before it handles any other message, because the queue puts
// what is returned behind what was returned earlier: only a consumer that takes
// all of those keeps their order.
const suspectAfter = 2

// A probation is the consumer that a subscription starts with.
type probation struct {
	tag string
	// visible tells that the account may count the queue's consumers.
	visible bool
}

// probationFor returns nil if a subscription needs none, or cannot safely have
// one: leaving probation changes consumers, and under single active consumer
// that would let a standby in.
func (s *source) probationFor(d *declarer, name string, kind Type) (*probation, error) {
	own, _ := s.own()
	if kind != Quorum || s.Prefetch == 1 || own.arguments()["x-delivery-limit"] == int64(-1) {
		return nil, nil
	}
	info, err := d.inspect(name)
	if err != nil || (info != nil && (info.Ready == 0 || info.Consumers > 0)) {
		return nil, err
	}
	return &probation{tag: "probation-" + rand.Text(), visible: info != nil}, nil
}

func suspect(d *Delivery) bool { return returns(d) >= suspectAfter }

// endProbation changes to a consumer with the full prefetch. The old consumer's
// message must be unacknowledged until then, so that it is sent no other.
func (s *source) endProbation(ctx context.Context, sub *subscription) error {
	ch, old, wide := sub.ledger.ch, sub.probation, s.Source
	deliveries, err := amqpconn.Await(ctx, func() (<-chan amqp.Delivery, error) {
		if old.visible {
			// A standby that has joined meanwhile would be next in line.
			if q, _ := ch.QueueDeclarePassive(sub.queue, false, false, false, false, nil); q.Consumers > 1 {
				wide.Priority++
			}
		}
		deliveries, err := wide.consume(ch, sub.queue)
		if err != nil {
			return nil, err
		}
		return deliveries, ch.Cancel(old.tag, false)
	})
	if err == nil {
		sub.deliveries, sub.probation = deliveries, nil
		sub.setPrefetch(s.Prefetch)
	}
	return err
}
