package fastjson_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/codec/fastjson"
)

type line struct {
	SKU      string  `json:"sku"`
	Quantity uint8   `json:"quantity"`
	Price    float32 `json:"price"`
}

type order struct {
	line
	ID     int64            `json:"id"`
	Quoted int              `json:"quoted,string"`
	Paid   *bool            `json:"paid"`
	At     time.Time        `json:"at"`
	Lines  []line           `json:"lines"`
	Pair   [2]float64       `json:"pair"`
	Counts map[string]int32 `json:"counts"`
	Blob   []byte           `json:"blob"`
	Raw    json.RawMessage  `json:"raw"`
	Number json.Number      `json:"number"`
	Extra  any              `json:"extra"`
}

const sample = `{"id":-12,"sku":"é\u00e9\n","quoted":"7","paid":true,"at":"2026-01-31T09:00:00Z","lines":[{"sku":"a","quantity":255,"price":1.5e3},null],` +
	`"pair":[0.1,2,3],"counts":{"a":1},"blob":"AQI=","raw": [1, {}],"number":1.0,"extra":{"a":[1,"b",null]},"unknown":{"x":["\"",1e2]}}`

func FuzzTheResultsAreThoseOfTheStandardCodec(f *testing.F) {
	for _, seed := range []string{
		sample, "\xef\xbb\xbf" + sample, sample + "x", "", "null", `{"ID":1,"id":2}`, `{"id":1.5}`, `{"id":01}`, `{"id":9223372036854775808}`,
		`{"quantity":256}`, `{"price":1e39}`, `{"sku":"\ud800"}`, "{\"sku\":\"\xff\"}", "{\"sku\":\"\x01\"}", `{"unknown":[1,,2]}`, `{"unknown":tru}`, `{"ſku":"a"}`,
		"{}\x00", `{"lines":[{"sku":"a"}],"lines":[{"price":1}]}`, `{"id":-}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		body := append([]byte(nil), data...)
		got, err := fastjson.New[order]().Decode(body)
		clear(body) // A consumer may reuse it.
		want, wantErr := codec.JSON[order]().Decode(data)
		if !reflect.DeepEqual(got, want) || fmt.Sprint(err) != fmt.Sprint(wantErr) {
			t.Errorf("%q gives\n%+v, %v, want\n%+v, %v", data, got, err, want, wantErr)
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	for name, c := range map[string]codec.Codec[order]{"standard": codec.JSON[order](), "fast": fastjson.New[order]()} {
		b.Run(name, func(b *testing.B) {
			for data := []byte(sample); b.Loop(); {
				if _, err := c.Decode(data); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func ExampleNew() {
	type invoice struct{ Total int }
	v, err := fastjson.New[invoice]().Decode([]byte(`{"total":12}`))
	fmt.Println(v.Total, err)
	// Output: 12 <nil>
}
