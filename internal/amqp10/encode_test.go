package amqp10

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestTheShortWayWritesTheSameBytes(t *testing.T) {
	for _, l := range []Labels{{}, {Key: "k", HasKey: true}, {Key: "é", HasKey: true, Filter: "eu"}, {Key: strings.Repeat("k", 300), HasKey: true}} {
		for _, p := range []Properties{{}, {ContentType: "application/json"}, {ContentType: strings.Repeat("t", 199), Headers: map[string]any{"a": "b"}}} {
			got, err := Append(nil, l, &p, []byte("body"))
			want, _ := new(Encoder).appendAny(nil, l, &p, []byte("body"))
			if err != nil || !p.onlyHeaders() || !bytes.Equal(got, want) {
				t.Errorf("%+v, %+v: got %x, want %x: %v", l, p, got, want, err)
			}
		}
	}
}

func TestTheShortWayDropsNoField(t *testing.T) {
	samples := []any{true, "text", uint32(1), time.Second, time.Unix(1, 0), new(uint8), []byte{1}, map[string]any{"a": 1}, [][]any{{1}}}
	for field := range reflect.TypeFor[Properties]().Fields() {
		var p Properties
		for _, sample := range samples {
			if v := reflect.ValueOf(sample); v.Type().AssignableTo(field.Type) {
				reflect.ValueOf(&p).Elem().FieldByIndex(field.Index).Set(v)
			}
		}
		if want := field.Name == "Headers" || field.Name == "ContentType" || field.Name == "Verbatim"; p.onlyHeaders() != want {
			t.Errorf("with %s set, the short way is taken: %t", field.Name, !want)
		}
	}
}

func BenchmarkEncode(b *testing.B) {
	var (
		labels  = Labels{Key: "customer-7", HasKey: true}
		headers = map[string]any{"tenant": "acme-europe", "type": "order.placed", "attempt": int64(1)}
		body    = make([]byte, 100)
		dst     = make([]byte, 0, 1024)
	)
	b.Run("plain", func(b *testing.B) {
		for b.Loop() {
			labels.AppendPlain(dst, body)
		}
	})
	for _, c := range []struct {
		name string
		Properties
	}{
		{"typed", Properties{ContentType: "application/json"}},
		{"headers", Properties{ContentType: "application/json", Headers: headers}},
		{"headers-and-id", Properties{ContentType: "application/json", Headers: headers, MessageID: "id"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Append(dst, labels, &c.Properties, body); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
