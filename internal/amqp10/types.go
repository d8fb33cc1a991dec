// Package amqp10 encodes and decodes AMQP 1.0 messages, the format in which
// RabbitMQ streams store them. It knows bytes and nothing of sockets.
package amqp10

import (
	"errors"
	"fmt"
	"time"
)

// MaxDepth is how deeply lists, maps, arrays and described values may nest.
const MaxDepth = 64

// ErrMalformed marks bytes that are not an AMQP 1.0 message.
var ErrMalformed = errors.New("malformed AMQP 1.0 message")

// Annotations that carry a message's key and filter value. The second name is
// the one that the broker itself uses.
const (
	KeyAnnotation    = "x-key"
	FilterAnnotation = "x-stream-filter-value"
	// BarrierAnnotation is a delivery annotation, since it holds for one stream only.
	BarrierAnnotation = "x-warren-after"
	// GroupAnnotation is one too. It names the only group that is to handle the message, or
	// with an empty text the readers that have none.
	GroupAnnotation = "x-warren-for"
)

type (
	// Symbol is an AMQP symbol: a name in ASCII.
	Symbol string
	// UUID is an AMQP uuid.
	UUID [16]byte
	// Char is an AMQP char: one Unicode code point.
	Char rune
	// Decimal holds the 4, 8 or 16 bytes of an IEEE 754 decimal.
	Decimal []byte
	// Array is an AMQP array, whose elements all have one type.
	Array []any
	// Map is an AMQP map with a key that is not a string.
	Map []MapEntry
	// MapEntry is one pair of a Map.
	MapEntry struct{ Key, Value any }
	// Described is a value with a descriptor that says what it means.
	Described struct{ Descriptor, Value any }
)

// String gives the usual 8-4-4-4-12 form.
func (u UUID) String() string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

// Properties is everything in a message but its data sections. It has the
// fields of superstream.Properties, which documents them and converts to it.
type Properties struct {
	Headers map[string]any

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

	Durable       bool
	Priority      *uint8
	TTL           time.Duration
	FirstAcquirer bool
	DeliveryCount uint32

	Annotations         map[string]any
	DeliveryAnnotations map[string]any
	Footer              map[string]any

	Value any
	Lists [][]any

	Verbatim bool
}

// Section descriptors.
const (
	sectionHeader              = 0x70
	sectionDeliveryAnnotations = 0x71
	sectionAnnotations         = 0x72
	sectionProperties          = 0x73
	sectionHeaders             = 0x74
	sectionData                = 0x75
	sectionSequence            = 0x76
	sectionValue               = 0x77
	sectionFooter              = 0x78
)

// Type constructors. The high four bits give the width of what follows.
const (
	codeDescribed  = 0x00
	codeNull       = 0x40
	codeTrue       = 0x41
	codeFalse      = 0x42
	codeUint0      = 0x43
	codeUlong0     = 0x44
	codeList0      = 0x45
	codeUbyte      = 0x50
	codeByte       = 0x51
	codeSmallUint  = 0x52
	codeSmallUlong = 0x53
	codeSmallInt   = 0x54
	codeSmallLong  = 0x55
	codeBool       = 0x56
	codeUshort     = 0x60
	codeShort      = 0x61
	codeUint       = 0x70
	codeInt        = 0x71
	codeFloat      = 0x72
	codeChar       = 0x73
	codeDecimal32  = 0x74
	codeUlong      = 0x80
	codeLong       = 0x81
	codeDouble     = 0x82
	codeTimestamp  = 0x83
	codeDecimal64  = 0x84
	codeDecimal128 = 0x94
	codeUUID       = 0x98
	codeBinary8    = 0xa0
	codeString8    = 0xa1
	codeSymbol8    = 0xa3
	codeBinary32   = 0xb0
	codeString32   = 0xb1
	codeSymbol32   = 0xb3
	codeList8      = 0xc0
	codeMap8       = 0xc1
	codeList32     = 0xd0
	codeMap32      = 0xd1
	codeArray8     = 0xe0
	codeArray32    = 0xf0

	// wide turns a constructor with a one-byte size into its four-byte twin.
	wide = 0x10
)

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

var (
	errTruncated = malformed("it ends inside a value")
	errTooDeep   = fmt.Errorf("values nest more than %d deep", MaxDepth)
)
