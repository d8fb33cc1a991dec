package streams

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/warren/warren/internal/jsonscan"
	"github.com/warren/warren/internal/timetext"
	"github.com/warren/warren/superstream"
)

const filterAnnotation = "x-stream-filter-value"

// parseLine reads a line of consume --json, or one like it that has only a body.
// It also gives the partition that the message was in.
func parseLine(line []byte) (msg superstream.Message, origin string, err error) {
	var m printedMessage
	if err = decodeLine(line, &m); err == nil {
		msg, err = m.message()
	}
	return msg, m.Partition, err
}

func (m *printedMessage) message() (msg superstream.Message, err error) {
	switch {
	case m.Body != nil && m.BodyBase64 != nil:
		return msg, errors.New("it has both body and body_base64: keep one of them")
	case m.Key != nil && m.KeyBase64 != nil:
		return msg, errors.New("it has both key and key_base64: keep one of them")
	case m.Body == nil && m.BodyBase64 == nil:
		return msg, errors.New("it has no body or body_base64; to send each line as a body, leave out --json")
	case m.PropertiesError != "" || m.Raw != nil:
		return msg, errors.New("its properties could not be decoded when it was printed; to send it without them, remove properties_error and raw_base64")
	}
	msg.Body = eitherForm(m.Body, m.BodyBase64)
	msg.Key, msg.HasKey = string(eitherForm(m.Key, m.KeyBase64)), m.Key != nil || m.KeyBase64 != nil
	switch {
	case m.ExactProperties != nil:
		msg.Properties, err = readExact(m.ExactProperties, m.Properties)
	case m.Properties != nil:
		msg.Properties, err = m.Properties.read()
	}
	if err != nil || msg.Properties == nil {
		return msg, err
	}
	switch value := msg.Properties.Annotations[filterAnnotation].(type) {
	case string:
		msg.FilterValue = value
	case superstream.Symbol:
		msg.FilterValue = string(value)
	case []byte:
		msg.FilterValue = string(value)
	}
	return msg, nil
}

func eitherForm(text *string, binary []byte) []byte {
	if text != nil {
		return []byte(*text)
	}
	return binary
}

