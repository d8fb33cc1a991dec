package amqp10

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
)

func everything() *Properties {
	long, at := strings.Repeat("é", 200), time.UnixMilli(1_800_000_000_123).UTC()
	return &Properties{
		Headers: map[string]any{
			"null": nil, "true": true, "false": false, "u8": uint8(1), "u16": uint16(2), "u32": uint32(math.MaxUint32), "u64": uint64(math.MaxUint64),
			"zero": uint32(0), "i8": int8(-1), "i16": int16(-2), "i32": int32(math.MinInt32), "i64": int64(math.MinInt64), "small": int64(-3),
			"f32": float32(1.5), "f64": -2.5, "text": "", "long": long, "bytes": []byte{0, 255}, "time": at, "symbol": Symbol("s"),
			"uuid": UUID{1, 15: 2}, "char": Char('客'), "d32": Decimal{1, 2, 3, 4}, "d128": make(Decimal, 16),
			"list": []any{"a", int32(1), []any{long}}, "map": map[string]any{"k": map[string]any{"n": nil}},
			"array": Array{int32(1), int32(1000)}, "texts": Array{"a", long}, "keyed": Map{{Key: int64(1), Value: "one"}},
			"described": Described{Descriptor: Symbol("x:y"), Value: "v"},
		},
		MessageID: uint64(7), CorrelationID: UUID{9}, UserID: []byte("u"), To: "to", Subject: long, ReplyTo: "r", ContentType: "text/plain",
		ContentEncoding: "gzip", ExpiryTime: at, CreationTime: at, GroupID: "g", GroupSequence: 3, ReplyToGroupID: "rg",
		Durable: true, Priority: new(uint8(0)), TTL: time.Minute, FirstAcquirer: true, DeliveryCount: 2,
		Annotations: map[string]any{"x-a": "b"}, DeliveryAnnotations: map[string]any{"x-d": true}, Footer: map[string]any{"x-f": int8(1)},
	}
}

func encode(tb testing.TB, p *Properties, body []byte) []byte {
	tb.Helper()
	raw, err := Append(nil, Labels{}, p, body)
	if err != nil {
		tb.Fatal(err)
	}
	return raw
}

func TestEverySectionAndTypeRoundTrips(t *testing.T) {
	for _, want := range []*Properties{{}, everything(), {Value: []any{"v"}}, {Lists: [][]any{{"a"}, {int8(1)}}}, {ReplyToGroupID: "last"}} {
		got, err := Decode(encode(t, want, nil))
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v and error %v\nwant %+v", got, err, want)
		}
	}
}

func TestPlainMessagesAtEverySizeBoundary(t *testing.T) {
	for n := range 300 {
		l, body := Labels{Key: strings.Repeat([]string{"\xff", "k"}[n%2], n), HasKey: n%7 > 0, Filter: strings.Repeat("f", n%5)}, make([]byte, n)
		raw := AppendPlain(nil, l, body)
		got, err := Body(raw)
		key, keyed := Label(raw, KeyAnnotation)
		filter, _ := Label(raw, FilterAnnotation)
		if err != nil || !bytes.Equal(got, body) || len(raw) != l.PlainSize(body) || keyed != l.HasKey || keyed && string(key) != l.Key || string(filter) != l.Filter {
			t.Fatalf("size %d: encoded as %x, with error %v", n, raw, err)
		}
	}
}

func TestBodies(t *testing.T) {
	for raw, want := range map[string]string{
		"":                      "",
		"\x00\x53\x73\x45":      "",
		"\x00\x53\x75\x40":      "",
		"\x00\x53\x77\xa1\x01v": "v",
		"\x00\x53\x77\x54\x01":  "",
		"\x00\x53\x75\xa0\x01a\x00\x53\x75\xb0\x00\x00\x00\x02bc": "abc",
		"\x00\xa3\x10amqp:data:binary\xa0\x01s":                   "s",
		"\x00\x80\x00\x00\x00\x00\x00\x00\x00\x75\xa0\x01l":       "l",
	} {
		b := []byte(raw)
		if got, err := Body(b); err != nil || string(got) != want || string(b) != raw {
			t.Errorf("%q gave %q and error %v, want %q", raw, got, err, want)
		}
	}
}

