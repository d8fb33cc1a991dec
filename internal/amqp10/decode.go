package amqp10

import (
	"encoding/binary"
	"slices"
	"strconv"
	"time"
)

// sectionNames are the symbolic descriptors, in the order of the numeric ones.
var sectionNames = []string{
	"amqp:header:list", "amqp:delivery-annotations:map", "amqp:message-annotations:map",
	"amqp:properties:list", "amqp:application-properties:map", "amqp:data:binary",
	"amqp:amqp-sequence:list", "amqp:amqp-value:*", "amqp:footer:map",
}

// section cuts a section's descriptor off b.
func section(b []byte) (id byte, rest []byte, err error) {
	if b[0] != codeDescribed {
		return 0, nil, malformed("a section starts with 0x%02x, not with a descriptor", b[0])
	}
	code, p, rest, err := next(b[1:])
	if err != nil {
		return 0, nil, err
	}
	var n uint64
	switch code {
	case codeSmallUlong:
		n = uint64(p[0])
	case codeUlong:
		n = binary.BigEndian.Uint64(p)
	case codeSymbol8, codeSymbol32:
		n = uint64(sectionHeader + slices.Index(sectionNames, string(p)))
	}
	if n < sectionHeader || n > sectionFooter {
		return 0, nil, malformed("unknown section")
	}
	return byte(n), rest, nil
}

func isBinary(code byte) bool { return code&^wide == codeBinary8 }
func isString(code byte) bool { return code&^wide == codeString8 }
func isMap(code byte) bool    { return code&^wide == codeMap8 }
func isList(code byte) bool   { return code&^wide == codeList8 || code == codeList0 }

// Body checks that raw is a run of whole sections and returns its body: the
// data sections joined, or a value that is text or binary. It is a part of
// raw unless there are several data sections.
func Body(raw []byte) ([]byte, error) {
	if at := BodyAt(raw); at > 0 {
		return raw[at:len(raw):len(raw)], nil
	}
	return anyBody(raw)
}

// BodyAt is where the body starts in the usual message, which is short sections and
// then one data section, with no delivery annotations. For any other it is 0.
func BodyAt(raw []byte) int {
	for at := 0; len(raw)-at >= 5; {
		b := raw[at:]
		id, code, size := b[2], b[3], int(b[4])
		switch {
		case b[0] != codeDescribed || b[1] != codeSmallUlong:
			return 0
		case id == sectionData && code == codeBinary8 && size == len(b)-5:
			return at + 5
		case id == sectionData && code == codeBinary32 && len(b) >= 8 && int64(binary.BigEndian.Uint32(b[4:])) == int64(len(b)-8):
			return at + 8
		case id < sectionHeader || id > sectionHeaders || id == sectionDeliveryAnnotations || code&^1 != codeList8:
			return 0
		}
		at += 5 + size
	}
	return 0
}

func anyBody(b []byte) (body []byte, err error) {
	for len(b) > 0 {
		var id, code byte
		var p []byte
		if id, b, err = section(b); err != nil {
			return nil, err
		}
		if code, p, b, err = next(b); err != nil {
			return nil, err
		}
		switch {
		case id == sectionData && !isBinary(code) && code != codeNull:
			return nil, malformed("a data section holds type 0x%02x", code)
		case id == sectionData && body != nil:
			body = append(body, p...) // The first part has no spare capacity, so this copies.
		case id == sectionData, id == sectionValue && (isBinary(code) || isString(code)):
			body = p
		}
	}
	return body, nil
}

// Label finds a text or binary message annotation, without allocating.
func Label(raw []byte, name string) (value []byte, ok bool) {
	return annotation(raw, sectionAnnotations, name)
}

// Barrier gives a message's [BarrierAnnotation], or nil.
func Barrier(raw []byte) []byte {
	value, ok := annotation(raw, sectionDeliveryAnnotations, BarrierAnnotation)
	if !ok {
		return nil
	}
	return value
}

// Addressee gives a message's [GroupAnnotation].
func Addressee(raw []byte) (group []byte, ok bool) {
	return annotation(raw, sectionDeliveryAnnotations, GroupAnnotation)
}

func annotation(raw []byte, in byte, name string) (value []byte, ok bool) {
	for len(raw) > 0 {
		id, b, err := section(raw)
		if err != nil || id > in {
			return nil, false
		}
		code, p, rest, err := next(b)
		if err != nil {
			return nil, false
		}
		if id == in && isMap(code) {
			return findLabel(code, p, name)
		}
		raw = rest
	}
	return nil, false
}

