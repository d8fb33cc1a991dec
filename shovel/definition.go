package shovel

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/url"
	"strconv"

	"github.com/warren/warren/internal/config"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// Errors for use with [errors.Is].
var (
	// ErrConfig is a definition or a setting that cannot be used. It is the same
	// value as in packages superstream and queue.
	ErrConfig = superstream.ErrConfig
	// ErrLoop is a shovel whose destination is its own source.
	ErrLoop = errors.New("the destination is the shovel's own source")
)

func invalid(err error) error {
	if err == nil {
		return nil
	}
	return errs.Invalid("invalid configuration: %w", err)
}

// An AckMode says when a message is acknowledged at its source.
type AckMode string

// The acknowledgement modes.
const (
	// OnConfirm, the default, waits for the destination's confirm.
	OnConfirm AckMode = "on-confirm"
	// OnPublish waits until the message is sent. A failure of the destination,
	// or of the link to it, loses messages.
	OnPublish AckMode = "on-publish"
	// NoAck does not wait. Any failure loses messages.
	NoAck AckMode = "no-ack"
)

// DeleteAfter says when a shovel is finished: [Never], [QueueLength], or a
// number of messages in decimal.
type DeleteAfter string

// The named values of DeleteAfter.
const (
	Never DeleteAfter = "never"
	// QueueLength moves what the source holds when the shovel connects to it.
	QueueLength DeleteAfter = "queue-length"
)

// MarshalJSON writes a count as a number, as the Shovel plugin wants it.
func (d DeleteAfter) MarshalJSON() ([]byte, error) {
	if n, counted := d.count(); counted {
		return json.Marshal(n)
	}
	return json.Marshal(string(d))
}

func (d DeleteAfter) count() (n int64, counted bool) {
	n, err := strconv.ParseInt(string(d), 10, 64)
	return n, err == nil && n >= 0
}

