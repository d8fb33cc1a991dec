package superstream

import (
	"fmt"

	"github.com/warren/warren/internal/amqp10"
)

// NewDelivery returns msg as a handler would get it from a partition, for tests of
// handlers. It copies msg, and fails if the properties cannot be sent. The Timestamp
// is zero until the caller sets it.
func NewDelivery(partition string, offset int64, msg Message) (*Delivery, error) {
	labels := amqp10.Labels{Key: msg.Key, HasKey: msg.Keyed(), Filter: msg.FilterValue}
	raw, err := encode(labels, msg)
	if err != nil {
		return nil, fmt.Errorf("the message's properties cannot be sent: %w", err)
	}
	body, err := amqp10.Body(raw)
	if err != nil {
		return nil, err
	}
	return &Delivery{Partition: partition, Offset: offset, Body: body, Raw: raw}, nil
}

func encode(labels amqp10.Labels, msg Message) ([]byte, error) {
	if msg.Properties == nil {
		return amqp10.AppendPlain(nil, labels, msg.Body), nil
	}
	return amqp10.Append(nil, labels, (*amqp10.Properties)(msg.Properties), msg.Body)
}
