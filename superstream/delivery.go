package superstream

import (
	"cmp"
	"fmt"

	"github.com/warren/warren/internal/amqp10"
)

// NewDelivery returns msg as a handler would get it from a partition, for tests of
// handlers. It copies msg, and fails if the properties cannot be sent. The Timestamp
// is zero until the caller sets it.
func NewDelivery(partition string, offset int64, msg Message) (*Delivery, error) {
	labels := amqp10.Labels{Key: msg.Key, HasKey: msg.Keyed(), Filter: msg.FilterValue}
	encoder := amqp10.Encoder{Sorted: true}
	raw, err := encoder.Append(nil, labels, (*amqp10.Properties)(cmp.Or(msg.Properties, new(Properties))), msg.Body)
	if err != nil {
		return nil, fmt.Errorf("the message's properties cannot be sent: %w", err)
	}
	body, err := amqp10.Body(raw)
	if err != nil {
		return nil, err
	}
	return &Delivery{Partition: partition, Offset: offset, Body: body, Raw: raw}, nil
}
