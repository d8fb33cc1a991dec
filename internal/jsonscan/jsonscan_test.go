package jsonscan

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"unicode/utf8"
)

func build(value []byte) any {
	switch value[0] {
	case '{':
		m := map[string]any{}
		for name, v := range Members(value) {
			text, _ := Unquote(name)
			m[string(text)] = build(v)
		}
		return m
	case '[':
		list := []any{}
		for _, v := range Elements(value) {
			list = append(list, build(v))
		}
		return list
	case '"':
		text, _ := Unquote(value)
		return string(text)
	case 't', 'f':
		return value[0] == 't'
	case 'n':
		return nil
	}
	return json.Number(value)
}

func FuzzAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{}`, `[]`, ` 12 `, `{"a" : [1 , {"b":"}\"]\\"}, null] ,"\u00e9":-1.5e3}`, `[[],[[]],"",true]`, `{"a":`, "",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		doc, err := Document(data)
		if err != nil {
			if json.Valid(data) {
				t.Fatalf("refused valid JSON: %v", err)
			}
			return
		}
		got := build(doc)
		dec := json.NewDecoder(bytes.NewReader(doc))
		dec.UseNumber()
		var want any
		if err := dec.Decode(&want); err != nil {
			t.Fatal(err)
		}
		if utf8.Valid(doc) && !reflect.DeepEqual(got, want) {
			t.Fatalf("got %#v, want %#v", got, want)
		}
	})
}
