// Package fastjson is [codec.JSON] with a faster decoder, github.com/goccy/go-json. It is a
// package of its own, so that only the programs that want it link that.
package fastjson

import (
	json "github.com/goccy/go-json"

	"github.com/warren/warren/codec"
)

// New returns a codec that writes the same bytes as [codec.JSON], and gives the same values and errors.
func New[T any]() codec.Codec[T] { return fast[T]{codec.JSON[T]()} }

type fast[T any] struct{ codec.Codec[T] }

func (c fast[T]) Decode(data []byte) (T, error) {
	var v T
	if err := json.Unmarshal(data, &v); err != nil {
		return c.Codec.Decode(data) // It names the field, and reads past a byte order mark.
	}
	return v, nil
}