func decodeLine(line []byte, m *printedMessage) error {
	if !utf8.Valid(line) {
		return errors.New("the JSON is not UTF-8; save the file as UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber()
	decoder.DisallowUnknownFields()
	err := decoder.Decode(m)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mistyped.Field != "" {
		return fmt.Errorf("%s cannot be this JSON %s; write it as consume --json does, where a key or body is a string and a count is a whole number", mistyped.Field, mistyped.Value)
	}
	if err == nil && len(bytes.TrimSpace(line[decoder.InputOffset():])) > 0 {
		err = errors.New("there is more after the object")
	}
	if err != nil {
		return fmt.Errorf("%w; --json takes one object on each line, as consume --json prints them, or jq -c '.[]' from an array", err)
	}
	return checkUnambiguous(bytes.TrimSpace(line))
}

// escape matches each escape in JSON, and captures one that is half of a surrogate pair.
var escape = regexp.MustCompile(`(?i)\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)`)

// checkUnambiguous refuses valid JSON from which encoding/json drops something without a word.
func checkUnambiguous(object []byte) error {
	if bytes.Contains(object, []byte(`\ud`)) || bytes.Contains(object, []byte(`\uD`)) {
		for _, match := range escape.FindAllSubmatch(object, -1) {
			if match[1] != nil {
				return fmt.Errorf("%s is half of a character; give bytes that are not text as body_base64 or key_base64", match[0])
			}
		}
	}
	if object[0] != '{' {
		return nil
	}
	var seen [][]byte // few, since each is a known field
	for name := range jsonscan.Members(object) {
		if slices.ContainsFunc(seen, func(other []byte) bool { return bytes.EqualFold(other, name) }) {
			return fmt.Errorf("it has %s twice: keep one of them", name)
		}
		seen = append(seen, name)
	}
	return nil
}

// readExact decodes properties_base64. It refuses properties that say something else,
// since an edit to them would be lost without a word.
func readExact(encoded []byte, printed *printedProperties) (*superstream.Properties, error) {
	p, err := (&superstream.Delivery{Raw: encoded}).Properties()
	if err != nil {
		return nil, fmt.Errorf("properties_base64: %w", err)
	}
	if !reflect.DeepEqual(canonical(printable(p)), canonical(printed)) {
		return nil, errors.New("properties differs from properties_base64, which has the same with their AMQP types; to send the changed ones, remove properties_base64")
	}
	return p, nil
}

// canonical has the same result however a tool has spelt the numbers.
func canonical(p *printedProperties) (v any) {
	text, _ := json.Marshal(p) // It was made for that, or from it.
	_ = json.Unmarshal(text, &v)
	return v
}

// fieldReader turns printed values back into properties, and keeps the first failure.
type fieldReader struct{ err error }

func (r *fieldReader) fail(field, want string) {
	if r.err == nil {
		r.err = fmt.Errorf("properties.%s must be %s", field, want)
	}
}

func (in *printedProperties) read() (*superstream.Properties, error) {
	var r fieldReader
	p := &superstream.Properties{
		MessageID: r.id("message_id", in.MessageID), CorrelationID: r.id("correlation_id", in.CorrelationID),
		UserID: eitherForm(in.UserID, in.UserIDBase64), To: r.text("to", in.To), Subject: r.text("subject", in.Subject), ReplyTo: r.text("reply_to", in.ReplyTo),
		ContentType: r.text("content_type", in.ContentType), ContentEncoding: r.text("content_encoding", in.ContentEncoding),
		GroupID: r.text("group_id", in.GroupID), ReplyToGroupID: r.text("reply_to_group_id", in.ReplyToGroupID), GroupSequence: in.GroupSequence,
		CreationTime: r.time("creation_time", in.CreationTime), ExpiryTime: r.time("expiry_time", in.ExpiryTime), TTL: time.Duration(in.TTL) * time.Millisecond,
		Priority: in.Priority, Durable: in.Durable, FirstAcquirer: in.FirstAcquirer, DeliveryCount: in.DeliveryCount,
		Headers: r.table("headers", in.Headers), Annotations: r.table("annotations", in.Annotations),
		DeliveryAnnotations: r.table("delivery_annotations", in.DeliveryAnnotations), Footer: r.table("footer", in.Footer),
		Value: r.value("value", in.Value),
	}
	if in.TTL < 0 || in.TTL > math.MaxUint32 {
		r.fail("ttl_ms", "from 0 to 4294967295")
	}
	for _, item := range in.Lists {
		list, ok := r.value("lists", item).([]any)
		if !ok {
			r.fail("lists", "a list of lists")
		}
		p.Lists = append(p.Lists, list)
	}
	return p, r.err
}

func (r *fieldReader) text(field string, v any) string {
	text, ok := v.(string)
	if !ok && v != nil {
		r.fail(field, "a string")
	}
	return text
}

func (r *fieldReader) time(field string, v any) time.Time {
	if v == nil {
		return time.Time{}
	}
	t, err := timetext.Parse(r.text(field, v))
	if err != nil {
		r.fail(field, "a time with its zone, such as 2026-01-31T09:00:00Z")
	}
	return t
}

func (r *fieldReader) id(field string, v any) any {
	number, ok := v.(json.Number)
	if !ok {
		return r.value(field, v)
	}
	id, err := strconv.ParseUint(string(number), 10, 64)
	if err != nil {
		r.fail(field, "a string, or a whole number from 0")
	}
	return id
}

func (r *fieldReader) table(field string, v any) map[string]any {
	object, ok := v.(map[string]any)
	if !ok && v != nil {
		r.fail(field, "an object")
	}
	for name, item := range object {
		object[name] = r.value(field+"."+name, item)
	}
	return object
}

// value gives a whole number as an int64, another as a float64, and {"base64":...} as bytes.
func (r *fieldReader) value(field string, v any) any {
	switch v := v.(type) {
	case json.Number:
		var (
			number any
			err    error
		)
		if strings.ContainsAny(string(v), ".eE") {
			number, err = v.Float64()
		} else {
			number, err = v.Int64()
		}
		if err != nil {
			r.fail(field, "a number that fits 64 bits")
		}
		return number
	case []any:
		for i, item := range v {
			v[i] = r.value(field, item)
		}
	case map[string]any:
		if !looksBinary(v) {
			return r.table(field, v)
		}
		binary, err := base64.StdEncoding.DecodeString(r.text(field+".base64", v["base64"]))
		if err != nil {
			r.fail(field+".base64", "base64")
		}
		return binary
	}
	return v
}

func looksBinary(object map[string]any) bool {
	_, has := object["base64"]
	return has && len(object) == 1
}

// survivesJSON reports whether read gives p back from its printed form.
func survivesJSON(p *superstream.Properties) bool {
	id := func(v any) bool {
		_, isNumber := v.(uint64)
		return isNumber || valueSurvives(v)
	}
	year := func(t time.Time) bool { return t.UTC().Year() >= 0 && t.UTC().Year() <= 9999 }
	return !p.Verbatim && p.Lists == nil && id(p.MessageID) && id(p.CorrelationID) && year(p.CreationTime) && year(p.ExpiryTime) && valueSurvives(p.Value) &&
		tableSurvives(p.Headers) && tableSurvives(p.Annotations) && tableSurvives(p.DeliveryAnnotations) && tableSurvives(p.Footer)
}

func tableSurvives(table map[string]any) bool {
	for name, v := range table {
		if !utf8.ValidString(name) || !valueSurvives(v) {
			return false
		}
	}
	return true
}

func valueSurvives(v any) bool {
	switch v := v.(type) {
	case nil, bool, int64, []byte:
		return true
	case string:
		return utf8.ValidString(v)
	case float64:
		return v != math.Trunc(v) && !math.IsNaN(v)
	case []any:
		return !slices.ContainsFunc(v, func(item any) bool { return !valueSurvives(item) })
	case map[string]any:
		return !looksBinary(v) && tableSurvives(v)
	}
	return false
}
