package queue

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/warren/warren/internal/errs"
)

// A ConfirmMode says what [Publisher.Send] waits for.
type ConfirmMode string

// The confirm modes.
const (
	// ConfirmSync, the default, waits for each message's confirm.
	ConfirmSync ConfirmMode = "sync"
	// ConfirmBatch waits after every BatchSize messages for all their confirms.
	ConfirmBatch ConfirmMode = "batch"
	// ConfirmOff asks for no confirms, so a lost message goes unseen.
	ConfirmOff ConfirmMode = "off"
)

// A SendFunc sends one message. If it returns nil it calls done exactly once,
// with the message's result, and otherwise never.
type SendFunc func(ctx context.Context, m *Message, done func(error)) error

// SendMiddleware wraps every send. It sees the message with the publisher's
// settings filled in, may change it, and may wrap done to learn the result. The
// message's Headers are its own, and never nil.
type SendMiddleware func(next SendFunc) SendFunc

// PublisherConfig configures a [Publisher].
type PublisherConfig struct {
	Connection Connection
	// Declare is applied at the start and after each recovery.
	Declare Topology

	// Exchange and RoutingKey serve messages that have none. To reach a queue,
	// leave Exchange empty and give the queue's name as RoutingKey.
	Exchange   string
	RoutingKey string
	// Mandatory makes a message fail with ErrUnroutable if its exchange has no
	// queue bound for it; otherwise that counts as having no subscribers. One that is
	// addressed to a missing queue always fails, unless Confirm is off.
	Mandatory bool

	// Confirm is ConfirmSync by default.
	Confirm ConfirmMode
	// BatchSize is 100 by default.
	BatchSize int
	// ConfirmTimeout bounds the wait for a usable connection, and then the wait
	// for the confirm. The default is 10 s; a negative one is no limit.
	ConfirmTimeout time.Duration
	// MaxInFlight is how many messages may await their confirms, up to 65535.
	// The default is 1024, or BatchSize if that is more.
	MaxInFlight int

	// Transient keeps messages from being marked persistent.
	Transient bool
	// NoTimestamp keeps messages from being stamped with the time of sending.
	NoTimestamp bool
	// GenerateMessageID gives each message without an id a random one.
	GenerateMessageID bool
	// Expiration is the messages' time to live.
	Expiration time.Duration
	// These serve messages that lack them. Headers are merged by name.
	ContentType   string
	Priority      uint8
	CorrelationID string
	ReplyTo       string
	Type          string
	AppID         string
	Headers       Table

	// Middleware wraps every send; the first is the outermost.
	Middleware []SendMiddleware
}

// Validate checks the configuration without connecting. Its errors match
// [ErrConfig].
func (c PublisherConfig) Validate() error {
	if err := c.Connection.Validate(); err != nil {
		return err
	}
	if c.Mandatory && c.Confirm == ConfirmOff {
		return errs.Invalid("queue: a Mandatory publisher needs confirms, and Confirm is off")
	}
	var sample Message
	c.fill(&sample)
	sample.Headers = c.Headers
	_, unsendable := sample.prepare()
	return configError(errors.Join(
		oneOf("Confirm", c.Confirm, ConfirmSync, ConfirmBatch, ConfirmOff),
		inRange("BatchSize", c.BatchSize, math.MaxUint16), inRange("MaxInFlight", c.MaxInFlight, math.MaxUint16),
		inRange("Expiration", c.Expiration, maxTTL), c.Declare.validate(false), unsendable,
	))
}

func (c PublisherConfig) withDefaults() PublisherConfig {
	fallback(&c.Confirm, ConfirmSync)
	fallback(&c.BatchSize, 100)
	fallback(&c.ConfirmTimeout, 10*time.Second)
	fallback(&c.MaxInFlight, max(1024, c.BatchSize))
	if c.ConfirmTimeout < 0 {
		c.ConfirmTimeout = maxTTL
	}
	return c
}

// fill gives a message the publisher's settings, apart from the headers.
func (c *PublisherConfig) fill(m *Message) {
	fallback(&m.Exchange, c.Exchange)
	fallback(&m.RoutingKey, c.RoutingKey)
	fallback(&m.ContentType, c.ContentType)
	fallback(&m.Priority, c.Priority)
	fallback(&m.CorrelationID, c.CorrelationID)
	fallback(&m.ReplyTo, c.ReplyTo)
	fallback(&m.Type, c.Type)
	fallback(&m.AppID, c.AppID)
	if m.Exchange == "amq.default" {
		m.Exchange = ""
	}
	if !c.Transient {
		fallback(&m.DeliveryMode, 2)
	}
	if c.Expiration > 0 && m.Expiration == "" {
		m.Expiration = strconv.FormatInt(millis(c.Expiration), 10)
	}
	if c.GenerateMessageID && m.MessageID == "" {
		m.MessageID = rand.Text()
	}
	if !c.NoTimestamp && m.Timestamp.IsZero() {
		m.Timestamp = time.Now()
	}
}

// prepare converts the headers, and returns the size of the properties' frame.
// It refuses what would close the channel under every message in flight.
func (m *Message) prepare() (size int, err error) {
	m.Headers, size, err = wireTable(m.Headers)
	if err != nil {
		return 0, fmt.Errorf("header %w", err)
	}
	if m.Expiration != "" {
		if ms, err := strconv.ParseInt(m.Expiration, 10, 64); err != nil || ms < 0 || ms > maxTTL.Milliseconds() {
			return 0, fmt.Errorf("the Expiration is %q: it must be whole milliseconds, up to ten years", m.Expiration)
		}
	}
	for _, field := range [...][2]string{
		{"Exchange", m.Exchange}, {"RoutingKey", m.RoutingKey}, {"ContentType", m.ContentType},
		{"ContentEncoding", m.ContentEncoding}, {"CorrelationID", m.CorrelationID}, {"ReplyTo", m.ReplyTo},
		{"Expiration", m.Expiration}, {"MessageID", m.MessageID}, {"Type", m.Type}, {"UserID", m.UserID}, {"AppID", m.AppID},
	} {
		if err := short(field[0], field[1]); err != nil {
			return 0, err
		}
		size += 1 + len(field[1])
	}
	const fixedParts = 32
	return size + fixedParts, nil
}
