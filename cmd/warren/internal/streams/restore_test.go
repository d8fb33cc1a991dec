package streams

import (
	"bytes"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/superstream"
)

// restored prints a delivery, reads the line, and gives what a consumer would then get.
func restored(t *testing.T, d *superstream.Delivery) (line []byte, again *superstream.Delivery) {
	t.Helper()
	line, err := appendJSON(nil, d)
	if err != nil {
		t.Fatal(err)
	}
	msg, _, err := parseLine(line)
	if err == nil {
		again, err = superstream.NewDelivery("", 0, msg)
	}
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return line, again
}

func sampleMessages() map[bool][]superstream.Message {
	at := time.UnixMilli(1e12 + 123)
	header := func(v any) superstream.Message {
		return superstream.Message{Properties: &superstream.Properties{Headers: map[string]any{"h": v}}}
	}
	return map[bool][]superstream.Message{ // by whether JSON lacks their types
		false: {
			{}, {HasKey: true}, {Key: "\xff", Body: []byte("\x00\xfe"), FilterValue: "\xfd"}, {Key: "é", Body: []byte("a\n"), FilterValue: "eu"},
			header(int64(math.MinInt64)), header(1.5e-9), header([]byte{}), header([]any{nil, true, map[string]any{"a": "b"}}),
			{Properties: &superstream.Properties{
				MessageID: uint64(math.MaxUint64), CorrelationID: []byte{1}, UserID: []byte{0xff}, To: "t", Subject: "s", ReplyTo: "r", ContentType: "c", ContentEncoding: "e",
				ExpiryTime: at, CreationTime: at, GroupID: "g", GroupSequence: 1, ReplyToGroupID: "rg", Durable: true, Priority: new(uint8(0)), TTL: time.Second,
				FirstAcquirer: true, DeliveryCount: 2, Annotations: map[string]any{"x-a": "1"}, DeliveryAnnotations: map[string]any{"d": "2"}, Footer: map[string]any{"f": "3"},
			}},
			{Body: []byte("text"), Properties: &superstream.Properties{Value: "text"}},
		},
		true: {
			header(int32(1)), header(uint64(1)), header(2.0), header(float32(0.1)), header(at), header(math.Inf(1)), header(superstream.Symbol("s")),
			header(map[string]any{"base64": "AQ=="}), header(superstream.Array{int8(1)}), header(superstream.Map{{Key: int8(1), Value: "v"}}),
			header(map[string]any{"a": int8(1), "b": "2", "c": "3", "d": "4", "e": "5", "f": "6", "g": "7", "h": "8", "i": "9"}),
			{Properties: &superstream.Properties{MessageID: superstream.UUID{1}}},
			{Properties: &superstream.Properties{Subject: "\xff", Verbatim: true}},
			{Properties: &superstream.Properties{Lists: [][]any{{int64(1)}, {}}}},
		},
	}
}

func TestAPrintedMessageIsReadBackWithItsTypes(t *testing.T) {
	for typed, messages := range sampleMessages() {
		for _, msg := range messages {
			d, err := superstream.NewDelivery("", 0, msg)
			if err != nil {
				t.Fatal(err)
			}
			line, again := restored(t, d)
			want, _ := d.Message()
			if got, _ := again.Message(); !reflect.DeepEqual(got, want) || bytes.Contains(line, []byte("properties_base64")) != typed {
				t.Errorf("%s is read as %+v with %+v", line, got, got.Properties)
			}
		}
	}
}

func TestALineThatCouldBeMisreadIsRefused(t *testing.T) {
	d, _ := superstream.NewDelivery("", 0, sampleMessages()[true][0])
	typed, _ := restored(t, d)
	for line, mention := range map[string]string{
		`{"customer":"acme"}`: "unknown field", `{"key":"k"}`: "no body", `{"body":{"a":1}}`: "body cannot be", `{"body":"a","key":7}`: "key cannot be",
		`{"body":"a","body_base64":"YQ=="}`: "both", `{"body":"a"}{"body":"b"}`: "more after", `{`: "jq -c", "{\"body\":\"\xe9\"}": "UTF-8",
		`{"body":"a","properties":{"subject":1}}`: "subject", `{"body":"a","properties":{"headers":{"n":99999999999999999999}}}`: "64 bits",
		`{"body":"a","properties":{"creation_time":"2026-01-31"}}`: "zone", `{"body":"a","raw_base64":"AA=="}`: "raw_base64",
		`{"body":"a","Body":"b"}`: "twice", `{"body":"\\ud800\ud83d\ude00\udcff"}`: `\udcff is half`, `null`: "no body",
		`{"offset":"1","body":"a"}`: "offset cannot be", `[`: "'.[]'",
		strings.Replace(string(typed), `"h":1`, `"h":2`, 1): "remove properties_base64",
	} {
		_, _, err := parseLine([]byte(line))
		testutil.Fails(t, err, nil, mention)
	}
}

// Any stored message that could be sent on is restored so that it prints the same.
func FuzzRestore(f *testing.F) {
	for _, messages := range sampleMessages() {
		for _, msg := range messages {
			d, _ := superstream.NewDelivery("", 0, msg)
			f.Add(d.Raw)
		}
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		msg, err := (&superstream.Delivery{Raw: raw}).Message()
		if err != nil {
			return
		}
		d, err := superstream.NewDelivery("", 0, msg)
		if err != nil {
			return
		}
		line, again := restored(t, d)
		second, _ := restored(t, again)
		if !bytes.Equal(line, second) {
			t.Errorf("%s\nbecomes\n%s", line, second)
		}
	})
}

func FuzzParseLine(f *testing.F) {
	f.Add([]byte(`{"key":"k","body":"b","properties":{"message_id":1,"headers":{"a":[1.5,{"base64":"AQ=="}]},"lists":[[1]]}}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		if msg, _, err := parseLine(line); err == nil && msg.Key != "" && !msg.HasKey {
			t.Errorf("%s has a key, and says not", line)
		}
	})
}
