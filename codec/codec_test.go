package codec_test

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/codec"
)

func rows(tb testing.TB, schema string) codec.Codec[codec.Row] {
	tb.Helper()
	s, err := codec.ParseSchema(schema)
	if err != nil {
		tb.Fatal(err)
	}
	return codec.JSONRows(s)
}

func roundTrip[T any](t *testing.T, c codec.Codec[T], v T, wire string) {
	t.Helper()
	out, err := c.Append([]byte("prefix"), v)
	if err != nil || string(out) != "prefix"+wire {
		t.Fatalf("Append = %q, %v; want %q after the prefix", out, err, wire)
	}
	data := []byte(wire)
	got, err := c.Decode(data)
	clear(data) // Decode must not keep its input.
	if err != nil || !reflect.DeepEqual(got, v) {
		t.Fatalf("Decode = %#v, %v; want %#v", got, err, v)
	}
}

func TestRoundTrips(t *testing.T) {
	type user struct {
		ID   int64           `json:"id"`
		Name string          `json:"name"`
		Raw  json.RawMessage `json:"raw"`
	}
	roundTrip(t, codec.JSON[user](), user{math.MaxInt64, "<é>", []byte("[1]")}, `{"id":9223372036854775807,"name":"<é>","raw":[1]}`)
	roundTrip(t, codec.String(), "é", "é")
	roundTrip(t, codec.Bytes(), []byte{0, 255}, "\x00\xff")
	roundTrip(t, rows(t, "z string, a bytes, d decimal(4,2), n int"),
		codec.Row{"z": "q\"\n", "a": []byte{1}, "d": codec.Decimal("1.50"), "n": nil}, `{"z":"q\"\n","a":"AQ==","d":1.50,"n":null}`)

	_, err := codec.JSON[user]().Decode([]byte(`{"id":"x"}`))
	if fe, ok := errors.AsType[*codec.FieldError](err); !ok || fe.Path != "id" {
		t.Errorf("got %v, want an error for the field id", err)
	}
}

var valuesThatFit = []struct {
	typ, json string
	want      any
}{
	{"boolean", `true`, true},
	{"BOOLEAN", `"FALSE"`, false},
	{"tinyint", `-128`, int8(-128)},
	{"smallint", `"32767"`, int16(32767)},
	{"int", `1.0`, int32(1)},
	{"int", `1.2e3`, int32(1200)},
	{"int", `-0.0`, int32(0)},
	{"BigInt", `9007199254740993`, int64(9007199254740993)},
	{"bigint", `-9223372036854775808.000`, int64(math.MinInt64)},
	{"float", `0.1`, float32(0.1)},
	{"double", `"1e300"`, 1e300},
	{"double", `"-Infinity"`, math.Inf(-1)},
	{" Decimal ( 38 , 2 ) ", `123456789012345678901234567890123456.7`, codec.Decimal("123456789012345678901234567890123456.70")},
	{"decimal(3,3)", `"-5e-3"`, codec.Decimal("-0.005")},
	{"decimal(2,2)", `0`, codec.Decimal("0.00")},
	{"string", `"\u00e9"`, "é"},
	{"bytes", `"_w"`, []byte{255}},
	{"date", `"2024-02-29"`, codec.Date{Year: 2024, Month: 2, Day: 29}},
	{"time", `"01:02:03.5"`, codec.TimeOfDay(time.Hour + 2*time.Minute + 3500*time.Millisecond)},
	{"timestamp", `"2026-01-02T03:04:05.000000006+01:00"`, time.Date(2026, 1, 2, 2, 4, 5, 6, time.UTC)},
	{"timestamp", `"2026-01-02 03:04:05"`, time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)},
	{"ARRAY < int >", `[1, null]`, []any{int32(1), nil}},
	{"map<int, array<string>>", `{"01":["a"]}`, map[string]any{"1": []any{"a"}}},
	{"row<a int, `b c`: string>", `{"A":1,"extra":[{}]}`, codec.Row{"a": int32(1), "b c": nil}},
	{"row<a int>", `{"a":1,"A":2}`, codec.Row{"a": int32(1)}},
}

func TestValuesThatFit(t *testing.T) {
	for _, c := range valuesThatFit {
		rc := rows(t, "f "+c.typ)
		r, err := rc.Decode([]byte(`{"f":` + c.json + `}`))
		if err != nil || !reflect.DeepEqual(r["f"], c.want) {
			t.Errorf("%s as %s = %#v, %v; want %#v", c.json, c.typ, r["f"], err, c.want)
		}
	}
}