func findLabel(code byte, p []byte, name string) (value []byte, ok bool) {
	_, p, err := counted(code, p)
	for err == nil && len(p) > 0 {
		var key []byte
		if _, key, p, err = next(p); err != nil {
			break
		}
		if code, value, p, err = next(p); err == nil && string(key) == name {
			return value, isString(code) || isBinary(code) || code&^wide == codeSymbol8
		}
	}
	return nil, false
}

// Decode reads everything in raw but its data sections. The result shares no
// memory with raw.
func Decode(raw []byte) (*Properties, error) {
	var (
		p Properties
		d decoder
	)
	for len(raw) > 0 {
		id, b, err := section(raw)
		if err != nil {
			return nil, err
		}
		if id == sectionValue {
			if p.Value, raw, err = d.value(b); err != nil {
				return nil, err
			}
			continue
		}
		code, payload, rest, err := next(b)
		if err != nil {
			return nil, err
		}
		raw = rest
		if id == sectionData || code == codeNull {
			continue
		}
		if err := d.section(&p, id, code, payload); err != nil {
			return nil, err
		}
	}
	p.Verbatim = d.notText || !isID(p.MessageID) || !isID(p.CorrelationID)
	return &p, nil
}

func (d *decoder) section(p *Properties, id, code byte, payload []byte) (err error) {
	switch id {
	case sectionDeliveryAnnotations:
		p.DeliveryAnnotations, err = d.named(code, payload)
	case sectionAnnotations:
		p.Annotations, err = d.named(code, payload)
	case sectionHeaders:
		p.Headers, err = d.named(code, payload)
	case sectionFooter:
		p.Footer, err = d.named(code, payload)
	default:
		if !isList(code) {
			return malformed("%s holds type 0x%02x", sectionNames[id-sectionHeader], code)
		}
		list, err := d.list(code, payload)
		if err != nil {
			return err
		}
		return p.setFields(id, list)
	}
	return err
}

// named reads a section that is a map. A numeric key becomes its decimal text.
func (d *decoder) named(code byte, payload []byte) (map[string]any, error) {
	if !isMap(code) {
		return nil, malformed("a section that must be a map holds type 0x%02x", code)
	}
	flat, err := d.pairs(code, payload)
	if err != nil || len(flat) == 0 {
		return nil, err
	}
	m := make(map[string]any, len(flat)/2)
	for i := 0; i < len(flat); i += 2 {
		switch key := flat[i].(type) {
		case string:
			m[key] = flat[i+1]
		case Symbol:
			m[string(key)] = flat[i+1]
		case uint64:
			m[strconv.FormatUint(key, 10)] = flat[i+1]
		default:
			return nil, malformed("a header or annotation has a name of type %T", key)
		}
	}
	return m, nil
}

// fieldReader takes a section's fields in order.
type fieldReader struct {
	list []any
	err  error
}

func (r *fieldReader) pop() (v any) {
	if len(r.list) > 0 {
		v, r.list = r.list[0], r.list[1:]
	}
	return v
}

func field[T any](r *fieldReader, name string) (value T, set bool) {
	v := r.pop()
	if s, ok := v.(Symbol); ok {
		v = string(s) // Clients differ on which fields are symbols.
	}
	value, set = v.(T)
	if !set && v != nil {
		r.err = malformed("%s has type %T", name, v)
	}
	return value, set
}

func (p *Properties) setFields(id byte, list []any) error {
	r := &fieldReader{list: list}
	switch id {
	case sectionSequence:
		p.Lists = append(p.Lists, list)
	case sectionHeader:
		p.Durable, _ = field[bool](r, "durable")
		if priority, set := field[uint8](r, "priority"); set {
			p.Priority = &priority
		}
		ttl, _ := field[uint32](r, "ttl")
		p.TTL = time.Duration(ttl) * time.Millisecond
		p.FirstAcquirer, _ = field[bool](r, "first-acquirer")
		p.DeliveryCount, _ = field[uint32](r, "delivery-count")
	case sectionProperties:
		p.MessageID = r.pop()
		p.UserID, _ = field[[]byte](r, "user-id")
		p.To, _ = field[string](r, "to")
		p.Subject, _ = field[string](r, "subject")
		p.ReplyTo, _ = field[string](r, "reply-to")
		p.CorrelationID = r.pop()
		p.ContentType, _ = field[string](r, "content-type")
		p.ContentEncoding, _ = field[string](r, "content-encoding")
		p.ExpiryTime, _ = field[time.Time](r, "absolute-expiry-time")
		p.CreationTime, _ = field[time.Time](r, "creation-time")
		p.GroupID, _ = field[string](r, "group-id")
		p.GroupSequence, _ = field[uint32](r, "group-sequence")
		p.ReplyToGroupID, _ = field[string](r, "reply-to-group-id")
	}
	return r.err
}
