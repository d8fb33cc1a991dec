package shovel

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
)

// This file maps messages between AMQP 0-9-1 and 1.0 as the broker does.

// Annotations that the broker defines.
const (
	exchangeAnnotation   = "x-exchange"
	routingKeyAnnotation = "x-routing-key"
	typeAnnotation       = "x-basic-type"
	ccAnnotation         = "x-cc"
)

// nestedAnnotation holds the headers that are arrays or tables. AMQP 1.0 does not
// allow those as application properties, and the broker drops them.
const nestedAnnotation = "x-warren-headers"

const (
	// encodedType marks a queue's message whose body is AMQP 1.0 sections.
	encodedType = "amqp-1.0"
	uuidPrefix  = "urn:uuid:"
	queuePrefix = "/queues/"
)

func toStream(m *queue.Message) superstream.Message {
	p := &superstream.Properties{
		MessageID: toID(m.MessageID), CorrelationID: toID(m.CorrelationID), GroupID: m.AppID,
		ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, CreationTime: m.Timestamp, Durable: m.DeliveryMode == 2,
		FirstAcquirer: true, Annotations: map[string]any{}, Verbatim: true,
	}
	if m.UserID != "" {
		p.UserID = []byte(m.UserID)
	}
	if m.ReplyTo != "" {
		p.ReplyTo = queuePrefix + strings.ReplaceAll(url.QueryEscape(m.ReplyTo), "+", "%20")
	}
	if m.Priority != 0 {
		p.Priority = new(m.Priority)
	}
	if m.Expiration != "" {
		if ms, _ := strconv.ParseUint(m.Expiration, 10, 64); ms > 0 && ms <= math.MaxUint32 {
			p.TTL = time.Duration(ms) * time.Millisecond
		} else {
			p.Annotations["x-basic-expiration"] = m.Expiration
		}
	}
	out := superstream.Message{Body: m.Body, Properties: p}
	for name, v := range m.Headers {
		placeHeader(&out, name, toStreamValue(v))
	}
	p.Annotations[exchangeAnnotation], p.Annotations[routingKeyAnnotation] = m.Exchange, toStreamValue(m.RoutingKey)
	if body, sections, ok := sectionsOf(m); ok {
		out.Body, p.Value, p.Lists, p.Footer = body, sections.Value, sections.Lists, sections.Footer
	} else if m.Type != "" {
		p.Annotations[typeAnnotation] = m.Type
	}
	return out
}

// sectionsOf decodes a body that the broker has left in the AMQP 1.0 encoding.
func sectionsOf(m *queue.Message) (body []byte, sections *amqp10.Properties, ok bool) {
	if m.Type != encodedType {
		return nil, nil, false
	}
	body, err := amqp10.Body(m.Body)
	if err == nil {
		sections, err = amqp10.Decode(m.Body)
	}
	return body, sections, err == nil
}

// unwrapped returns a delivery with the body that a stream's reader would see.
func unwrapped(d *queue.Delivery) *queue.Delivery {
	body, _, ok := sectionsOf(&d.Message)
	if !ok {
		return d
	}
	view := *d
	view.Body = body
	return &view
}

func placeHeader(out *superstream.Message, name string, v any) {
	p := out.Properties
	_, array := v.([]any)
	_, table := v.(superstream.Map)
	switch text, isText := v.(string); {
	case name == amqp10.KeyAnnotation: // The new key takes its place.
	case name == amqp10.FilterAnnotation && isText && len(text) <= math.MaxUint8:
		out.FilterValue = text
	case strings.HasPrefix(name, "x-"):
		p.Annotations[name] = v
	case name == "CC" && array:
		p.Annotations[ccAnnotation] = v
	case array || table:
		nested, _ := p.Annotations[nestedAnnotation].(map[string]any)
		p.Annotations[nestedAnnotation] = with(nested, name, v)
	default:
		p.Headers = with(p.Headers, name, v)
	}
}

func with[V any](m map[string]V, name string, v V) map[string]V {
	if m == nil {
		m = map[string]V{}
	}
	m[name] = v
	return m
}

func toID(id string) any {
	if id == "" {
		return nil
	}
	if text, ok := strings.CutPrefix(id, uuidPrefix); ok {
		// Another spelling, such as upper case, would not come back the same.
		raw, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
		if err == nil && len(raw) == len(superstream.UUID{}) && superstream.UUID(raw).String() == text {
			return superstream.UUID(raw)
		}
	}
	return toStreamValue(id)
}

func toStreamValue(value any) any {
	switch v := value.(type) {
	case string:
		if !utf8.ValidString(v) || strings.IndexByte(v, 0) >= 0 {
			return []byte(v)
		}
	case amqp.Decimal:
		return fmt.Sprintf("%de-%d", v.Value, v.Scale)
	case queue.Table:
		return toStreamValue(map[string]any(v))
	case map[string]any:
		out := make(superstream.Map, 0, len(v))
		for _, name := range slices.Sorted(maps.Keys(v)) {
			key := toStreamValue(name)
			if !strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
				key = superstream.Symbol(name)
			}
			out = append(out, superstream.MapEntry{Key: key, Value: toStreamValue(v[name])})
		}
		return out
	case []any:
		return mapSlice(v, toStreamValue)
	}
	return value
}

