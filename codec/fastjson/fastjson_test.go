package fastjson_test

import (
	"encoding/json"
	"fmt"
	"net"
	"reflect"
	"testing"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/codec/fastjson"
)

type line struct {
	SKU      string  `json:"sku"`
	Quantity uint8   `json:"quantity"`
	Price    float64 `json:"price"`
}

type order struct {
	line
	ID     int64            `json:"id"`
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

const sample = `{"id":-12,"sku":"é\u00e9\n","paid":true,"at":"2026-01-31T09:00:00Z","lines":[{"sku":"a","quantity":255,"price":1.5e3},{}],` +
	`"pair":[0.1,2,3],"counts":{"a":1},"blob":"AQI=","raw": [1, {}],"number":1.0,"extra":{"a":[1,"b",true]},"unknown":{"x":["\"",1e2]}}`

func FuzzTheResultsAreThoseOfTheStandardCodec(f *testing.F) {
	for _, seed := range []string{
		sample, "\xef\xbb\xbf" + sample, sample + "x", "", "null", `{"ID":1,"id":2}`, `{"id":1.5}`, `{"id":01}`, `{"id":9223372036854775808}`,
		`{"quantity":256}`, `{"price":1e309}`, `{"sku":"\ud800"}`, "{\"sku\":\"\xff\"}", "{\"sku\":\"\x01\"}", `{"unknown":[1,,2]}`, `{"unknown":tru}`, `{"ſku":"a"}`,
		"{}\x00", `{"lines":[{"sku":"a"}],"lines":[{"price":1}]}`, `{"id":-}`, `{"lines":[null],"extra":[null]}`,
	} {
		f.Add([]byte(seed))
	}
	type bodiless struct { // Unlike an order, it is decoded fast even if there is a null.
		line
		Paid  *bool
		Lines []line
		Extra any
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		same[order](t, string(data))
		same[bodiless](t, string(data))
	})
}

func same[T any](t *testing.T, data string) {
	t.Helper()
	body := []byte(data)
	got, err := fastjson.New[T]().Decode(body)
	clear(body) // A consumer may reuse it.
	want, wantErr := codec.JSON[T]().Decode([]byte(data))
	if !reflect.DeepEqual(got, want) || fmt.Sprint(err) != fmt.Sprint(wantErr) {
		t.Errorf("%q gives\n%+v, %v, want\n%+v, %v", data, got, err, want, wantErr)
	}
}

// twoWays tells which of its methods was called.
type twoWays string

func (w *twoWays) UnmarshalJSON([]byte) error { *w = "JSON"; return nil }
func (w *twoWays) UnmarshalText([]byte) error { *w = "text"; return nil }

func TestTypesThatTheFasterDecoderGetsWrong(t *testing.T) {
	type tree struct {
		Children []*tree
		Weights  map[string][1]float32
	}
	same[tree](t, `{"children":[{"weights":{"a":[7.038531e-26]}}]}`)
	same[struct {
		N int `json:"n,omitempty,string"`
	}](t, `{"n":"+1"}`)
	same[struct{ B []byte }](t, `{"b":"AQI=","b":null}`)
	same[struct{ IP net.IP }](t, `{"ip":"192.0.2.1","ip":null}`)
	same[map[float64]int](t, `{"1":1}`)
	same[map[twoWays]int](t, `{"a":1}`)
	same[struct{ At struct{ time.Time } }](t, `{"at":"2026-01-31T09:00:00Z"}`)
}

func TestUsualTypesAreDecodedFast(t *testing.T) {
	if fastjson.New[order]() == codec.JSON[order]() {
		t.Error("an order is left to the standard decoder")
	}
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
