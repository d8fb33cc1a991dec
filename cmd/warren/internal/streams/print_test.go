package streams

import (
	"encoding/json"
	"math"
	"regexp"
	"testing"
	"time"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/superstream"
)

var exactField = regexp.MustCompile(`,"properties_base64":"[^"]*"`)

func TestJSONLine(t *testing.T) {
	at := time.Date(2026, 12, 25, 11, 0, 0, 123e6, time.FixedZone("", 3600))
	const start = `{"partition":"s-0","offset":7,"timestamp":"2026-12-25T10:00:00.123Z",`
	for _, c := range []struct {
		labels     amqp10.Labels
		properties amqp10.Properties
		body, want string
	}{
		{body: "", want: `"body":""}`},
		{body: "\"é\"\n\x01", want: `"body":"\"é\"\n\u0001"}`},
		{labels: amqp10.Labels{HasKey: true}, body: "\xff", want: `"key":"","body_base64":"/w=="}`},
		{
			properties: amqp10.Properties{MessageID: superstream.UUID{15: 1}, ContentType: "text/plain", Priority: new(uint8(0)), TTL: time.Second, CreationTime: at},
			body:       "b",
			want: `"body":"b","properties":{"message_id":"00000000-0000-0000-0000-000000000001","content_type":"text/plain",` +
				`"creation_time":"2026-12-25T10:00:00.123Z","priority":0,"ttl_ms":1000}}`,
		},
		{
			properties: amqp10.Properties{Headers: map[string]any{"n": uint64(math.MaxUint64), "nan": math.NaN(), "b": []byte{1}, `"`: nil}},
			body:       "b",
			want:       `"body":"b","properties":{"headers":{"\"":null,"b":{"base64":"AQ=="},"n":18446744073709551615,"nan":"NaN"}}}`,
		},
		{
			properties: amqp10.Properties{Value: []any{true, superstream.Char('é'), superstream.Map{{Key: int8(1), Value: superstream.Symbol("s")}}}},
			want:       `"body":"","properties":{"value":[true,"é",[{"key":1,"value":"s"}]]}}`,
		},
	} {
		raw, err := amqp10.Append(nil, c.labels, &c.properties, []byte(c.body))
		if err != nil {
			t.Fatal(err)
		}
		got, err := appendJSON(nil, &superstream.Delivery{Partition: "s-0", Offset: 7, Timestamp: at, Body: []byte(c.body), Raw: raw})
		got = exactField.ReplaceAll(got, nil)
		if string(got) != start+c.want || !json.Valid(got) {
			t.Errorf("got %s, %v\nwant %s", got, err, start+c.want)
		}
	}
}

func FuzzJSONLine(f *testing.F) {
	f.Add([]byte("a\"\\\n\t\x00é😀\ufffd"), []byte("\x00\x53\x77\xa1\x01\xff"))
	f.Fuzz(func(t *testing.T, body, raw []byte) {
		var got struct {
			Body   string
			Binary []byte `json:"body_base64"`
		}
		line, err := appendJSON(nil, &superstream.Delivery{Body: body, Raw: raw})
		if err != nil || json.Unmarshal(line, &got) != nil || got.Body+string(got.Binary) != string(body) {
			t.Errorf("%q is printed as %s, with error %v", body, line, err)
		}
	})
}
