// Package jsonscan walks a JSON document in place, so that numbers keep their
// literal text and values that nobody asks for cost no allocation.
// BenchmarkRows and BenchmarkKeyField in internal/e2e compare it with encoding/json.
//
// [Document] leaves validation to encoding/json. The other functions take only
// values that came from Document or from each other.
package jsonscan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"unicode/utf8"
)

// Document validates data and returns its one value, without a byte order
// mark or surrounding space. encoding/json refuses nesting past 10,000 levels.
func Document(data []byte) ([]byte, error) {
	data = bytes.TrimPrefix(data, []byte("\xef\xbb\xbf"))
	if json.Valid(data) {
		return bytes.Trim(data, " \t\r\n"), nil
	}
	err := json.Unmarshal(data, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("not valid JSON at byte %d: %w", syntax.Offset, err)
	}
	return nil, fmt.Errorf("not valid JSON: %w", err)
}

// Members yields an object's names, still quoted, and its values.
func Members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for i := next(object, 1); object[i] != '}'; {
			nameEnd := stringEnd(object, i)
			start := next(object, nameEnd)
			end := valueEnd(object, start)
			if !yield(object[i:nameEnd], object[start:end]) {
				return
			}
			i = next(object, end)
		}
	}
}

// Elements yields an array's indexes and values.
func Elements(array []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for n, i := 0, next(array, 1); array[i] != ']'; n++ {
			end := valueEnd(array, i)
			if !yield(n, array[i:end]) {
				return
			}
			i = next(array, end)
		}
	}
}

// Unquote returns a string's text, which may share memory with quoted. It
// reports false for invalid UTF-8, which encoding/json would silently replace.
func Unquote(quoted []byte) (text []byte, ok bool) {
	if !utf8.Valid(quoted) {
		return nil, false
	}
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1], true
	}
	var s string
	err := json.Unmarshal(quoted, &s)
	return []byte(s), err == nil
}

// Kind describes a value for an error message, as in "an array".
func Kind(value []byte) string {
	switch value[0] {
	case '{':
		return "an object"
	case '[':
		return "an array"
	case '"':
		return "a string"
	case 't', 'f':
		return "a boolean"
	case 'n':
		return "null"
	}
	return "a number"
}

// next skips space and separators.
func next(data []byte, i int) int {
	for data[i] <= ' ' || data[i] == ',' || data[i] == ':' {
		i++
	}
	return i
}

func stringEnd(data []byte, i int) int {
	for i++; data[i] != '"'; i++ {
		if data[i] == '\\' {
			i++
		}
	}
	return i + 1
}

// valueEnd finds the end of a value that lies inside an object or an array.
func valueEnd(data []byte, i int) int {
	switch data[i] {
	case '"':
		return stringEnd(data, i)
	case '{', '[':
		for depth := 0; ; i++ {
			switch data[i] {
			case '"':
				i = stringEnd(data, i) - 1
			case '{', '[':
				depth++
			case '}', ']':
				depth--
				if depth == 0 {
					return i + 1
				}
			}
		}
	}
	for data[i] > ' ' && data[i] != ',' && data[i] != '}' && data[i] != ']' {
		i++
	}
	return i
}