// A Definition describes a shovel, in the keys of RabbitMQ's dynamic shovels.
// Its JSON form holds the passwords; its printed form does not.
type Definition struct {
	// SrcURI lists the source's URIs, which are tried in order. They are all
	// amqp(s):// or all rabbitmq-stream(+tls)://.
	SrcURI []string `json:"src-uri"`
	// SrcProtocol is "amqp091" or "stream", and is implied by the URIs.
	SrcProtocol string `json:"src-protocol,omitempty" enum:"amqp091,stream"`
	// SrcQueue is declared with SrcQueueArgs if it is missing, unless
	// SrcPredeclared is set.
	SrcQueue       string         `json:"src-queue,omitempty"`
	SrcQueueArgs   map[string]any `json:"src-queue-args,omitempty"`
	SrcPredeclared bool           `json:"src-predeclared,omitempty"`
	// SrcExchange is read through a durable queue of the shovel's own, which is
	// bound with SrcExchangeKey and expires after a day without the shovel.
	SrcExchange    string `json:"src-exchange,omitempty"`
	SrcExchangeKey string `json:"src-exchange-key,omitempty"`
	// SrcSuperStream is a stream or super stream, read from its stored offsets.
	SrcSuperStream string `json:"src-super-stream,omitempty"`
	// SrcKey says where the key is in a stream's messages from other clients, as KeyFrom does
	// for a consumer.
	SrcKey string `json:"src-key,omitempty"`
	// SrcConsumerName is a queue consumer's tag, or a stream consumer's group.
	SrcConsumerName string         `json:"src-consumer-name,omitempty"`
	SrcConsumerArgs map[string]any `json:"src-consumer-args,omitempty"`
	// SrcPrefetchCount bounds the messages in transit. The default is 1000.
	SrcPrefetchCount int         `json:"src-prefetch-count,omitempty" alias:"prefetch-count"`
	SrcDeleteAfter   DeleteAfter `json:"src-delete-after,omitempty" alias:"delete-after" enum:"never,queue-length,NUMBER"`

	// DestURI and DestProtocol are like the source's.
	DestURI      []string `json:"dest-uri"`
	DestProtocol string   `json:"dest-protocol,omitempty" enum:"amqp091,stream"`
	// DestQueue is declared with DestQueueArgs if it is missing, unless
	// DestPredeclared is set.
	DestQueue       string         `json:"dest-queue,omitempty"`
	DestQueueArgs   map[string]any `json:"dest-queue-args,omitempty"`
	DestPredeclared bool           `json:"dest-predeclared,omitempty"`
	// DestExchange and DestExchangeKey replace the message's own when not nil.
	DestExchange    *string `json:"dest-exchange,omitempty"`
	DestExchangeKey *string `json:"dest-exchange-key,omitempty"`
	// DestSuperStream is a stream or super stream, which must exist.
	DestSuperStream string `json:"dest-super-stream,omitempty"`
	// DestKey says where a message's key is, as [ParseKey] reads it. The default
	// is a queue message's routing key, or a stream message's own key.
	DestKey string `json:"dest-key,omitempty"`
	// DestRouting is "hash", or "key" to route by binding key. The default is "key"
	// for a super stream that has binding keys, and otherwise "hash".
	DestRouting string `json:"dest-routing,omitempty" enum:"hash,key"`
	// DestPublishProperties overwrite AMQP 0-9-1 properties, such as "app_id".
	DestPublishProperties map[string]any `json:"dest-publish-properties,omitempty" alias:"publish-properties"`
	// DestAddForwardHeaders adds an entry to the header x-shovelled.
	DestAddForwardHeaders bool `json:"dest-add-forward-headers,omitempty" alias:"add-forward-headers"`
	// DestAddTimestampHeader sets the header x-shovelled-timestamp.
	DestAddTimestampHeader bool `json:"dest-add-timestamp-header,omitempty" alias:"add-timestamp-header"`

	AckMode AckMode `json:"ack-mode,omitempty" enum:"on-confirm,on-publish,no-ack"`
	// ReconnectDelay is the seconds between attempts: 5 if nil, and never again if 0.
	ReconnectDelay *float64 `json:"reconnect-delay,omitempty"`
	// MaxReconnects is how many attempts in a row may fail before the shovel is
	// terminated. Zero is no limit.
	MaxReconnects int `json:"max-reconnects,omitempty"`
}

// ParseDefinition reads and validates a definition in JSON or YAML. A key that
// is not supported is refused by name.
func ParseDefinition(data []byte) (Definition, error) {
	var d Definition
	if err := d.UnmarshalJSON(data); err != nil {
		return Definition{}, err
	}
	return d, d.Validate()
}

// UnmarshalJSON is as strict as [ParseDefinition], but does not validate.
func (d *Definition) UnmarshalJSON(data []byte) error { return invalid(decode(data, d)) }

// decode reads JSON or YAML strictly. It expands no variables: the environment is
// not that of whoever wrote a definition.
func decode(data []byte, out any) error {
	n, err := config.Parse(data, nil)
	if err != nil {
		return err
	}
	return n.Decode(out)
}

// Redacted returns the definition with its passwords replaced.
func (d Definition) Redacted() Definition {
	d.SrcURI, d.DestURI = redact(d.SrcURI), redact(d.DestURI)
	return d
}

func redact(uris []string) []string {
	out := make([]string, len(uris))
	for i, uri := range uris {
		out[i] = "(invalid URI)"
		if _, err := locate(uri); err == nil {
			u, _ := url.Parse(uri)
			out[i] = u.Redacted()
		}
	}
	return out
}

// String returns the definition as JSON, without its passwords.
func (d Definition) String() string {
	text, _ := json.Marshal(d.Redacted())
	return string(text)
}

// GoString is String, so that %#v shows no passwords either.
func (d Definition) GoString() string { return d.String() }

// LogValue is String, so that a structured log shows no passwords either.
func (d Definition) LogValue() slog.Value { return slog.StringValue(d.String()) }
