package amqp10

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"
	"unicode/utf8"
)

// Labels are the two annotations that Warren adds to a message.
type Labels struct {
	Key    string
	HasKey bool
	Filter string // empty for none
}

func (l *Labels) measure() (count, size int) {
	if l.HasKey {
		count, size = 1, 2+len(KeyAnnotation)+sizedLen(len(l.Key))
	}
	if l.Filter != "" {
		count, size = count+1, size+2+len(FilterAnnotation)+sizedLen(len(l.Filter))
	}
	return count, size
}

func (l *Labels) appendPairs(dst []byte) []byte {
	if l.HasKey {
		dst = appendLabel(dst, KeyAnnotation, l.Key)
	}
	if l.Filter != "" {
		dst = appendLabel(dst, FilterAnnotation, l.Filter)
	}
	return dst
}

func appendLabel(dst []byte, name, value string) []byte {
	dst = appendSized(dst, codeSymbol8, name)
	if utf8.ValidString(value) {
		return appendSized(dst, codeString8, value)
	}
	return appendSized(dst, codeBinary8, value)
}

func appendSection(dst []byte, section byte) []byte {
	return append(dst, codeDescribed, codeSmallUlong, section)
}

// keyHeaderSize is what precedes a short key in a message with no other annotation.
const keyHeaderSize = 15

// onlyShortKey picks out the usual message, which is encoded by a shorter way.
func (l *Labels) onlyShortKey() bool { return l.HasKey && l.Filter == "" && len(l.Key) < 200 }

func isASCII(s string) bool {
	var all byte
	for i := range len(s) {
		all |= s[i]
	}
	return all < utf8.RuneSelf
}

// PlainSize is the number of bytes that AppendPlain writes. It takes no copy of l,
// which would be a good part of what a small message costs.
func (l *Labels) PlainSize(body []byte) int {
	n := 3 + sizedLen(len(body))
	if l.onlyShortKey() {
		return n + keyHeaderSize + len(l.Key)
	}
	switch count, size := l.measure(); {
	case count == 0:
		return n
	case size < math.MaxUint8:
		return n + 6 + size
	default:
		return n + 12 + size
	}
}

// AppendPlain encodes a message that has no properties.
func AppendPlain(dst []byte, l Labels, body []byte) []byte { return l.AppendPlain(dst, body) }

// AppendPlain is the function of that name without a copy of l.
func (l *Labels) AppendPlain(dst, body []byte) []byte {
	return appendSized(appendSection(l.appendSection(dst), sectionData), codeBinary8, body)
}

// appendSection writes the annotations of a message that has no others.
func (l *Labels) appendSection(dst []byte) []byte {
	if l.onlyShortKey() && isASCII(l.Key) {
		n := byte(len(l.Key))
		dst = append(dst, codeDescribed, codeSmallUlong, sectionAnnotations, codeMap8, keyHeaderSize-5+n, 2, codeSymbol8, 5, 'x', '-', 'k', 'e', 'y', codeString8, n)
		dst = append(dst, l.Key...)
	} else if count, size := l.measure(); count > 0 {
		dst = appendSection(dst, sectionAnnotations)
		if size < math.MaxUint8 {
			dst = append(dst, codeMap8, byte(size+1), byte(2*count))
		} else {
			dst = binary.BigEndian.AppendUint32(append(dst, codeMap32), uint32(size+4))
			dst = binary.BigEndian.AppendUint32(dst, uint32(2*count))
		}
		dst = l.appendPairs(dst)
	}
	return dst
}

// Encoder encodes one message. Its zero value is ready.
type Encoder struct {
	// Sorted writes each map in the order of its names, so that equal messages have equal bytes.
	Sorted bool
	// Hazard says what in the message makes the broker fail when it converts it for
	// an AMQP 0-9-1 consumer. It is empty if nothing does.
	Hazard string

	verbatim  bool
	converted bool // the section being written becomes AMQP 0-9-1 headers
	listed    bool // the value being written is in a list or an array
}

// Append is Encoder.Append for a caller that has no use for the hazard.
func Append(dst []byte, l Labels, p *Properties, body []byte) ([]byte, error) {
	return new(Encoder).Append(dst, l, p, body)
}

// Append encodes a message. Its errors name the field of p that is at fault.
func (c *Encoder) Append(dst []byte, l Labels, p *Properties, body []byte) ([]byte, error) {
	c.verbatim = p.Verbatim
	if p.onlyHeaders() {
		return c.appendUsual(dst, &l, p, body)
	}
	return c.appendAny(dst, l, p, body)
}

