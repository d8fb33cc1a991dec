package superstream

import (
	"time"

	"github.com/warren/warren/internal/amqp10"
)

// Message is what a producer sends. Sending copies it, so its body and
// properties may be reused as soon as the call returns.
type Message struct {
	// Key chooses the partition, and messages with one key stay in order. It
	// travels with the message, in the annotation "x-key". Messages without a
	// key are spread evenly.
	Key string
	// HasKey makes an empty Key a key like any other. It is implied when Key
	// is not empty.
	HasKey bool

	// Body is the payload.
	Body []byte
	// Properties are optional.
	Properties *Properties

	// FilterValue lets consumers ask for this message by value, so that the
	// broker can skip the others. It is at most 255 bytes, and travels in the
	// annotation "x-stream-filter-value".
	FilterValue string

	// Sequence is the caller's own number for the message, such as its line in
	// a file, from 1 and rising. A named producer skips the numbers that are
	// already stored. Zero lets the producer number its messages.
	Sequence uint64
}

// Keyed reports whether the message has a key.
func (m *Message) Keyed() bool { return m.Key != "" || m.HasKey }

// Delivery is a message read from a partition. It is safe to keep unless the
// consumer reuses its buffers; a kept one holds its whole chunk in memory. Its
// methods are not safe for concurrent use.
type Delivery struct {
	// Partition is the name of the stream that holds the message.
	Partition string
	// Offset is the message's place in its partition. Offsets rise, with holes
	// where the broker keeps entries of its own.
	Offset int64
	// Timestamp is when the broker stored the message, to the millisecond.
	Timestamp time.Time
	// Body is the payload: the message's data sections joined, or its AMQP
	// value if that is text or binary. Other bodies are in the properties.
	Body []byte
	// Raw is the whole message, in the AMQP 1.0 encoding.
	Raw []byte

	properties *Properties
	key        *string
}

// SetKey gives the delivery a key in place of the one that it was sent with, as a consumer's
// KeyFrom does. It does not change Raw.
func (d *Delivery) SetKey(key string) { d.key = &key }

// Key returns the key that the consumer's KeyFrom has found, or else the one that a Warren
// producer sent the message with.
func (d *Delivery) Key() (key string, ok bool) {
	if d.key != nil {
		return *d.key, true
	}
	b, ok := amqp10.Label(d.Raw, amqp10.KeyAnnotation)
	if !ok {
		return "", false
	}
	return string(b), true
}

// FilterValue returns the message's filter value, or "" if it carries none.
func (d *Delivery) FilterValue() string {
	if b, ok := amqp10.Label(d.Raw, amqp10.FilterAnnotation); ok {
		return string(b)
	}
	return ""
}

// Properties decodes the message's properties on first use. The result is not
// nil unless there is an error, and stays valid when buffers are reused. Its
// Annotations leave out the key, which Key returns.
func (d *Delivery) Properties() (*Properties, error) {
	if d.properties == nil {
		p, err := amqp10.Decode(d.Raw)
		if err != nil {
			return nil, err
		}
		delete(p.Annotations, amqp10.KeyAnnotation)
		if len(p.Annotations) == 0 {
			p.Annotations = nil
		}
		delete(p.DeliveryAnnotations, amqp10.BarrierAnnotation)
		delete(p.DeliveryAnnotations, amqp10.GroupAnnotation)
		if len(p.DeliveryAnnotations) == 0 {
			p.DeliveryAnnotations = nil
		}
		d.properties = (*Properties)(p)
	}
	return d.properties, nil
}

// Message returns the delivery as a message to send on, with its key, filter
// value, body and properties. The two share their body and properties.
func (d *Delivery) Message() (Message, error) {
	p, err := d.Properties()
	if err != nil {
		return Message{}, err
	}
	key, keyed := d.Key()
	return Message{Key: key, HasKey: keyed, Body: d.Body, Properties: p, FilterValue: d.FilterValue()}, nil
}
