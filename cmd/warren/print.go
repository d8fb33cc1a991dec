package main

import (
	"encoding/base64"
	"fmt"
	"reflect"
	"strconv"
	"unicode/utf8"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/superstream"
)

// A format appends a delivery's line, without its end.
type format func(dst []byte, d *superstream.Delivery) ([]byte, error)

func appendBody(dst []byte, d *superstream.Delivery) ([]byte, error) {
	return append(dst, d.Body...), nil
}

// appendJSON prints a message whose properties do not decode with all its
// bytes, so that it neither stops the run nor loses anything.
func appendJSON(dst []byte, d *superstream.Delivery) ([]byte, error) {
	dst = appendString(append(dst, `{"partition":`...), d.Partition)
	dst = strconv.AppendInt(append(dst, `,"offset":`...), d.Offset, 10)
	dst = append(d.Timestamp.UTC().AppendFormat(append(dst, `,"timestamp":"`...), timeLayout), '"')
	if key, ok := d.Key(); ok {
		dst = appendData(dst, "key", []byte(key))
	}
	dst = appendData(dst, "body", d.Body)
	p, err := d.Properties()
	switch {
	case err != nil:
		dst = appendBase64(appendData(dst, "properties_error", []byte(err.Error())), "raw", d.Raw)
		return append(dst, '}'), nil
	case reflect.ValueOf(p).Elem().IsZero():
		return append(dst, '}'), nil
	}
	dst, err = codec.JSON[printedProperties]().Append(append(dst, `,"properties":`...), printable(p))
	return append(dst, '}'), err
}

// appendData adds a member as text, or in base64 if it is not UTF-8.
func appendData(dst []byte, name string, value []byte) []byte {
	if !utf8.Valid(value) {
		return appendBase64(dst, name, value)
	}
	return appendString(append(append(append(dst, `,"`...), name...), `":`...), value)
}

func appendBase64(dst []byte, name string, value []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, `,"`+name+`_base64":"`...), value), '"')
}

type printedProperties struct {
	MessageID           any    `json:"message_id,omitempty"`
	CorrelationID       any    `json:"correlation_id,omitempty"`
	UserID              string `json:"user_id,omitempty"`
	UserIDBase64        []byte `json:"user_id_base64,omitempty"`
	To                  any    `json:"to,omitempty"`
	Subject             any    `json:"subject,omitempty"`
	ReplyTo             any    `json:"reply_to,omitempty"`
	ContentType         any    `json:"content_type,omitempty"`
	ContentEncoding     any    `json:"content_encoding,omitempty"`
	GroupID             any    `json:"group_id,omitempty"`
	ReplyToGroupID      any    `json:"reply_to_group_id,omitempty"`
	CreationTime        any    `json:"creation_time,omitempty"`
	ExpiryTime          any    `json:"expiry_time,omitempty"`
	Priority            *uint8 `json:"priority,omitempty"`
	GroupSequence       uint32 `json:"group_sequence,omitempty"`
	Durable             bool   `json:"durable,omitempty"`
	TTL                 int64  `json:"ttl_ms,omitempty"`
	FirstAcquirer       bool   `json:"first_acquirer,omitempty"`
	DeliveryCount       uint32 `json:"delivery_count,omitempty"`
	Headers             any    `json:"headers,omitempty"`
	Annotations         any    `json:"annotations,omitempty"`
	DeliveryAnnotations any    `json:"delivery_annotations,omitempty"`
	Footer              any    `json:"footer,omitempty"`
	Value               any    `json:"value,omitempty"`
	Lists               []any  `json:"lists,omitempty"`
}

func printable(p *superstream.Properties) printedProperties {
	out := printedProperties{
		MessageID: jsonValue(p.MessageID), CorrelationID: jsonValue(p.CorrelationID), Value: jsonValue(p.Value),
		To: ifSet(p.To), Subject: ifSet(p.Subject), ReplyTo: ifSet(p.ReplyTo),
		ContentType: ifSet(p.ContentType), ContentEncoding: ifSet(p.ContentEncoding),
		GroupID: ifSet(p.GroupID), ReplyToGroupID: ifSet(p.ReplyToGroupID), GroupSequence: p.GroupSequence,
		CreationTime: ifSet(p.CreationTime), ExpiryTime: ifSet(p.ExpiryTime), TTL: p.TTL.Milliseconds(),
		Priority: p.Priority, Durable: p.Durable, FirstAcquirer: p.FirstAcquirer, DeliveryCount: p.DeliveryCount,
		Headers: ifSet(p.Headers), Annotations: ifSet(p.Annotations), DeliveryAnnotations: ifSet(p.DeliveryAnnotations), Footer: ifSet(p.Footer),
		Lists: jsonList(p.Lists),
	}
	if utf8.Valid(p.UserID) {
		out.UserID = string(p.UserID)
	} else {
		out.UserIDBase64 = p.UserID
	}
	return out
}

func ifSet(v any) any {
	if reflect.ValueOf(v).IsZero() {
		return nil
	}
	return jsonValue(v)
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
