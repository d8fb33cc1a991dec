// Package fastjson is [codec.JSON] with a faster decoder, github.com/goccy/go-json. It is a
// package of its own, so that only the programs that want it link that.
package fastjson

import (
	"bytes"
	"reflect"

	json "github.com/goccy/go-json"

	"github.com/warren/warren/codec"
)

// New returns a codec that writes the same bytes as [codec.JSON], and gives the same values and errors.
// To that end, it is [codec.JSON] itself for a type that holds a float32, a field with the option
// "string", or a few rarer things.
func New[T any]() codec.Codec[T] {
	s := survey{seen: map[reflect.Type]bool{}}
	if s.visit(reflect.TypeFor[T]()); s.differs {
		return codec.JSON[T]()
	}
	return fast[T]{codec.JSON[T](), s.keepsAtNull}
}

type fast[T any] struct {
	codec.Codec[T]
	keepsAtNull bool
}

func (c fast[T]) Decode(data []byte) (T, error) {
	if c.keepsAtNull && bytes.Contains(data, []byte("null")) {
		return c.Codec.Decode(data)
	}
	var v T
	if err := json.Unmarshal(data, &v); err != nil {
		return c.Codec.Decode(data) // It names the field, and reads past a byte order mark.
	}
	return v, nil
}
