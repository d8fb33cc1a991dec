package amqp10

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"time"
	"unicode/utf8"
)

// appendSized writes a binary, string or symbol in its shortest form.
func appendSized[T ~string | ~[]byte](dst []byte, code8 byte, v T) []byte {
	if len(v) <= math.MaxUint8 {
		dst = append(dst, code8, byte(len(v)))
	} else {
		dst = binary.BigEndian.AppendUint32(append(dst, code8|wide), uint32(len(v)))
	}
	return append(dst, v...)
}

// sizedLen is what appendSized writes for n bytes.
func sizedLen(n int) int {
	if n <= math.MaxUint8 {
		return n + 2
	}
	return n + 5
}

// open starts a list, map or array, whose size and count seal fills in.
func open(dst []byte, code32 byte) (_ []byte, start int) {
	return append(dst, code32, 0, 0, 0, 0, 0, 0, 0, 0), len(dst)
}

func seal(dst []byte, start, count int) []byte {
	binary.BigEndian.PutUint32(dst[start+1:], uint32(len(dst)-start-5))
	binary.BigEndian.PutUint32(dst[start+5:], uint32(count))
	return dst
}

// shrink rewrites the value at start with a one-byte size, if it fits in one.
func shrink(dst []byte, start int) []byte {
	switch dst[start] {
	case codeBinary32, codeString32, codeSymbol32:
		if n := len(dst) - start - 5; n <= math.MaxUint8 {
			return append(append(dst[:start], dst[start]&^wide, byte(n)), dst[start+5:]...)
		}
	case codeList32, codeMap32:
		if n := len(dst) - start - 8; n <= math.MaxUint8 {
			return append(append(dst[:start], dst[start]&^wide, byte(n), dst[start+8]), dst[start+9:]...)
		}
	case codeBool:
		return append(dst[:start], codeFalse-dst[start+1])
	}
	return dst
}

func (c *Encoder) appendValue(dst []byte, v any, depth int) ([]byte, error) {
	if text, ok := v.(string); ok && c.isText(text) { // The usual header needs no shrinking.
		return appendSized(dst, codeString8, text), nil
	}
	start := len(dst)
	dst, err := c.appendWide(dst, v, depth)
	if err != nil {
		return nil, err
	}
	return shrink(dst, start), nil
}

// appendWide writes v with the one constructor that fits every value of its
// type, as the elements of an array need.
func (c *Encoder) appendWide(dst []byte, v any, depth int) ([]byte, error) {
	if c.converted && c.Hazard == "" && !convertible(v, c.listed) {
		c.Hazard = fmt.Sprintf("a header or annotation has a value of type %T", v)
	}
	be := binary.BigEndian
	switch v := v.(type) {
	case nil:
		return append(dst, codeNull), nil
	case bool:
		if v {
			return append(dst, codeBool, 1), nil
		}
		return append(dst, codeBool, 0), nil
	case uint8:
		return append(dst, codeUbyte, v), nil
	case uint16:
		return be.AppendUint16(append(dst, codeUshort), v), nil
	case uint32:
		return be.AppendUint32(append(dst, codeUint), v), nil
	case uint64:
		return be.AppendUint64(append(dst, codeUlong), v), nil
	case uint:
		return be.AppendUint64(append(dst, codeUlong), uint64(v)), nil
	case int8:
		return append(dst, codeByte, byte(v)), nil
	case int16:
		return be.AppendUint16(append(dst, codeShort), uint16(v)), nil
	case int32:
		return be.AppendUint32(append(dst, codeInt), uint32(v)), nil
	case int64:
		return be.AppendUint64(append(dst, codeLong), uint64(v)), nil
	case int:
		return be.AppendUint64(append(dst, codeLong), uint64(v)), nil
	case float32:
		return be.AppendUint32(append(dst, codeFloat), math.Float32bits(v)), nil
	case float64:
		return be.AppendUint64(append(dst, codeDouble), math.Float64bits(v)), nil
	case Char:
		return be.AppendUint32(append(dst, codeChar), uint32(v)), nil
	case time.Time:
		return appendTime(dst, v), nil
	case UUID:
		return append(append(dst, codeUUID), v[:]...), nil
	case Decimal:
		return appendDecimal(dst, v)
	case []byte:
		return append(be.AppendUint32(append(dst, codeBinary32), uint32(len(v))), v...), nil
	case string:
		if !c.isText(v) {
			return nil, errNotUTF8
		}
		return append(be.AppendUint32(append(dst, codeString32), uint32(len(v))), v...), nil
	case Symbol:
		return append(be.AppendUint32(append(dst, codeSymbol32), uint32(len(v))), v...), nil
	}
	if depth >= MaxDepth {
		return nil, errTooDeep
	}
	return c.appendCompound(dst, v, depth+1)
}

// convertible reports whether the broker has an AMQP 0-9-1 form for a value.
func convertible(v any, listed bool) bool {
	switch v.(type) {
	case UUID, Char, Described:
		return false
	case uint64, uint, Array:
		return !listed
	}
	return true
}

