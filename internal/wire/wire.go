// Package wire holds the frames and chunks of the RabbitMQ stream protocol.
// It knows bytes, and nothing of sockets or retries.
package wire

import (
	"errors"
	"fmt"
)

// Key identifies a command.
type Key uint16

// The commands.
const (
	DeclarePublisher  Key = 0x01
	Publish           Key = 0x02
	PublishConfirm    Key = 0x03
	PublishError      Key = 0x04
	QuerySequence     Key = 0x05
	DeletePublisher   Key = 0x06
	Subscribe         Key = 0x07
	Deliver           Key = 0x08
	Credit            Key = 0x09
	StoreOffset       Key = 0x0a
	QueryOffset       Key = 0x0b
	Unsubscribe       Key = 0x0c
	Create            Key = 0x0d
	Delete            Key = 0x0e
	Metadata          Key = 0x0f
	MetadataUpdate    Key = 0x10
	PeerProperties    Key = 0x11
	SASLHandshake     Key = 0x12
	SASLAuthenticate  Key = 0x13
	Tune              Key = 0x14
	Open              Key = 0x15
	Close             Key = 0x16
	Heartbeat         Key = 0x17
	Route             Key = 0x18
	Partitions        Key = 0x19
	ConsumerUpdate    Key = 0x1a
	CommandVersions   Key = 0x1b
	StreamStats       Key = 0x1c
	CreateSuperStream Key = 0x1d
	DeleteSuperStream Key = 0x1e

	// Response is set in the key of an answer.
	Response Key = 0x8000
)

// Code is the broker's answer to a request.
type Code uint16

// The response codes.
const (
	OK                   Code = 1
	StreamNotFound       Code = 2
	SubscriptionExists   Code = 3
	SubscriptionNotFound Code = 4
	StreamExists         Code = 5
	StreamUnavailable    Code = 6
	MechanismUnsupported Code = 7
	AuthenticationFailed Code = 8
	SASLError            Code = 9
	SASLChallenge        Code = 10
	LoopbackOnly         Code = 11
	VirtualHostRefused   Code = 12
	UnknownFrame         Code = 13
	FrameTooLarge        Code = 14
	InternalError        Code = 15
	AccessRefused        Code = 16
	PreconditionFailed   Code = 17
	PublisherNotFound    Code = 18
	NoOffset             Code = 19
	MechanismChanged     Code = 20
	UserChanged          Code = 21
)

var codeText = [...]string{
	OK:                   "ok",
	StreamNotFound:       "the stream does not exist",
	SubscriptionExists:   "the subscription id is in use",
	SubscriptionNotFound: "the subscription does not exist",
	StreamExists:         "the stream already exists",
	StreamUnavailable:    "the stream is not available",
	MechanismUnsupported: "the authentication mechanism is not enabled",
	AuthenticationFailed: "authentication failed",
	SASLError:            "authentication failed with a SASL error",
	SASLChallenge:        "the broker sent a SASL challenge",
	LoopbackOnly:         "this user may connect only from the broker's own host",
	VirtualHostRefused:   "access to the virtual host was refused",
	UnknownFrame:         "the broker does not know a frame",
	FrameTooLarge:        "a frame is too large",
	InternalError:        "the broker had an internal error",
	AccessRefused:        "access refused",
	PreconditionFailed:   "precondition failed",
	PublisherNotFound:    "the publisher does not exist",
	NoOffset:             "no offset is stored",
	MechanismChanged:     "the authentication mechanism cannot change",
	UserChanged:          "the user name cannot change",
}

func (c Code) String() string {
	if int(c) < len(codeText) && codeText[c] != "" {
		return codeText[c]
	}
	return "unknown response"
}

// OffsetType says where a subscription starts.
type OffsetType uint16

// The offset types. The last two come with a value.
const (
	OffsetFirst     OffsetType = 1
	OffsetLast      OffsetType = 2
	OffsetNext      OffsetType = 3
	OffsetAt        OffsetType = 4
	OffsetTimestamp OffsetType = 5
)

// OffsetSpec is an offset type with its offset, or its time in milliseconds.
type OffsetSpec struct {
	Type  OffsetType
	Value int64
}

// Limits on what is read and written.
const (
	// MaxName is the broker's limit, in bytes, on the names of streams,
	// publishers and stored offsets.
	MaxName = 255
	// MaxControlFrame bounds every incoming frame but a delivery.
	MaxControlFrame = 16 << 20
	// MaxChunk bounds a delivery. Chunks merge many publish frames, so they
	// can be far larger than the negotiated frame size.
	MaxChunk = 1 << 30
	// MaxInflated bounds a sub-entry once it is decompressed.
	MaxInflated = 64 << 20
)

// ErrCorrupt marks a frame or chunk that breaks the protocol.
var ErrCorrupt = errors.New("corrupt data from the broker")

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}
