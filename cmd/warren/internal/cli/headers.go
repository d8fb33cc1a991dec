package cli

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/superstream"
)

// TimeLayout is how times in UTC are printed.
const TimeLayout = "2006-01-02T15:04:05.000Z"

// JSONValue returns a header or property of a stream's or a queue's message in
// a form that encoding/json writes without loss. The decoders bound its depth.
func JSONValue(value any) any {
	switch v := value.(type) {
	case string:
		if !utf8.ValidString(v) {
			return JSONValue([]byte(v))
		}
	case superstream.Symbol:
		return JSONValue(string(v))
	case superstream.Char:
		if !utf8.ValidRune(rune(v)) {
			return uint32(v)
		}
		return string(rune(v))
	case []byte:
		return map[string]any{"base64": append([]byte{}, v...)}
	case float32:
		return finite(float64(v), value)
	case float64:
		return finite(v, value)
	case amqp.Decimal:
		divisor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return json.Number(new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), divisor).FloatString(int(v.Scale)))
	case superstream.Decimal:
		return map[string]any{"decimal_base64": []byte(v)}
	case superstream.UUID:
		return v.String()
	case time.Time:
		return v.UTC().Format(TimeLayout)
	case superstream.Described:
		return map[string]any{"descriptor": JSONValue(v.Descriptor), "value": JSONValue(v.Value)}
	case []any:
		return JSONList(v)
	case superstream.Array:
		return JSONList(v)
	case amqp.Table:
		return JSONValue(map[string]any(v))
	case map[string]any:
		var entries superstream.Map
		for _, name := range slices.Sorted(maps.Keys(v)) {
			entries = append(entries, superstream.MapEntry{Key: name, Value: v[name]})
		}
		return jsonMap(entries)
	case superstream.Map:
		return jsonMap(v)
	}
	return value
}

func finite(f float64, value any) any {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return fmt.Sprint(f)
	}
	return value
}

// JSONList is JSONValue for each item.
func JSONList[T any](items []T) []any {
	out := make([]any, len(items))
	for i, item := range items {
		out[i] = JSONValue(item)
	}
	return out
}

// jsonMap returns an object if the keys are distinct text, and else a list of pairs.
func jsonMap(entries superstream.Map) any {
	object, pairs := make(map[string]any, len(entries)), make([]struct {
		Key   any `json:"key"`
		Value any `json:"value"`
	}, len(entries))
	for i, e := range entries {
		pairs[i].Key, pairs[i].Value = JSONValue(e.Key), JSONValue(e.Value)
		switch e.Key.(type) {
		case string, superstream.Symbol:
			if name, ok := pairs[i].Key.(string); ok {
				object[name] = pairs[i].Value
			}
		}
	}
	if len(object) < len(entries) {
		return pairs
	}
	return object
}