// onlyHeaders reports whether nothing is set but headers and a content type.
func (p *Properties) onlyHeaders() bool {
	noHeader := !p.Durable && p.Priority == nil && p.TTL == 0 && !p.FirstAcquirer && p.DeliveryCount == 0
	noIDs := p.MessageID == nil && p.CorrelationID == nil && len(p.UserID) == 0 && p.GroupSequence == 0
	noText := len(p.To)+len(p.Subject)+len(p.ReplyTo)+len(p.ContentEncoding)+len(p.GroupID)+len(p.ReplyToGroupID) == 0
	noMaps := len(p.Annotations)+len(p.DeliveryAnnotations)+len(p.Footer) == 0
	return noHeader && noIDs && noText && noMaps && p.ExpiryTime.IsZero() && p.CreationTime.IsZero() &&
		p.Value == nil && p.Lists == nil && len(p.ContentType) < 200 && isASCII(p.ContentType)
}

// appendUsual writes what appendAny would, for properties that are onlyHeaders.
func (c *Encoder) appendUsual(dst []byte, l *Labels, p *Properties, body []byte) (_ []byte, err error) {
	dst = l.appendSection(dst)
	if n := byte(len(p.ContentType)); n > 0 {
		const field = 7 // The content type is the seventh.
		dst = append(appendSection(dst, sectionProperties), codeList8, field+2+n, field,
			codeNull, codeNull, codeNull, codeNull, codeNull, codeNull, codeSymbol8, n)
		dst = append(dst, p.ContentType...)
	}
	dst, err = c.appendMap(dst, sectionHeaders, p.Headers, Labels{})
	if err != nil {
		return nil, fmt.Errorf("Headers: %w", err) //nolint:staticcheck // A field's name.
	}
	return appendSized(appendSection(dst, sectionData), codeBinary8, body), nil
}

func (c *Encoder) appendAny(dst []byte, l Labels, p *Properties, body []byte) (_ []byte, err error) {
	for name := range p.Annotations {
		if !strings.HasPrefix(name, "x-") {
			c.Hazard = fmt.Sprintf("the annotation %q does not start with x-", name)
		}
	}
	if dst, err = appendHeader(dst, p); err != nil {
		return nil, err
	}
	if dst, err = c.appendMap(dst, sectionDeliveryAnnotations, p.DeliveryAnnotations, Labels{}); err != nil {
		return nil, fmt.Errorf("DeliveryAnnotations: %w", err)
	}
	if dst, err = c.appendMap(dst, sectionAnnotations, withoutLabels(p.Annotations, l), l); err != nil {
		return nil, fmt.Errorf("Annotations: %w", err) //nolint:staticcheck // A field's name.
	}
	if dst, err = c.appendProperties(dst, p); err != nil {
		return nil, err
	}
	if dst, err = c.appendMap(dst, sectionHeaders, p.Headers, Labels{}); err != nil {
		return nil, fmt.Errorf("Headers: %w", err) //nolint:staticcheck // A field's name.
	}
	if dst, err = c.appendBody(dst, p, body); err != nil {
		return nil, err
	}
	if dst, err = c.appendMap(dst, sectionFooter, p.Footer, Labels{}); err != nil {
		return nil, fmt.Errorf("Footer: %w", err) //nolint:staticcheck // A field's name.
	}
	return dst, nil
}

// withoutLabels keeps a name from being written twice; the labels win.
func withoutLabels(m map[string]any, l Labels) map[string]any {
	drop := func(name string) {
		if _, clash := m[name]; clash {
			m = maps.Clone(m)
			delete(m, name)
		}
	}
	if l.HasKey {
		drop(KeyAnnotation)
	}
	if l.Filter != "" {
		drop(FilterAnnotation)
	}
	return m
}

func (c *Encoder) appendMap(dst []byte, section byte, m map[string]any, l Labels) (_ []byte, err error) {
	count, _ := l.measure()
	count += len(m)
	if count == 0 {
		return dst, nil
	}
	c.converted = section == sectionHeaders || section == sectionAnnotations
	defer func() { c.converted = false }()
	keyCode := byte(codeSymbol8)
	if section == sectionHeaders {
		keyCode = codeString8
	}
	dst, start := open(appendSection(dst, section), codeMap32)
	if dst, err = c.appendPairs(l.appendPairs(dst), m, keyCode, 1); err != nil {
		return nil, err
	}
	return shrink(seal(dst, start, 2*count), start), nil
}

