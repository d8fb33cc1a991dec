package cli

import (
	"bytes"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/warren/warren/internal/jsonpath"
)

// Keyer splits a line into a key and a body.
type Keyer func(line []byte) (key string, body []byte, err error)

// KeyInJSON takes the key from a field of the line, which stays the body.
func KeyInJSON(field string) (Keyer, error) {
	path, err := jsonpath.Parse(field)
	if err != nil {
		return nil, Usagef("--key-field: %w", err)
	}
	return func(line []byte) (string, []byte, error) {
		if !utf8.Valid(line) {
			return "", nil, errors.New("the JSON is not UTF-8; save the file as UTF-8")
		}
		key, err := path.Lookup(line)
		if err != nil && slices.Contains([]string{"[", "{"}, string(bytes.TrimSpace(line))) {
			err = errors.New("the JSON goes on past this line; put each object on one line, as jq -c . does, or jq -c '.[]' for an array")
		}
		return key, line, err
	}, nil
}
