package main

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/warren/warren/superstream"
)

// A format appends a delivery's line, without its end.
type format func(dst []byte, d *superstream.Delivery) ([]byte, error)

func appendBody(dst []byte, d *superstream.Delivery) ([]byte, error) {
	return append(dst, d.Body...), nil
}

const timeLayout = "2006-01-02T15:04:05.000Z"

// object appends the members of a JSON object. Names are known to need no
// escaping.
type object []byte

func (o object) name(name string) object {
	if o[len(o)-1] != '{' {
		o = append(o, ',')
	}
	return append(append(append(o, '"'), name...), '"', ':')
}

func (o object) text(name, value string) object {
	if value == "" {
		return o
	}
	return appendString(o.name(name), value)
}

// data adds value as text, or under name_base64 if it is not UTF-8.
func (o object) data(name string, value []byte) object {
	if utf8.Valid(value) {
		return appendString(o.name(name), value)
	}
	return appendBase64(o.name(name+"_base64"), value)
}

func (o object) value(name string, value any, present bool) object {
	if !present {
		return o
	}
	return appendValue(o.name(name), value)
}

// appendJSON does without encoding/json: it runs for every message, and AMQP has
// values, such as NaN, that the package refuses.
func appendJSON(dst []byte, d *superstream.Delivery) ([]byte, error) {
	p, err := d.Properties()
	if err != nil {
		return dst, err
	}
	o := object(append(dst, '{')).text("partition", d.Partition)
	o = strconv.AppendInt(o.name("offset"), d.Offset, 10)
	o = appendTime(o.name("timestamp"), d.Timestamp)
	if key, ok := d.Key(); ok {
		o = o.data("key", []byte(key))
	}
	o = o.data("body", d.Body)

	without := len(o)
	o = append(o.name("properties"), '{')
	empty := len(o)
	if o = o.properties(p); len(o) == empty {
		return append(o[:without], '}'), nil
	}
	return append(o, '}', '}'), nil
}

func (o object) properties(p *superstream.Properties) object {
	o = o.value("message_id", p.MessageID, p.MessageID != nil).value("correlation_id", p.CorrelationID, p.CorrelationID != nil)
	if len(p.UserID) > 0 {
		o = o.data("user_id", p.UserID)
	}
	o = o.text("to", p.To).text("subject", p.Subject).text("reply_to", p.ReplyTo).
		text("content_type", p.ContentType).text("content_encoding", p.ContentEncoding).
		text("group_id", p.GroupID).text("reply_to_group_id", p.ReplyToGroupID)
	if !p.CreationTime.IsZero() {
		o = appendTime(o.name("creation_time"), p.CreationTime)
	}
	if !p.ExpiryTime.IsZero() {
		o = appendTime(o.name("expiry_time"), p.ExpiryTime)
	}
	if p.Priority != nil {
		o = o.value("priority", *p.Priority, true)
	}
	o = o.value("group_sequence", p.GroupSequence, p.GroupSequence != 0).
		value("durable", true, p.Durable).
		value("ttl_ms", p.TTL.Milliseconds(), p.TTL != 0).
		value("first_acquirer", true, p.FirstAcquirer).
		value("delivery_count", p.DeliveryCount, p.DeliveryCount != 0).
		value("headers", p.Headers, len(p.Headers) > 0).
		value("annotations", p.Annotations, len(p.Annotations) > 0).
		value("delivery_annotations", p.DeliveryAnnotations, len(p.DeliveryAnnotations) > 0).
		value("footer", p.Footer, len(p.Footer) > 0).
		value("value", p.Value, p.Value != nil)
	if len(p.Lists) > 0 {
		o = appendList(o.name("lists"), p.Lists, func(dst []byte, list []any) []byte { return appendValue(dst, list) })
	}
	return o
}

func appendTime(dst []byte, t time.Time) []byte {
	return append(t.UTC().AppendFormat(append(dst, '"'), timeLayout), '"')
}

func appendBase64(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}

// appendString appends a JSON string. Bytes that are not UTF-8 become U+FFFD.
func appendString[T string | []byte](dst []byte, text T) []byte {
	dst = append(dst, '"')
	start := 0
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c >= ' ' && c != '"' && c != '\\' && c < utf8.RuneSelf {
			continue
		}
		if c >= utf8.RuneSelf {
			if _, size := utf8.DecodeRuneInString(string(text[i:min(i+utf8.UTFMax, len(text))])); size > 1 {
				i += size - 1
				continue
			}
		}
		dst, start = append(dst, text[start:i]...), i+1
		switch {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c == '\n':
			dst = append(dst, `\n`...)
		case c == '\t':
			dst = append(dst, `\t`...)
		case c < ' ':
			dst = fmt.Appendf(dst, `\u%04x`, c)
		default:
			dst = append(dst, `\ufffd`...)
		}
	}
	return append(append(dst, text[start:]...), '"')
}

func appendList[T any](dst []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	dst = append(dst, '[')
	for i, item := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendItem(dst, item)
	}
	return append(dst, ']')
}

// appendValue appends an AMQP value. The decoder has bounded its depth.
func appendValue(dst []byte, value any) []byte {
	float := func(f float64, bits int) []byte {
		if math.IsNaN(f) || math.IsInf(f, 0) {
			return appendString(dst, fmt.Sprint(f))
		}
		return strconv.AppendFloat(dst, f, 'g', -1, bits)
	}
	switch v := value.(type) {
	case nil:
		return append(dst, "null"...)
	case bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64:
		return fmt.Append(dst, v)
	case float32:
		return float(float64(v), 32)
	case float64:
		return float(v, 64)
	case string:
		return appendString(dst, v)
	case superstream.Symbol:
		return appendString(dst, string(v))
	case superstream.Char:
		return appendString(dst, string(rune(v)))
	case superstream.UUID:
		return fmt.Appendf(dst, `"%x-%x-%x-%x-%x"`, v[:4], v[4:6], v[6:8], v[8:10], v[10:])
	case time.Time:
		return appendTime(dst, v)
	case []byte:
		return append(appendBase64(append(dst, `{"base64":`...), v), '}')
	case superstream.Decimal:
		return append(appendBase64(append(dst, `{"decimal_base64":`...), v), '}')
	case []any:
		return appendList(dst, v, appendValue)
	case superstream.Array:
		return appendList(dst, v, appendValue)
	case superstream.Map:
		return appendList(dst, v, func(dst []byte, e superstream.MapEntry) []byte {
			return appendValue(dst, map[string]any{"key": e.Key, "value": e.Value})
		})
	case superstream.Described:
		return appendValue(dst, map[string]any{"descriptor": v.Descriptor, "value": v.Value})
	case map[string]any:
		dst = append(dst, '{')
		for i, name := range slices.Sorted(maps.Keys(v)) {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = appendValue(append(appendString(dst, name), ':'), v[name])
		}
		return append(dst, '}')
	default:
		return appendString(dst, fmt.Sprint(v))
	}
}
