// Package jsonpath picks a key or an id out of a JSON document.
package jsonpath

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/warren/warren/internal/jsonscan"
)

// A Path locates one field. It is safe for concurrent use.
type Path struct {
	text  string
	steps []string
}

// Parse reads a path such as "customer.id" or "items[0].sku". A leading "$."
// or "." is ignored, and a backslash makes the next character part of a name.
func Parse(text string) (Path, error) {
	rest, found := strings.CutPrefix(text, "$.")
	if !found {
		rest = strings.TrimPrefix(rest, ".")
	}
	p := Path{text: text}
	malformed := fmt.Errorf("field path %q is malformed: write it as in customer.id or items[0].sku", text)
	for {
		var name []byte
		for rest != "" && rest[0] != '.' && rest[0] != '[' {
			if rest[0] == '\\' && len(rest) > 1 {
				rest = rest[1:]
			}
			name, rest = append(name, rest[0]), rest[1:]
		}
		if len(name) > 0 {
			p.steps = append(p.steps, string(name))
		} else if !strings.HasPrefix(rest, "[") {
			return Path{}, malformed
		}
		for strings.HasPrefix(rest, "[") {
			index, after, closed := strings.Cut(rest[1:], "]")
			if _, err := strconv.ParseUint(index, 10, 31); err != nil || !closed {
				return Path{}, malformed
			}
			p.steps, rest = append(p.steps, index), after
		}
		if rest == "" {
			return p, nil
		}
		rest, found = strings.CutPrefix(rest, ".")
		if !found {
			return Path{}, malformed
		}
	}
}

// Lookup returns the text of the field in the JSON document data: a string's
// contents, or the literal text of a number or a boolean. A name that differs
// only in letter case matches when there is no exact match. Errors name the path.
func (p Path) Lookup(data []byte) (string, error) {
	value, err := jsonscan.Document(data)
	if err != nil {
		return "", fmt.Errorf("field %q: %w", p.text, err)
	}
	for _, step := range p.steps {
		value = child(value, step)
		if value == nil {
			return "", fmt.Errorf("field %q is missing", p.text)
		}
	}
	switch value[0] {
	case 'n':
		return "", fmt.Errorf("field %q is missing: it is null", p.text)
	case '{', '[':
		return "", fmt.Errorf("field %q is %s: name a string or a number", p.text, jsonscan.Kind(value))
	case '"':
		text, ok := jsonscan.Unquote(value)
		if !ok {
			return "", fmt.Errorf("field %q is not valid UTF-8", p.text)
		}
		return string(text), nil
	}
	return string(value), nil
}

// child returns nil when there is no such child. Of two members with one
// name the last wins, as in encoding/json.
func child(parent []byte, step string) []byte {
	var exact, folded []byte
	switch parent[0] {
	case '{':
		for quoted, value := range jsonscan.Members(parent) {
			if name, _ := jsonscan.Unquote(quoted); string(name) == step {
				exact = value
			} else if bytes.EqualFold(name, []byte(step)) {
				folded = value
			}
		}
	case '[':
		want, err := strconv.Atoi(step)
		for i, value := range jsonscan.Elements(parent) {
			if err == nil && i == want {
				return value
			}
		}
	}
	if exact != nil {
		return exact
	}
	return folded
}
