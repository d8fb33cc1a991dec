package superstream

import (
	"time"

	"github.com/warren/warren/internal/amqp10"
)

// Properties are the parts of an AMQP 1.0 message other than its data. A
// field at its zero value is not sent.
//
// A value of type any is nil, a bool, an integer or float of any size, a
// string (UTF-8), a []byte, a time.Time (to the millisecond), a []any, a
// map[string]any, or one of [Symbol], [UUID], [Char], [Decimal], [Array], [Map]
// and [Described]. An int is read back as an int64, a uint as a uint64, and a
// slice of another type as an Array. Values nest at most 64 deep.
//
// Some valid messages crash the AMQP 0-9-1 readers of a stream, because the broker cannot convert them.
// They have an annotation whose name does not start with x-, or a header that is a UUID, a Char or a
// []uint64. The producer sends such messages, and logs a warning for the first.
type Properties struct {
	// Headers are the application properties, which AMQP 0-9-1 calls headers.
	Headers map[string]any

	// MessageID and CorrelationID are each a string, uint64, UUID or []byte.
	MessageID       any
	CorrelationID   any
	UserID          []byte
	To              string
	Subject         string
	ReplyTo         string
	ContentType     string
	ContentEncoding string
	ExpiryTime      time.Time
	CreationTime    time.Time
	GroupID         string
	GroupSequence   uint32
	ReplyToGroupID  string

	// These make up the AMQP header section. Streams store them and do not act
	// on them. Priority is nil when the message has none.
	Durable       bool
	Priority      *uint8
	TTL           time.Duration
	FirstAcquirer bool
	DeliveryCount uint32

	// Annotations are the message annotations, whose names start with "x-". The
	// broker puts an AMQP 0-9-1 message's exchange, routing key and "x-" headers
	// here. A numeric name is read as its decimal text.
	Annotations         map[string]any
	DeliveryAnnotations map[string]any
	Footer              map[string]any

	// Value and Lists are AMQP's two other kinds of body: one amqp-value
	// section, or a run of amqp-sequence sections. A message with either has no
	// other body.
	Value any
	Lists [][]any

	// Verbatim sends text that is not UTF-8, and ids of any type, where they would
	// be refused. A delivery's properties have it set if they need it, so that
	// whatever the broker stored can be sent on.
	Verbatim bool
}

// The AMQP 1.0 types that Go has no type for.
type (
	// Symbol is a string type, for names in ASCII.
	Symbol = amqp10.Symbol
	// UUID is a [16]byte type.
	UUID = amqp10.UUID
	// Char is a rune type.
	Char = amqp10.Char
	// Decimal is a []byte type: the 4, 8 or 16 bytes of an IEEE 754 decimal.
	Decimal = amqp10.Decimal
	// Array is a []any type, whose elements all have one type.
	Array = amqp10.Array
	// Map is a []MapEntry type, for maps with a key that is not a string.
	Map = amqp10.Map
	// MapEntry is a struct{ Key, Value any }.
	MapEntry = amqp10.MapEntry
	// Described is a struct{ Descriptor, Value any }.
	Described = amqp10.Described
)
