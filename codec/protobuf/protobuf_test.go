package protobuf_test

import (
	"encoding/json"
	"fmt"
	"log"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/codec/protobuf"
)

const source = `syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/protobuf/any.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/field_mask.proto";
import "google/protobuf/struct.proto";
message Known {
  google.protobuf.Any any = 1; google.protobuf.ListValue list = 2; google.protobuf.FieldMask mask = 3;
  google.protobuf.Struct meta = 4; google.protobuf.Duration took = 5; repeated google.protobuf.Value values = 6;
}
message Order {
  enum State { NEW = 0; PAID = 1; }
  message Line { string sku = 1; uint32 count = 2; }
  Order parent = 1; int64 id = 2; uint64 big = 3; State state = 4; repeated Line lines = 5; map<int32, bytes> blobs = 6;
  google.protobuf.Timestamp at = 7; google.protobuf.DoubleValue rate = 8; optional bool gift = 9;
  oneof payer { string user = 10; string firm = 11; }
}
message Span { int64 seconds = 1; int32 nanos = 2; }`

func rows(tb testing.TB, message, schema string) codec.Codec[codec.Row] {
	tb.Helper()
	cfg := protobuf.Config{Source: source, Message: message}
	var err error
	if schema != "" {
		cfg.Schema, err = codec.ParseSchema(schema)
		if err != nil {
			tb.Fatal(err)
		}
	}
	c, err := protobuf.Rows(cfg)
	if err != nil {
		tb.Fatal(err)
	}
	return c
}

var order = codec.Row{
	"parent": nil, "id": int64(math.MinInt64), "big": codec.Decimal("18446744073709551615"), "state": "PAID",
	"lines": []any{codec.Row{"sku": "é", "count": int64(math.MaxUint32)}}, "blobs": map[string]any{"-1": []byte{1}},
	"at": time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), "rate": 0.5, "gift": false, "user": nil, "firm": "acme",
}

func TestRowsRoundTrip(t *testing.T) {
	c := rows(t, "Order", "")
	data, err := c.Append(nil, order)
	if err != nil {
		t.Fatal(err)
	}
	got, err := c.Decode(data)
	clear(data)
	if err != nil || !reflect.DeepEqual(got, order) {
		t.Fatalf("got %#v, %v", got, err)
	}
}

func TestGeneratedTypesAndRowsAgree(t *testing.T) {
	typed := protobuf.New[*durationpb.Duration]()
	data, err := typed.Append(nil, &durationpb.Duration{Seconds: 300, Nanos: 4})
	if err != nil {
		t.Fatal(err)
	}
	if d, err := typed.Decode(data); err != nil || d.GetSeconds() != 300 {
		t.Errorf("got %v, %v", d, err)
	}
	got, err := rows(t, "shop.Span", "Seconds smallint, absent string").Decode(data)
	if want := (codec.Row{"Seconds": int16(300), "absent": nil}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
	if _, err := rows(t, "Span", "seconds tinyint").Decode(data); err == nil || !strings.Contains(err.Error(), `field "seconds"`) {
		t.Errorf("got %v, want an error for the field", err)
	}
}

func TestWellKnownTypesFollowProtobufsJSON(t *testing.T) {
	const mapped = `{"any":{"@type":"type.googleapis.com/shop.Span","nanos":4},"list":[1,"a"],"mask":"a.b,c",` +
		`"meta":{"k":"v","n":{"x":[1.5,null,true]}},"took":"3.500s","values":[null,{}]}`
	for _, c := range []struct{ schema, in, want string }{
		{"", mapped, mapped},
		{"took string", `{"took":"3.5s"}`, `{"took":"3.500s"}`},
		{"took row<seconds int>", `{"took":{"seconds":3}}`, `{"took":{"seconds":3}}`},
		{"any row<type_url string>", `{"any":{"type_url":"x/Unknown"}}`, `{"any":{"type_url":"x/Unknown"}}`},
	} {
		var in codec.Row
		if err := json.Unmarshal([]byte(c.in), &in); err != nil {
			t.Fatal(err)
		}
		known := rows(t, "Known", c.schema)
		data, err := known.Append(nil, in)
		if err != nil {
			t.Errorf("%s: %v", c.in, err)
			continue
		}
		out, err := known.Decode(data)
		if got, _ := out.MarshalJSON(); err != nil || string(got) != c.want {
			t.Errorf("got %s, %v\nwant %s", got, err, c.want)
		}
	}
	if _, err := rows(t, "Known", "").Append(nil, codec.Row{"meta": "text"}); err == nil || !strings.Contains(err.Error(), `field "meta"`) {
		t.Errorf("got %v, want an error for the field", err)
	}
}

func TestErrors(t *testing.T) {
	c := rows(t, "Order", "")
	for want, r := range map[string]codec.Row{
		"lines[0].count": {"lines": []codec.Row{{"count": -1}}},
		"enum":           {"state": "LOST"},
		"oneof":          {"user": "a", "firm": "b"},
		"blobs[x]":       {"blobs": map[string]any{"x": []byte{}}},
		"no null":        {"lines": []any{nil}},
	} {
		if _, err := c.Append(nil, r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	var deep []byte
	for range codec.MaxDepth + 1 {
		deep = protowire.AppendBytes([]byte{0x0a}, deep)
	}
	for _, data := range [][]byte{[]byte(`{"id":1}`), deep} {
		if _, err := c.Decode(data); err == nil || !strings.Contains(err.Error(), "shop.Order") {
			t.Errorf("got %v, want an error that names the message", err)
		}
	}
	for want, cfg := range map[string]protobuf.Config{
		"Source is empty":  {Message: "A"},
		"Message is empty": {Source: source},
		"shop.Order.Line":  {Source: source, Message: "Nope"},
		"schema.proto:2":   {Source: "syntax = \"proto3\";\nmessage A { strin a = 1; }", Message: "A"},
		"other.proto":      {Source: `syntax = "proto3"; import "other.proto";`, Message: "A"},
		"over the limit":   {Source: strings.Repeat("/", protobuf.MaxSourceSize+1), Message: "A"},
	} {
		if _, err := protobuf.Rows(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzRows(f *testing.F) {
	c := rows(f, "Order", "")
	seed, _ := c.Append(nil, order)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		if r, err := c.Decode(data); err == nil {
			if _, err := c.Append(nil, r); err != nil {
				t.Fatalf("cannot encode %#v: %v", r, err)
			}
		}
	})
}

func ExampleRows() {
	people, err := protobuf.Rows(protobuf.Config{
		Source:  `syntax = "proto3"; message Person { int64 id = 1; string name = 2; }`,
		Message: "Person",
	})
	if err != nil {
		log.Fatal(err)
	}
	body, err := people.Append(nil, codec.Row{"id": 7, "name": "Ada"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(people.Decode(body))
	// Output: map[id:7 name:Ada] <nil>
}