func mapSlice(list []any, convert func(any) any) []any {
	out := make([]any, len(list))
	for i, v := range list {
		out[i] = convert(v)
	}
	return out
}

// toQueue routes a message that has no routing key of its own by its key, or
// else by its partition's name.
func toQueue(d *superstream.Delivery) (queue.Message, error) {
	p, err := d.Properties()
	if err != nil {
		return queue.Message{}, err
	}
	m := queue.Message{Body: d.Body, RoutingKey: d.Partition, Properties: queue.Properties{
		ContentType: shortText(p.ContentType), ContentEncoding: shortText(p.ContentEncoding), Timestamp: p.CreationTime,
		UserID: shortText(p.UserID), AppID: shortText(p.GroupID), ReplyTo: shortText(p.ReplyTo), DeliveryMode: 2,
		Type: shortText(p.Annotations[typeAnnotation]), Expiration: shortText(p.Annotations["x-basic-expiration"]),
	}}
	if name, ok := strings.CutPrefix(p.ReplyTo, queuePrefix); ok {
		name, _ = url.PathUnescape(name)
		m.ReplyTo = shortText(name)
	}
	set(&m.Priority, p.Priority)
	if p.TTL > 0 {
		m.Expiration = strconv.FormatInt(p.TTL.Milliseconds(), 10)
	}
	m.Headers = toQueueHeaders(p)
	if key, ok := d.Key(); ok {
		m.Headers, m.RoutingKey = with[any](m.Headers, amqp10.KeyAnnotation, key), shortText(key)
	}
	if filter := d.FilterValue(); filter != "" {
		m.Headers = with[any](m.Headers, amqp10.FilterAnnotation, filter)
	}
	// Only a message that came from AMQP 0-9-1 or 1.0 says whether it is durable.
	if key, routed := p.Annotations[routingKeyAnnotation]; routed {
		m.Exchange, m.RoutingKey = shortText(p.Annotations[exchangeAnnotation]), shortText(key)
		if !p.Durable {
			m.DeliveryMode = 1
		}
	}
	m.MessageID = fromID(&m, "x-message-id", p.MessageID)
	m.CorrelationID = fromID(&m, "x-correlation-id", p.CorrelationID)
	if p.Value != nil || p.Lists != nil {
		m.Type = encodedType
		m.Body, err = amqp10.Append(nil, amqp10.Labels{}, &amqp10.Properties{Value: p.Value, Lists: p.Lists}, nil)
	}
	return m, err
}

func toQueueHeaders(p *superstream.Properties) map[string]any {
	var out map[string]any
	for name, v := range p.Headers {
		out = with(out, name, toQueueValue(v))
	}
	for name, v := range p.Annotations {
		switch nested, _ := v.(map[string]any); {
		case name == nestedAnnotation:
			for name, v := range nested {
				out = with(out, name, toQueueValue(v))
			}
		case name == ccAnnotation:
			out = with(out, "CC", toQueueValue(v))
		case name == "x-opt-rabbitmq-received-time":
			if at, ok := v.(time.Time); ok {
				out = with[any](out, "timestamp_in_ms", at.UnixMilli())
			}
		case name == exchangeAnnotation, name == routingKeyAnnotation, strings.HasPrefix(name, "x-basic-"):
		case strings.HasPrefix(name, "x-"):
			out = with(out, name, toQueueValue(v))
		}
	}
	maps.DeleteFunc(out, func(name string, _ any) bool { return len(name) > math.MaxUint8 })
	return out
}

// shortText returns a value's text if it fits an AMQP 0-9-1 property.
func shortText(v any) string {
	if text := idText(v); len(text) <= math.MaxUint8 {
		return text
	}
	return ""
}

// idText is an id as AMQP 0-9-1 would spell it.
func idText(id any) string {
	switch v := id.(type) {
	case string:
		return v
	case []byte:
		return string(v)
	case superstream.Symbol:
		return string(v)
	case superstream.UUID:
		return uuidPrefix + v.String()
	case uint64:
		return strconv.FormatUint(v, 10)
	}
	return ""
}

// fromID moves an id that is binary or too long into a header.
func fromID(m *queue.Message, header string, id any) string {
	if _, binary := id.([]byte); binary || len(idText(id)) > math.MaxUint8 {
		m.Headers = with(m.Headers, header, id)
		return ""
	}
	return idText(id)
}

func toQueueValue(value any) any {
	switch v := value.(type) {
	case []byte, superstream.Symbol, superstream.UUID:
		return idText(v)
	case uint64:
		if v > math.MaxInt64 {
			return idText(v)
		}
		return int64(v)
	case superstream.Char:
		return string(rune(v))
	case superstream.Decimal:
		return []byte(v)
	case superstream.Described:
		return toQueueValue(v.Value)
	case superstream.Array:
		return mapSlice(v, toQueueValue)
	case []any:
		return mapSlice(v, toQueueValue)
	case map[string]any:
		out := make(queue.Table, len(v))
		for name, field := range v {
			out[name] = toQueueValue(field)
		}
		return out
	case superstream.Map:
		out := make(queue.Table, len(v))
		for _, e := range v {
			out[cmp.Or(idText(e.Key), fmt.Sprint(e.Key))] = toQueueValue(e.Value)
		}
		return out
	}
	return value
}
