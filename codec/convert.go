package codec

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// Convert checks a row against the schema and returns a copy that holds
// exactly the schema's fields, each in the Go type listed at [Row]. A value
// that does not fit is a [*FieldError].
func (s *Schema) Convert(r Row) (Row, error) {
	out := make(Row, len(s.fields))
	for _, f := range s.fields {
		v, exact := r[f.Name]
		if !exact {
			for name, candidate := range r {
				if _, taken := s.index[name]; !taken && strings.EqualFold(name, f.Name) {
					v = candidate
				}
			}
		}
		var err error
		out[f.Name], err = f.Type.Convert(v)
		if err != nil {
			return nil, inField(f.Name, err)
		}
	}
	return out, nil
}

// Convert returns v in the Go type listed at [Row]. It takes any Go number,
// slice or map that fits, and text in the form that JSON would hold.
func (t Type) Convert(v any) (any, error) {
	if t.kind == kindInvalid {
		return nil, errors.New("the zero Type holds nothing: get one from ParseType")
	}
	if b, ok := v.([]byte); ok && t.kind == kindString {
		v = string(b)
	}
	if text, quoted, ok := scalarText(v); ok && t.kind < kindArray {
		return t.parseScalar(text, quoted)
	}
	value := reflect.ValueOf(v)
	switch k := value.Kind(); {
	case k == reflect.Invalid, k == reflect.Pointer && value.IsNil():
		return nil, nil
	case k == reflect.Pointer:
		return t.Convert(value.Elem().Interface())
	case t.kind == kindArray && (k == reflect.Slice || k == reflect.Array):
		return t.convertArray(value)
	case t.kind == kindMap && k == reflect.Map:
		return t.convertMap(value)
	case t.kind == kindRow && k == reflect.Map && value.Type().Key().Kind() == reflect.String:
		r := make(Row, value.Len())
		for name, field := range value.Seq2() {
			r[name.String()] = field.Interface()
		}
		return t.row.Convert(r)
	}
	return nil, fmt.Errorf("a Go %T does not fit %s", v, t)
}

func (t *Type) convertArray(list reflect.Value) (_ []any, err error) {
	out := make([]any, list.Len())
	for i := range out {
		out[i], err = t.elem.Convert(list.Index(i).Interface())
		if err != nil {
			return nil, inIndex(i, err)
		}
	}
	return out, nil
}

func (t *Type) convertMap(m reflect.Value) (map[string]any, error) {
	out := make(map[string]any, m.Len())
	for k, v := range m.Seq2() {
		text, _, ok := scalarText(k.Interface())
		if !ok {
			return nil, fmt.Errorf("a Go %s does not fit the key of %s", k.Type(), t)
		}
		key, err := t.mapKey(text)
		if err == nil {
			out[key], err = t.elem.Convert(v.Interface())
		}
		if err != nil {
			return nil, inKey(text, err)
		}
	}
	return out, nil
}

// mapKey checks a key's text against the map's key type, and normalizes it.
func (t *Type) mapKey(text string) (string, error) {
	key, err := t.key.parseScalar(text, true)
	text, _, _ = scalarText(key)
	return text, err
}

// inField puts a step in front of err's path. Paths are built as an error
// unwinds, so a value that fits costs nothing for them.
func inField(step string, err error) error {
	inner, ok := errors.AsType[*FieldError](err)
	switch {
	case !ok:
		return &FieldError{Path: step, Err: err}
	case strings.HasPrefix(inner.Path, "["):
		return &FieldError{Path: step + inner.Path, Err: inner.Err}
	}
	return &FieldError{Path: step + "." + inner.Path, Err: inner.Err}
}

func inIndex(i int, err error) error    { return inField("["+strconv.Itoa(i)+"]", err) }
func inKey(key string, err error) error { return inField("["+key+"]", err) }