func (c *Encoder) isText(s string) bool { return c.verbatim || utf8.ValidString(s) }

var errNotUTF8 = errors.New("the string is not UTF-8: send such data as []byte")

func appendTime(dst []byte, t time.Time) []byte {
	return binary.BigEndian.AppendUint64(append(dst, codeTimestamp), uint64(t.UnixMilli()))
}

func appendDecimal(dst []byte, v Decimal) ([]byte, error) {
	switch len(v) {
	case 4:
		return append(append(dst, codeDecimal32), v...), nil
	case 8:
		return append(append(dst, codeDecimal64), v...), nil
	case 16:
		return append(append(dst, codeDecimal128), v...), nil
	}
	return nil, fmt.Errorf("a decimal has 4, 8 or 16 bytes, not %d", len(v))
}

func (c *Encoder) appendCompound(dst []byte, v any, depth int) (_ []byte, err error) {
	defer func(listed bool) { c.listed = listed }(c.listed)
	switch v.(type) {
	case map[string]any, Map:
		c.listed = false
	default:
		c.listed = true
	}
	switch v := v.(type) {
	case []any:
		dst, start := open(dst, codeList32)
		for _, e := range v {
			if dst, err = c.appendValue(dst, e, depth); err != nil {
				return nil, err
			}
		}
		return seal(dst, start, len(v)), nil
	case map[string]any:
		dst, start := open(dst, codeMap32)
		if dst, err = c.appendPairs(dst, v, codeString8, depth); err != nil {
			return nil, err
		}
		return seal(dst, start, 2*len(v)), nil
	case Map:
		dst, start := open(dst, codeMap32)
		for _, e := range v {
			if dst, err = c.appendValue(dst, e.Key, depth); err != nil {
				return nil, err
			}
			if dst, err = c.appendValue(dst, e.Value, depth); err != nil {
				return nil, err
			}
		}
		return seal(dst, start, 2*len(v)), nil
	case Array:
		return c.appendArray(dst, v, depth)
	case Described:
		if dst, err = c.appendValue(append(dst, codeDescribed), v.Descriptor, depth); err != nil {
			return nil, err
		}
		return c.appendWide(dst, v.Value, depth)
	}
	if slice := reflect.ValueOf(v); slice.Kind() == reflect.Slice && slice.Type().Name() == "" {
		array := make(Array, slice.Len())
		for i := range array {
			array[i] = slice.Index(i).Interface()
		}
		return c.appendArray(dst, array, depth)
	}
	return nil, fmt.Errorf("type %T has no AMQP form: convert it to a number, string, []byte, time.Time, []any or map[string]any", v)
}

func (c *Encoder) appendPairs(dst []byte, m map[string]any, keyCode byte, depth int) (_ []byte, err error) {
	if c.Sorted && len(m) > 1 {
		return c.appendSortedPairs(dst, m, keyCode, depth)
	}
	for k, v := range m {
		if dst, err = c.appendPair(dst, k, v, keyCode, depth); err != nil {
			return nil, err
		}
	}
	return dst, nil
}

func (c *Encoder) appendSortedPairs(dst []byte, m map[string]any, keyCode byte, depth int) (_ []byte, err error) {
	for _, k := range slices.Sorted(maps.Keys(m)) {
		if dst, err = c.appendPair(dst, k, m[k], keyCode, depth); err != nil {
			return nil, err
		}
	}
	return dst, nil
}

func (c *Encoder) appendPair(dst []byte, k string, v any, keyCode byte, depth int) ([]byte, error) {
	if !c.isText(k) {
		return nil, fmt.Errorf("the name %q is not UTF-8", k)
	}
	dst, err := c.appendValue(appendSized(dst, keyCode, k), v, depth)
	if err != nil && !errors.Is(err, errTooDeep) {
		return nil, fmt.Errorf("%q: %w", k, err)
	}
	return dst, err
}

// appendArray writes the first element whole, and the others without the
// constructor that they must share with it.
func (c *Encoder) appendArray(dst []byte, array Array, depth int) (_ []byte, err error) {
	dst, start := open(dst, codeArray32)
	if len(array) == 0 {
		return seal(append(dst, codeNull), start, 0), nil
	}
	first, width := len(dst), 1
	for i, e := range array {
		at := len(dst)
		if dst, err = c.appendWide(dst, e, depth); err != nil {
			return nil, err
		}
		if i == 0 {
			if dst[at] == codeDescribed {
				_, _, rest, _ := next(dst[at+1:])
				width = len(dst) - len(rest) - at + 1
			}
			if dst[at+width-1] == codeDescribed {
				return nil, errors.New("an array's elements cannot be described twice: use a []any")
			}
			continue
		}
		if !bytes.HasPrefix(dst[at:], dst[first:first+width]) {
			return nil, fmt.Errorf("an array mixes %T and %T: use a []any", array[0], e)
		}
		dst = append(dst[:at], dst[at+width:]...)
	}
	return seal(dst, start, len(array)), nil
}
