package queue

import (
	"fmt"
	"maps"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A Table holds headers or arguments. A value is nil, a bool, an integer, a
// float, a string, a []byte, a [time.Time], an amqp091-go Decimal, a []any, a
// []string, or a nested Table or map[string]any. An int is sent as an int64.
type Table = amqp.Table

// The limits on what amqp091-go is willing to read back.
const (
	maxTableDepth  = 32
	maxTableValues = 8192
)

var errTooManyValues = fmt.Errorf("more than %d values in one table or array", maxTableValues)

// wireTable merges tables, later ones winning, into one that amqp091-go sends
// faithfully, and returns its encoded size. Left to itself the library would
// cut an int to 32 bits, and drop the connection over a long name.
func wireTable(tables ...Table) (out Table, size int, err error) {
	for _, t := range tables {
		if out == nil && len(t) > 0 {
			out = make(Table, len(t))
		}
		maps.Copy(out, t)
	}
	size, err = convertTable(out, 0)
	return out, size, err
}

func convertTable(t Table, depth int) (int, error) {
	if len(t) > maxTableValues {
		return 0, errTooManyValues
	}
	size := 4
	for name, v := range t {
		if err := short("a name", name); err != nil {
			return 0, err
		}
		v, n, err := wireValue(v, depth)
		if err != nil {
			return 0, fmt.Errorf("%q: %w", name, err)
		}
		t[name], size = v, size+2+len(name)+n
	}
	return size, nil
}

func wireValue(value any, depth int) (_ any, size int, err error) {
	if depth >= maxTableDepth {
		return nil, 0, fmt.Errorf("nested more than %d levels deep", maxTableDepth)
	}
	switch v := value.(type) {
	case nil, bool, int8, uint8, int16, uint16, int32, uint32, int64, float32, float64, time.Time, amqp.Decimal:
		return value, 8, nil // At most.
	case int:
		return int64(v), 8, nil
	case uint:
		return wireValue(uint64(v), depth)
	case uint64:
		if v > math.MaxInt64 {
			return nil, 0, fmt.Errorf("%d is over AMQP's largest integer", v)
		}
		return int64(v), 8, nil
	case string:
		return value, 4 + len(v), nil
	case []byte:
		return value, 4 + len(v), nil
	case map[string]any:
		return wireValue(Table(v), depth)
	case Table:
		v = maps.Clone(v)
		size, err = convertTable(v, depth+1)
		return v, size, err
	case []string:
		return wireArray(v, depth)
	case []any:
		return wireArray(v, depth)
	}
	return nil, 0, fmt.Errorf("AMQP 0-9-1 has no type for a Go %T", value)
}

func wireArray[T any](list []T, depth int) ([]any, int, error) {
	if len(list) > maxTableValues {
		return nil, 0, errTooManyValues
	}
	out, size := make([]any, len(list)), 4
	for i, elem := range list {
		v, n, err := wireValue(elem, depth+1)
		if err != nil {
			return nil, 0, err
		}
		out[i], size = v, size+1+n
	}
	return out, size, nil
}

func validTable(field string, t Table) error {
	if _, _, err := wireTable(t); err != nil {
		return fmt.Errorf("%s: %w", field, err)
	}
	return nil
}
