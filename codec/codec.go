// Package codec turns message bodies into typed values and back. One codec
// value serves stream producers and consumers, and queue publishers and
// readers alike.
//
// [JSON], [String] and [Bytes] cover types known at compile time. [JSONRows]
// checks bodies against a [Schema] given at run time. Protocol Buffers are in
// the protobuf subpackage, so that this one links the standard library alone.
//
// # Types of a schema
//
// Each type is listed with its Go value and its form in JSON. You can write it in any letter case and with
// any spacing. A number or boolean may be written as a string, but a number is never accepted for a
// string, date or time.
//
//   - boolean: bool; true or false
//   - tinyint, smallint, int, bigint: int8, int16, int32, int64; a whole number, such as 1, 1.0 or 1e3; all
//     64 bits are kept
//   - float, double: float32, float64; a number, "NaN", "Infinity" or "-Infinity"
//   - decimal(p,s): codec.Decimal; a number, read exactly
//   - string: string; a string of valid UTF-8
//   - bytes: []byte; base64, standard or URL-safe, with or without padding
//   - date: codec.Date; "2026-01-31"
//   - time: codec.TimeOfDay; "15:04", "15:04:05" or "15:04:05.25"
//   - timestamp: time.Time, in UTC; RFC 3339; a space may stand for the T, the zone may be +0100 or UTC,
//     and no zone means UTC
//   - array<T>: []any; an array
//   - map<K,V>: map[string]any, by the key's text; an object
//   - row<name T, ...>: codec.Row; an object
//
// # Limits
//
//   - nesting of a schema, and of a protobuf message read as a row: 64 levels
//   - nesting of a JSON body, ignored fields included: 10,000 levels
//   - digits of a decimal: 76
//   - .proto text: 1 MiB
//   - a body: 64 MiB once inflated; otherwise the broker's max_message_size applies
//
// JSONRows reads the body in place, as does the code that takes a key from a JSON field. To compare both
// with encoding/json through a broker, run go test ./internal/e2e -run '^$' -bench 'Rows|KeyField'.
package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// A Codec converts between values of type T and message bodies. It must be
// safe for concurrent use.
type Codec[T any] interface {
	// Append appends the encoding of v to dst and returns the extended slice.
	Append(dst []byte, v T) ([]byte, error)
	// Decode returns the value that data encodes. It must not keep data,
	// which the caller may overwrite as soon as Decode returns.
	Decode(data []byte) (T, error)
	// ContentType returns the MIME type of the encoding.
	ContentType() string
}

// A FieldError reports a value that does not fit its field.
type FieldError struct {
	// Path locates the field, as in "items[2].price".
	Path string
	// Err says what is wrong with the value.
	Err error
}

// Error names the field and the cause.
func (e *FieldError) Error() string { return fmt.Sprintf("field %q: %v", e.Path, e.Err) }

// Unwrap returns the cause.
func (e *FieldError) Unwrap() error { return e.Err }

// JSON returns a codec that encodes T by the rules of [encoding/json], except
// that it leaves <, > and & unescaped and skips a leading UTF-8 byte order
// mark. A value of the wrong type is a [*FieldError].
func JSON[T any]() Codec[T] { return jsonCodec[T]{} }

type jsonCodec[T any] struct{}

func (jsonCodec[T]) ContentType() string { return contentTypeJSON }

func (jsonCodec[T]) Append(dst []byte, v T) ([]byte, error) {
	buf := bytes.NewBuffer(dst)
	enc := json.NewEncoder(buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return dst, err
	}
	return buf.Bytes()[:buf.Len()-1], nil // Encode ends with a newline.
}

func (jsonCodec[T]) Decode(data []byte) (T, error) {
	var v, zero T
	err := json.Unmarshal(bytes.TrimPrefix(data, utf8BOM), &v)
	if err == nil {
		return v, nil
	}
	if te, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && te.Field != "" {
		return zero, &FieldError{Path: te.Field, Err: fmt.Errorf("JSON %s does not fit %s", te.Value, te.Type)}
	}
	return zero, err
}

const contentTypeJSON = "application/json"

var utf8BOM = []byte("\xef\xbb\xbf")

// String returns a codec whose values are the body's bytes as a string.
func String() Codec[string] { return stringCodec{} }

type stringCodec struct{}

func (stringCodec) ContentType() string                         { return "text/plain" }
func (stringCodec) Append(dst []byte, v string) ([]byte, error) { return append(dst, v...), nil }
func (stringCodec) Decode(data []byte) (string, error)          { return string(data), nil }

// Bytes returns a codec whose values are a copy of the body.
func Bytes() Codec[[]byte] { return bytesCodec{} }

type bytesCodec struct{}

func (bytesCodec) ContentType() string                  { return "application/octet-stream" }
func (bytesCodec) Append(dst, v []byte) ([]byte, error) { return append(dst, v...), nil }
func (bytesCodec) Decode(data []byte) ([]byte, error)   { return bytes.Clone(data), nil }
