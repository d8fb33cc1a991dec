package fastjson

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// survey finds the parts of a type that the faster decoder treats in its own way.
type survey struct {
	seen map[reflect.Type]bool
	// differs says that it gives other values, or accepts more.
	differs bool
	// keepsAtNull says that a null does not clear what an earlier key of the same name has set.
	keepsAtNull bool
}

func (s *survey) visit(t reflect.Type) {
	if s.seen[t] {
		return
	}
	s.seen[t] = true
	if decodes[json.Unmarshaler](t) || decodes[encoding.TextUnmarshaler](t) {
		// The standard decoder overlooks the methods that a struct without a name has embedded.
		s.differs = s.differs || t.Name() == ""
		s.keepsAtNull = s.keepsAtNull || t.Kind() == reflect.Slice || t.Kind() == reflect.Map
		return
	}
	switch t.Kind() {
	case reflect.Float32: // It rounds to a float64 first.
		s.differs = true
	case reflect.Slice:
		s.keepsAtNull = s.keepsAtNull || t.Elem().Kind() == reflect.Uint8
		s.visit(t.Elem())
	case reflect.Pointer, reflect.Array:
		s.visit(t.Elem())
	case reflect.Map:
		s.differs = s.differs || !plainKey(t.Key())
		s.visit(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			s.visitField(f)
		}
	default:
	}
}

func (s *survey) visitField(f reflect.StructField) {
	tag := f.Tag.Get("json")
	if tag == "-" || !f.IsExported() && !f.Anonymous {
		return
	}
	s.differs = s.differs || slices.Contains(strings.Split(tag, ",")[1:], "string")
	s.visit(f.Type)
}

func plainKey(t reflect.Type) bool {
	if decodes[encoding.TextUnmarshaler](t) {
		return !decodes[json.Unmarshaler](t)
	}
	zero := reflect.Zero(t)
	return t.Kind() == reflect.String || zero.CanInt() || zero.CanUint()
}

func decodes[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}