func TestWhatCannotBeSentNamesItsField(t *testing.T) {
	loop := map[string]any{}
	loop["self"] = loop
	for want, p := range map[string]*Properties{
		"nest more than 64": {Headers: loop},
		"Footer":            {Footer: map[string]any{"f": struct{}{}}},
		"MessageID":         {MessageID: 1.5},
		"Subject":           {Subject: "\xff"},
		"TTL":               {TTL: -1},
		"one kind of body":  {Value: 1},
		"Annotations":       {Annotations: map[string]any{"a": Array{1, "a"}}},
	} {
		if _, err := Append(nil, Labels{}, p, []byte("body")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}

func TestHostileMessagesAreRefusedCheaply(t *testing.T) {
	const value = "\x00\x53\x77"
	for name, raw := range map[string]string{
		"not AMQP":          "hello",
		"unknown section":   "\x00\x53\x01\x40",
		"long binary":       "\x00\x53\x75\xb0\xff\xff\xff\xff",
		"long list":         value + "\xd0\x00\x00\x00\x04\xff\xff\xff\xff",
		"many empty values": value + "\xf0\x00\x00\x00\x05\xff\xff\xff\xff\x40",
		"deep":              value + strings.Repeat("\x00\x40", 100_000) + "\x40",
		"odd map":           "\x00\x53\x74\xc1\x02\x01\x40",
	} {
		var before, after runtime.MemStats
		b := []byte(raw)
		runtime.ReadMemStats(&before)
		_, err := Decode(b)
		runtime.ReadMemStats(&after)
		if size := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, ErrMalformed) || size > 1<<20 {
			t.Errorf("%s: error %v after allocating %d bytes", name, err, size)
		}
	}
}

// Whatever decodes has a body, and survives being sent on.
func FuzzMessage(f *testing.F) {
	f.Add(encode(f, everything(), []byte("body")))
	f.Add(encode(f, &Properties{Lists: [][]any{{Array{Array{true}}}}}, nil))
	f.Add(AppendPlain(nil, Labels{Key: "k", HasKey: true}, nil))
	f.Fuzz(func(t *testing.T, raw []byte) {
		Label(raw, KeyAnnotation)
		body, bodyErr := Body(raw)
		p, err := Decode(raw)
		for _, err := range []error{bodyErr, err} {
			if err != nil && !errors.Is(err, ErrMalformed) {
				t.Fatalf("error %v is not ErrMalformed", err)
			}
		}
		if err != nil || bodyErr != nil {
			return
		}
		again, err := Append(nil, Labels{}, p, body)
		if err == nil {
			_, err = Decode(again)
		}
		if err != nil && !strings.Contains(err.Error(), "one kind of body") { // AMQP forbids mixing them.
			t.Errorf("encoded as %x, which gives %v", again, err)
		}
	})
}

func TestWhatTheBrokerCannotConvertIsNamed(t *testing.T) {
	for want, p := range map[string]*Properties{
		`"plain"`: {Annotations: map[string]any{"plain": 1}},
		"UUID":    {Headers: map[string]any{"h": map[string]any{"in": UUID{}}}},
		"Char":    {Annotations: map[string]any{"x-a": Char('a')}},
		"uint64":  {Headers: map[string]any{"h": []uint64{1}}},
		"":        {MessageID: UUID{}, Footer: map[string]any{"f": Char('a')}, Headers: map[string]any{"a": uint64(1), "b": []any{map[string]any{"c": uint64(1)}}}},
	} {
		var c Encoder
		if _, err := c.Append(nil, Labels{}, p, nil); err != nil || !strings.Contains(c.Hazard, want) || want == "" && c.Hazard != "" {
			t.Errorf("got hazard %q and error %v, want %q", c.Hazard, err, want)
		}
	}
}
