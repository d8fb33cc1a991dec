package streams

import (
	"reflect"
	"unicode/utf8"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/codec"
	"github.com/warren/warren/superstream"
)

// A format appends a delivery's line, without its end.
type format func(dst []byte, d *superstream.Delivery) ([]byte, error)

func appendBody(dst []byte, d *superstream.Delivery) ([]byte, error) {
	return append(dst, d.Body...), nil
}

// printedMessage is a line of consume --json.
type printedMessage struct {
	Partition  string             `json:"partition"`
	Offset     int64              `json:"offset"`
	Timestamp  string             `json:"timestamp"`
	Key        *string            `json:"key,omitempty"`
	KeyBase64  []byte             `json:"key_base64,omitempty"`
	Body       *string            `json:"body,omitempty"`
	BodyBase64 []byte             `json:"body_base64,omitempty"`
	Properties *printedProperties `json:"properties,omitempty"`
	// ExactProperties are the properties in AMQP 1.0, where JSON has no way to say their types.
	ExactProperties []byte `json:"properties_base64,omitempty"`
	// If the properties do not decode, these stand in, so that nothing stops or is lost.
	PropertiesError string `json:"properties_error,omitempty"`
	Raw             []byte `json:"raw_base64,omitempty"`
}

func appendJSON(dst []byte, d *superstream.Delivery) ([]byte, error) {
	m := &printedMessage{Partition: d.Partition, Offset: d.Offset, Timestamp: d.Timestamp.UTC().Format(cli.TimeLayout)}
	m.Body, m.BodyBase64 = textOrBytes(d.Body)
	if key, ok := d.Key(); ok {
		m.Key, m.KeyBase64 = textOrBytes([]byte(key))
	}
	if p, err := d.Properties(); err != nil {
		m.PropertiesError, m.Raw = err.Error(), d.Raw
	} else if !reflect.ValueOf(p).Elem().IsZero() {
		m.Properties, m.ExactProperties = printable(p), exactForm(p)
	}
	return codec.JSON[*printedMessage]().Append(dst, m)
}

// exactForm encodes properties that would not be read back from JSON as they are.
func exactForm(p *superstream.Properties) []byte {
	if survivesJSON(p) {
		return nil
	}
	d, err := superstream.NewDelivery("", 0, superstream.Message{Properties: p})
	if err != nil { // What cannot be sent cannot be restored either, but is still printed.
		return nil
	}
	return d.Raw
}

func textOrBytes(data []byte) (*string, []byte) {
	if utf8.Valid(data) {
		return new(string(data)), nil
	}
	return nil, data
}

type printedProperties struct {
	MessageID           any     `json:"message_id,omitempty"`
	CorrelationID       any     `json:"correlation_id,omitempty"`
	UserID              *string `json:"user_id,omitempty"`
	UserIDBase64        []byte  `json:"user_id_base64,omitempty"`
	To                  any     `json:"to,omitempty"`
	Subject             any     `json:"subject,omitempty"`
	ReplyTo             any     `json:"reply_to,omitempty"`
	ContentType         any     `json:"content_type,omitempty"`
	ContentEncoding     any     `json:"content_encoding,omitempty"`
	GroupID             any     `json:"group_id,omitempty"`
	ReplyToGroupID      any     `json:"reply_to_group_id,omitempty"`
	CreationTime        any     `json:"creation_time,omitempty"`
	ExpiryTime          any     `json:"expiry_time,omitempty"`
	Priority            *uint8  `json:"priority,omitempty"`
	GroupSequence       uint32  `json:"group_sequence,omitempty"`
	Durable             bool    `json:"durable,omitempty"`
	TTL                 int64   `json:"ttl_ms,omitempty"`
	FirstAcquirer       bool    `json:"first_acquirer,omitempty"`
	DeliveryCount       uint32  `json:"delivery_count,omitempty"`
	Headers             any     `json:"headers,omitempty"`
	Annotations         any     `json:"annotations,omitempty"`
	DeliveryAnnotations any     `json:"delivery_annotations,omitempty"`
	Footer              any     `json:"footer,omitempty"`
	Value               any     `json:"value,omitempty"`
	Lists               []any   `json:"lists,omitempty"`
}

func printable(p *superstream.Properties) *printedProperties {
	out := &printedProperties{
		MessageID: cli.JSONValue(p.MessageID), CorrelationID: cli.JSONValue(p.CorrelationID), Value: cli.JSONValue(p.Value),
		To: ifSet(p.To), Subject: ifSet(p.Subject), ReplyTo: ifSet(p.ReplyTo),
		ContentType: ifSet(p.ContentType), ContentEncoding: ifSet(p.ContentEncoding),
		GroupID: ifSet(p.GroupID), ReplyToGroupID: ifSet(p.ReplyToGroupID), GroupSequence: p.GroupSequence,
		CreationTime: ifSet(p.CreationTime), ExpiryTime: ifSet(p.ExpiryTime), TTL: p.TTL.Milliseconds(),
		Priority: p.Priority, Durable: p.Durable, FirstAcquirer: p.FirstAcquirer, DeliveryCount: p.DeliveryCount,
		Headers: ifSet(p.Headers), Annotations: ifSet(p.Annotations), DeliveryAnnotations: ifSet(p.DeliveryAnnotations), Footer: ifSet(p.Footer),
		Lists: cli.JSONList(p.Lists),
	}
	if len(p.UserID) > 0 {
		out.UserID, out.UserIDBase64 = textOrBytes(p.UserID)
	}
	return out
}

func ifSet(v any) any {
	if reflect.ValueOf(v).IsZero() {
		return nil
	}
	return cli.JSONValue(v)
}