func (c *Encoder) appendBody(dst []byte, p *Properties, body []byte) (_ []byte, err error) {
	switch {
	case p.Value != nil && p.Lists != nil:
		return nil, errors.New("both Value and Lists are set: a message has one kind of body")
	case p.Value != nil:
		// A delivery repeats a text or binary value in its body, and may be sent on as it is.
		if text, ok := valueText(p.Value); len(body) > 0 && (!ok || text != string(body)) {
			return nil, errors.New("both Value and the body are set: a message has one kind of body")
		}
		if dst, err = c.appendValue(appendSection(dst, sectionValue), p.Value, 0); err != nil {
			return nil, fmt.Errorf("Value: %w", err) //nolint:staticcheck // A field's name.
		}
	case len(p.Lists) > 0:
		if len(body) > 0 {
			return nil, errors.New("both Lists and the body are set: a message has one kind of body")
		}
		for _, list := range p.Lists {
			if dst, err = c.appendValue(appendSection(dst, sectionSequence), list, 0); err != nil {
				return nil, fmt.Errorf("Lists: %w", err) //nolint:staticcheck // A field's name.
			}
		}
	default:
		dst = appendSized(appendSection(dst, sectionData), codeBinary8, body)
	}
	return dst, nil
}

func valueText(v any) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case []byte:
		return string(v), true
	}
	return "", false
}

// fields writes a section that is a list of optional fields. Trailing nulls
// are left off, and so is a section with nothing else.
type fields struct {
	b               []byte
	section, start  int
	written         int
	kept, keptCount int
	verbatim        bool
	err             error
}

func openFields(dst []byte, section byte) fields {
	b, start := open(appendSection(dst, section), codeList32)
	return fields{b: b, section: len(dst), start: start}
}

// add takes b, which is f.b with one more field, if that field is set.
func (f *fields) add(set bool, b []byte) {
	f.written++
	if !set {
		f.b = append(f.b, codeNull)
		return
	}
	f.b, f.kept, f.keptCount = b, len(b), f.written
}

func (f *fields) text(name string, code byte, s string) {
	if !f.verbatim && !utf8.ValidString(s) {
		f.err = fmt.Errorf("%s is not UTF-8", name)
	}
	f.add(s != "", appendSized(f.b, code, s))
}

func (f *fields) number(n uint32) {
	f.add(n != 0, binary.BigEndian.AppendUint32(append(f.b, codeUint), n))
}

func isID(v any) bool {
	switch v.(type) {
	case nil, string, uint64, UUID, []byte:
		return true
	}
	return false
}

func (f *fields) id(name string, v any) {
	if !f.verbatim && !isID(v) {
		f.err = fmt.Errorf("%s has type %T: use a string, uint64, UUID or []byte", name, v)
		return
	}
	c := Encoder{verbatim: f.verbatim}
	b, err := c.appendValue(f.b, v, 0)
	if err != nil {
		f.err = fmt.Errorf("%s: %w", name, err)
	}
	f.add(v != nil && err == nil, b)
}

func (f *fields) close() ([]byte, error) {
	if f.keptCount == 0 || f.err != nil {
		return f.b[:f.section], f.err
	}
	return shrink(seal(f.b[:f.kept], f.start, f.keptCount), f.start), nil
}

func appendHeader(dst []byte, p *Properties) ([]byte, error) {
	ttl := p.TTL.Milliseconds()
	if p.TTL < 0 || ttl > math.MaxUint32 {
		return nil, fmt.Errorf("TTL is %v: use 0 to %v", p.TTL, math.MaxUint32*time.Millisecond)
	}
	f := openFields(dst, sectionHeader)
	f.add(p.Durable, append(f.b, codeTrue))
	if p.Priority != nil {
		f.add(true, append(f.b, codeUbyte, *p.Priority))
	} else {
		f.add(false, nil)
	}
	f.number(uint32(ttl))
	f.add(p.FirstAcquirer, append(f.b, codeTrue))
	f.number(p.DeliveryCount)
	return f.close()
}

func (c *Encoder) appendProperties(dst []byte, p *Properties) ([]byte, error) {
	f := openFields(dst, sectionProperties)
	f.verbatim = c.verbatim
	f.id("MessageID", p.MessageID)
	f.add(len(p.UserID) > 0, appendSized(f.b, codeBinary8, p.UserID))
	f.text("To", codeString8, p.To)
	f.text("Subject", codeString8, p.Subject)
	f.text("ReplyTo", codeString8, p.ReplyTo)
	f.id("CorrelationID", p.CorrelationID)
	f.text("ContentType", codeSymbol8, p.ContentType)
	f.text("ContentEncoding", codeSymbol8, p.ContentEncoding)
	f.add(!p.ExpiryTime.IsZero(), appendTime(f.b, p.ExpiryTime))
	f.add(!p.CreationTime.IsZero(), appendTime(f.b, p.CreationTime))
	f.text("GroupID", codeString8, p.GroupID)
	f.number(p.GroupSequence)
	f.text("ReplyToGroupID", codeString8, p.ReplyToGroupID)
	return f.close()
}
