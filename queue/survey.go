package queue

import (
	"errors"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// streamOffset is the consumer argument that says where to start in a stream,
// and the header that says where a delivery is.
const streamOffset = "x-stream-offset"

// typeOf finds a queue's type, or "" for one of a plugin's. AMQP has no such
// question, so it asks for a subscription that each type refuses in its own
// words: a stream needs a prefetch, and no other queue takes an offset.
func (d *declarer) typeOf(name string) (Type, error) {
	_, err := d.ch.Consume(name, "", false, false, false, false, Table{streamOffset: "next"})
	if err = classify(err); err != nil && !errors.Is(err, ErrConflict) {
		return "", err
	}
	var kind Type
	if refusal, ok := errors.AsType[*amqp.Error](err); ok {
		switch reason := refusal.Reason; {
		case strings.HasPrefix(reason, "PRECONDITION_FAILED - consumer prefetch count is not set"):
			kind = Stream
		case strings.HasSuffix(reason, "rabbit_classic_queue"):
			kind = Classic
		case strings.HasSuffix(reason, "rabbit_quorum_queue"):
			kind = Quorum
		}
	}
	return kind, d.reopen()
}

// inspect returns a queue's counts, or nil if the account may not see them.
func (d *declarer) inspect(name string) (*Info, error) {
	q, err := d.ch.QueueDeclarePassive(name, false, false, false, false, nil)
	if err = classify(err); errors.Is(err, ErrAccessRefused) {
		return nil, d.reopen()
	}
	return &Info{Ready: q.Messages, Consumers: q.Consumers}, err
}