func TestValuesThatDoNotFit(t *testing.T) {
	for _, c := range []struct{ typ, json, path, cause string }{
		{"tinyint", `128`, "f", "out of range"},
		{"int", `1.5`, "f", "would be lost"},
		{"int", `"1,000"`, "f", "not a number"},
		{"int", `""`, "f", "not a number"},
		{"int", `true`, "f", "not a number"},
		{"bigint", `9223372036854775808`, "f", "out of range"},
		{"bigint", `1e999999999999`, "f", "out of range"},
		{"float", `1e39`, "f", "out of range"},
		{"float", `1e-60`, "f", "out of range"},
		{"double", `"0x10"`, "f", "not a number"},
		{"decimal(4,2)", `100`, "f", "out of range"},
		{"decimal(4,2)", `1.005`, "f", "would be lost"},
		{"boolean", `1`, "f", "true or false"},
		{"string", `5`, "f", "in quotes"},
		{"string", "\"\xff\"", "f", "UTF-8"},
		{"bytes", `"!"`, "f", "base64"},
		{"date", `"2023-02-29"`, "f", "2026-01-31"},
		{"date", `"01/02/2024"`, "f", "2026-01-31"},
		{"time", `"01:02:03.1234567891"`, "f", "would be lost"},
		{"timestamp", `1700000000`, "f", "in quotes"},
		{"array<int>", `{}`, "f", "an object does not fit array<int>"},
		{"array<row<p int>>", `[{},{"p":"x"}]`, "f[1].p", "not a number"},
		{"map<int,int>", `{"k":1}`, "f[k]", "not a number"},
	} {
		_, err := rows(t, "f "+c.typ).Decode([]byte(`{"f":` + c.json + `}`))
		if fe, ok := errors.AsType[*codec.FieldError](err); !ok || fe.Path != c.path || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s as %s: got %v, want %q at %s", c.json, c.typ, err, c.cause, c.path)
		}
	}
	for _, body := range []string{``, `[]`, `null`, `{"f":1}x`, `{"x":` + strings.Repeat("[", 1<<20)} {
		if _, err := rows(t, "f int").Decode([]byte(body)); err == nil {
			t.Errorf("decoded %.20q", body)
		}
	}
}

func TestAppendConvertsGoValues(t *testing.T) {
	c := rows(t, "n tinyint, tags array<string>, m map<int,double>, r row<x bigint>, p int")
	got, err := c.Append(nil, codec.Row{
		"N": 7, "tags": []string{"a"}, "m": map[int]float32{1: 0.5}, "r": map[string]uint64{"x": 2}, "p": new(3), "extra": 1,
	})
	if want := `{"n":7,"tags":["a"],"m":{"1":0.5},"r":{"x":2},"p":3}`; err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	if _, err := c.Append(nil, codec.Row{"tags": []any{"a", struct{}{}}}); err == nil || !strings.Contains(err.Error(), "tags[1]") {
		t.Errorf("got %v, want an error for tags[1]", err)
	}
}

func TestBadSchemas(t *testing.T) {
	for text, want := range map[string]string{
		"a integr": `"integr" is not a type`, "a int, a int": "twice", "a array<int": `">" is missing`, "": "not a type",
		"a decimal(2,3)": "s from 0 to p", "a map<array<int>,int>": "key", "a int b": "unexpected", "`a int": "backtick",
		"a " + strings.Repeat("array<", 1<<20): "64 levels",
	} {
		if _, err := codec.ParseSchema(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30s: got %v, want %q", text, err, want)
		}
	}
}

func TestDecimalsAreExact(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	c := rows(t, "f decimal(12,4)")
	limit := big.NewRat(1e8, 1)
	for range 5000 {
		text := strconv.Itoa(rng.IntN(2e6)-1e6) + "." + strconv.Itoa(rng.IntN(1000)) + "e" + strconv.Itoa(rng.IntN(12)-6)
		want, _ := new(big.Rat).SetString(text)
		fits := new(big.Rat).Mul(want, big.NewRat(1e4, 1)).IsInt() && new(big.Rat).Abs(want).Cmp(limit) < 0
		r, err := c.Decode([]byte(`{"f":` + text + `}`))
		if fits != (err == nil) || (fits && r["f"] != codec.Decimal(want.FloatString(4))) {
			t.Fatalf("%s = %v, %v; fits: %v", text, r["f"], err, fits)
		}
	}
}

func FuzzRows(f *testing.F) {
	for _, c := range valuesThatFit {
		f.Add("f "+c.typ, []byte(`{"f":`+c.json+`}`))
	}
	f.Fuzz(func(t *testing.T, text string, body []byte) {
		s, err := codec.ParseSchema(text)
		if err != nil || strings.ToValidUTF8(text, "") != text {
			return
		}
		c := rows(t, s.String())
		r, err := c.Decode(body)
		if err != nil {
			return
		}
		first, err := c.Append(nil, r)
		if err != nil {
			t.Fatalf("cannot encode %#v: %v", r, err)
		}
		if r, err = c.Decode(first); err != nil {
			t.Fatalf("cannot decode %s: %v", first, err)
		}
		if second, _ := c.Append(nil, r); string(first) != string(second) {
			t.Fatalf("%s became %s", first, second)
		}
	})
}
