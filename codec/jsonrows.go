package codec

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/warren/warren/internal/jsonscan"
)

// JSONRows returns a codec for JSON objects that are checked against schema.
//
// A missing field is null and an extra one is ignored. A name that differs only
// in letter case matches when there is no exact match. A number written as a
// string is read, and so is 1.0 for an integer. A value that does not fit is a
// [*FieldError]: nothing is truncated or wrapped.
func JSONRows(schema *Schema) Codec[Row] { return jsonRows{schema} }

type jsonRows struct{ schema *Schema }

func (jsonRows) ContentType() string { return contentTypeJSON }

func (c jsonRows) Append(dst []byte, r Row) ([]byte, error) {
	r, err := c.schema.Convert(r)
	if err != nil {
		return dst, err
	}
	out, separator := dst, byte('{')
	for _, f := range c.schema.fields { // A map would be written in order of name.
		out, _ = appendValue(append(out, separator), f.Name, 1) // Every string has an encoding.
		out, err = appendValue(append(out, ':'), r[f.Name], 1)
		if err != nil {
			return dst, inField(f.Name, err)
		}
		separator = ','
	}
	return append(out, '}'), nil
}

func (c jsonRows) Decode(data []byte) (Row, error) {
	value, err := jsonscan.Document(data)
	if err != nil {
		return nil, err
	}
	if value[0] != '{' {
		return nil, fmt.Errorf("the body is %s, and a row needs a JSON object", jsonscan.Kind(value))
	}
	return c.schema.decodeJSON(value)
}

func (s *Schema) decodeJSON(object []byte) (_ Row, err error) {
	type match struct {
		value []byte
		exact bool
	}
	var small [16]match
	matches := append(small[:0], make([]match, len(s.fields))...)
	for quoted, value := range jsonscan.Members(object) {
		name, _ := jsonscan.Unquote(quoted)
		if i, ok := s.index[string(name)]; ok {
			matches[i] = match{value, true}
		} else if i, ok := s.folded[string(bytes.ToLower(name))]; ok && !matches[i].exact {
			matches[i].value = value
		}
	}
	r := make(Row, len(s.fields))
	for i := range s.fields {
		f := &s.fields[i]
		r[f.Name], err = f.Type.decodeJSON(matches[i].value)
		if err != nil {
			return nil, inField(f.Name, err)
		}
	}
	return r, nil
}

var errNotUTF8 = errors.New("the text is not valid UTF-8")

func (t *Type) decodeJSON(value []byte) (any, error) {
	switch {
	case value == nil || value[0] == 'n':
		return nil, nil
	case value[0] == '{' && t.kind == kindRow:
		return t.row.decodeJSON(value)
	case value[0] == '{' && t.kind == kindMap:
		return t.decodeJSONMap(value)
	case value[0] == '[' && t.kind == kindArray:
		list := []any{}
		for i, elem := range jsonscan.Elements(value) {
			v, err := t.elem.decodeJSON(elem)
			if err != nil {
				return nil, inIndex(i, err)
			}
			list = append(list, v)
		}
		return list, nil
	case value[0] == '{' || value[0] == '[' || t.kind >= kindArray:
		return nil, fmt.Errorf("%s does not fit %s", jsonscan.Kind(value), t)
	case value[0] == '"':
		text, ok := jsonscan.Unquote(value)
		if !ok {
			return nil, errNotUTF8
		}
		return t.parseScalar(string(text), true)
	}
	return t.parseScalar(string(value), false)
}

func (t *Type) decodeJSONMap(object []byte) (map[string]any, error) {
	m := map[string]any{}
	for quoted, value := range jsonscan.Members(object) {
		text, ok := jsonscan.Unquote(quoted)
		if !ok {
			return nil, errNotUTF8
		}
		key, err := t.mapKey(string(text))
		if err == nil {
			m[key], err = t.elem.decodeJSON(value)
		}
		if err != nil {
			return nil, inKey(string(text), err)
		}
	}
	return m, nil
}
