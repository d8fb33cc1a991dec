package codec

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"
)

// A Row is a record whose fields are known only at run time. A null field is
// present and nil. Other values have these Go types:
//
//	boolean    bool             string     string
//	tinyint    int8             bytes      []byte
//	smallint   int16            date       Date
//	int        int32            time       TimeOfDay
//	bigint     int64            timestamp  time.Time
//	float      float32          array<T>   []any
//	double     float64          map<K,V>   map[string]any, by the key's text
//	decimal    Decimal          row<...>   Row
type Row map[string]any

// MarshalJSON writes the fields in order of name. Bytes become base64, and
// floats that are not finite become "NaN", "Infinity" or "-Infinity".
func (r Row) MarshalJSON() ([]byte, error) { return appendValue(nil, r, 0) }

// A Decimal is an exact number in plain notation, such as "-12.50".
type Decimal string

// MarshalJSON writes the decimal as a JSON number with all its digits.
func (d Decimal) MarshalJSON() ([]byte, error) { return json.Marshal(json.Number(d)) }

// A Date is a day of the calendar, in no time zone.
type Date struct {
	Year  int
	Month time.Month
	Day   int
}

// String returns the date as in 2026-12-25.
func (d Date) String() string { return fmt.Sprintf("%04d-%02d-%02d", d.Year, d.Month, d.Day) }

// MarshalText returns the same text as String.
func (d Date) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// A TimeOfDay is the time since midnight.
type TimeOfDay time.Duration

// String returns the time as in 15:04:05.25.
func (t TimeOfDay) String() string {
	if t < 0 || time.Duration(t) >= 24*time.Hour {
		return time.Duration(t).String()
	}
	return time.Time{}.Add(time.Duration(t)).Format("15:04:05.999999999")
}

// MarshalText returns the same text as String.
func (t TimeOfDay) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// scalarText returns the text of a value of one of Row's scalar types, and
// whether JSON quotes it.
func scalarText(v any) (text string, quoted, ok bool) {
	switch v := v.(type) {
	case string:
		return v, true, true
	case bool:
		return strconv.FormatBool(v), false, true
	case int64:
		return strconv.FormatInt(v, 10), false, true
	case int, int8, int16, int32, uint, uint8, uint16, uint32, uint64:
		return fmt.Sprint(v), false, true
	case float32:
		text, quoted = floatText(float64(v), 32)
		return text, quoted, true
	case float64:
		text, quoted = floatText(v, 64)
		return text, quoted, true
	case Decimal:
		return string(v), !json.Valid([]byte(v)), true
	case json.Number:
		return string(v), !json.Valid([]byte(v)), true
	case []byte:
		return base64.StdEncoding.EncodeToString(v), true, true
	case Date:
		return v.String(), true, true
	case TimeOfDay:
		return v.String(), true, true
	case time.Time:
		return v.Format(time.RFC3339Nano), true, true
	}
	return "", false, false
}

func floatText(f float64, bits int) (text string, quoted bool) {
	switch abs := math.Abs(f); {
	case math.IsNaN(f):
		return "NaN", true
	case math.IsInf(f, 1):
		return "Infinity", true
	case math.IsInf(f, -1):
		return "-Infinity", true
	case abs != 0 && (abs < 1e-6 || abs >= 1e21):
		return strconv.FormatFloat(f, 'e', -1, bits), false
	}
	return strconv.FormatFloat(f, 'f', -1, bits), false
}

// appendValue appends v, which lies at depth, as JSON.
func appendValue(dst []byte, v any, depth int) ([]byte, error) {
	return JSON[any]().Append(dst, encodable(v, depth))
}

// tooDeep stands for a value that nests too deeply, as one that holds itself does.
type tooDeep struct{}

func (tooDeep) MarshalJSON() ([]byte, error) { return nil, errTooDeep }

// encodable puts text in place of the values that encoding/json refuses.
func encodable(v any, depth int) any {
	if depth > 2*MaxDepth { // A protobuf level can be a list and a row.
		return tooDeep{}
	}
	switch v := v.(type) {
	case Row:
		return encodable(map[string]any(v), depth)
	case map[string]any:
		out := make(map[string]any, len(v))
		for name, field := range v {
			out[name] = encodable(field, depth+1)
		}
		return out
	case []any:
		out := make([]any, len(v))
		for i, elem := range v {
			out[i] = encodable(elem, depth+1)
		}
		return out
	}
	if text, quoted, _ := scalarText(v); quoted {
		return text
	}
	return v
}
