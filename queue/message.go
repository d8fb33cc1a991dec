package queue

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A Message is what a [Publisher] sends. A field at its zero value takes the
// publisher's setting. Sending copies the message, so its body and headers may
// be reused as soon as the call returns.
type Message struct {
	// Exchange is where the message goes. To override a publisher's exchange
	// with the default one, write "amq.default".
	Exchange   string
	RoutingKey string
	Body       []byte
	Properties
}

// Properties are a message's AMQP 0-9-1 properties. Each string is at most 255
// bytes long.
type Properties struct {
	Headers         Table
	ContentType     string
	ContentEncoding string
	// DeliveryMode is 1 for a transient message and 2 for a persistent one.
	DeliveryMode  uint8
	Priority      uint8
	CorrelationID string
	ReplyTo       string
	// Expiration is the message's time to live in milliseconds, as in "60000".
	Expiration string
	MessageID  string
	// Timestamp is the event time. AMQP keeps whole seconds.
	Timestamp time.Time
	Type      string
	// UserID must be the publishing user, which the broker checks.
	UserID string
	AppID  string
}

// A Delivery is a message read from a queue. It is safe to keep.
type Delivery struct {
	// Queue is the queue's name, and Table is the [Source.Table].
	Queue, Table string
	// Redelivered tells that the broker may have delivered the message before.
	Redelivered bool
	// Message has the exchange and routing key that it was published with.
	Message

	ledger   *ledger
	tag      uint64
	setAside bool
}

// Ack acknowledges a delivery under [AckManual]. It does not block, and may be
// called from any goroutine in any order. It reports false, and does nothing, in
// other modes, on a second call, or when the delivery's channel is gone, in which
// case the broker delivers the message again.
func (d *Delivery) Ack() bool {
	return d.ledger != nil && d.ledger.manual && d.ledger.move(d.tag, open, done)
}

// Reject is like [Delivery.Ack], but puts the message back in its queue, or
// without requeue has the broker dead-letter or else drop it.
func (d *Delivery) Reject(requeue bool) bool {
	return d.ledger != nil && d.ledger.manual && d.ledger.reject(d.tag, open, requeue)
}

// Release is like [Delivery.Ack], but gives the message up without telling the
// broker, which takes it back when the reader stops. Run does not wait for it.
func (d *Delivery) Release() bool {
	return d.ledger != nil && d.ledger.manual && d.ledger.move(d.tag, open, held)
}

func received(d *amqp.Delivery) Message {
	return Message{Exchange: d.Exchange, RoutingKey: d.RoutingKey, Body: d.Body, Properties: Properties{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
		Priority: d.Priority, CorrelationID: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration,
		MessageID: d.MessageId, Timestamp: d.Timestamp, Type: d.Type, UserID: d.UserId, AppID: d.AppId,
	}}
}

func (m *Message) publishing() amqp.Publishing {
	return amqp.Publishing{
		Headers: m.Headers, ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, DeliveryMode: m.DeliveryMode,
		Priority: m.Priority, CorrelationId: m.CorrelationID, ReplyTo: m.ReplyTo, Expiration: m.Expiration,
		MessageId: m.MessageID, Timestamp: m.Timestamp, Type: m.Type, UserId: m.UserID, AppId: m.AppID, Body: m.Body,
	}
}
