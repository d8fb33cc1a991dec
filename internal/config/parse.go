// Package config reads YAML and JSON settings strictly: an unknown key is an
// error that suggests the nearest known one, and each error names its line.
// Keys and enumerated values match in any letter case, with - or _.
package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/warren/warren/internal/lines"
)

// Limits on a document.
const (
	MaxSize  = 4 << 20
	MaxDepth = 64
	// maxValues and maxText apply after aliases and variables are expanded.
	maxValues = 200_000
	maxText   = 2 * MaxSize
)

type kind uint8

const (
	null kind = iota
	text
	number
	boolean
	list
	mapping
)

// A Node is one value of a document.
type Node struct {
	// Key is the value's key, if it is in a mapping.
	Key     string
	renamed string // the key that a migration has given it
	line    int
	parent  *Node // nil for the root
	index   int   // in its parent, if that is a list
	kind    kind
	text    string
	items   []*Node
}

// An Error is a fault in one value of a document.
type Error struct {
	Line int
	Path string
	Err  error
}

func (e *Error) Error() string {
	if e.Path == "" {
		return fmt.Sprintf("line %d: %v", e.Line, e.Err)
	}
	return fmt.Sprintf("line %d: %s: %v", e.Line, e.Path, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// Errorf returns an [*Error] for the node.
func (n *Node) Errorf(format string, args ...any) error {
	return &Error{n.line, n.path(), fmt.Errorf(format, args...)}
}

// path is worked out only for an error, since it can be far longer than its value.
func (n *Node) path() string {
	switch {
	case n.parent == nil:
		return ""
	case n.parent.kind == list:
		return fmt.Sprintf("%s[%d]", n.parent.path(), n.index)
	case n.Key == "<<":
		return n.parent.path()
	}
	return strings.TrimPrefix(n.parent.path()+"."+printable(n.Key), ".")
}

// Members returns a mapping's values in order, and whether the node is one.
func (n *Node) Members() ([]*Node, bool) { return n.items, n.kind == mapping }

// Member returns a mapping's value for a key, or nil.
func (n *Node) Member(key string) *Node {
	for _, item := range n.items {
		if n.kind == mapping && fold(item.Key) == fold(key) {
			return item
		}
	}
	return nil
}

// Parse reads one YAML or JSON document, in any encoding that package lines
// knows. If getenv is not nil, ${NAME} and ${NAME:-default} are expanded inside
// values, after parsing, so that a variable's text stays text; $${ is a plain ${.
func Parse(data []byte, getenv func(string) string) (*Node, error) {
	if len(data) > MaxSize {
		return nil, errors.New("larger than the limit of 4 MiB")
	}
	data, err := lines.Decode(data)
	if err != nil {
		return nil, err
	}
	var root *yaml.Node
	if json.Valid(data) { // YAML lacks some of JSON's escapes.
		dec := json.NewDecoder(bytes.NewReader(data))
		dec.UseNumber()
		root, err = (&jsonReader{dec: dec, data: data, line: 1}).value(0)
	} else if err = checkJSON(data); err == nil {
		root, err = parseYAML(data)
	}
	if err != nil {
		return nil, err
	}
	n := new(Node)
	return n, (&builder{getenv: getenv}).build(n, root, 0)
}

var errTooMany = fmt.Errorf("more than %d values", maxValues)

// parseYAML first counts the marks that can start a value, since the parser
// takes some 200 bytes for each and has no limit of its own.
func parseYAML(data []byte) (*yaml.Node, error) {
	marks := 0
	for i, c := range data {
		spaced := i+1 == len(data) || data[i+1] <= ' ' || data[i+1] >= utf8.RuneSelf
		afterQuote := i > 0 && strings.IndexByte(`"']}`, data[i-1]) >= 0
		if c == ',' || c == '[' || c == '{' || c == '?' || c == '-' && spaced || c == ':' && (spaced || afterQuote) {
			marks++
		}
	}
	if marks > maxValues {
		return nil, errTooMany
	}
	dec := yaml.NewDecoder(bytes.NewReader(data))
	var root *yaml.Node
	for {
		var doc yaml.Node
		switch err := dec.Decode(&doc); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("it holds no settings")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, explain(data, err)
		case doc.Content[0].Tag == "!!null":
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document starts here, and only one is read", doc.Line)
		default:
			root = doc.Content[0]
		}
	}
}

var errTooDeep = fmt.Errorf("nested more than %d levels deep", MaxDepth)

// jsonReader turns valid JSON into YAML nodes.
type jsonReader struct {
	dec    *json.Decoder
	data   []byte
	offset int64
	line   int
	values int
}

func (r *jsonReader) value(depth int) (*yaml.Node, error) {
	token, err := r.dec.Token()
	if err != nil {
		return nil, err
	}
	r.line += bytes.Count(r.data[r.offset:r.dec.InputOffset()], []byte("\n"))
	r.offset = r.dec.InputOffset()
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line, Value: fmt.Sprint(token)}
	switch token := token.(type) {
	case nil:
		n.Value = "null"
	case string:
		n.Style, n.Tag = yaml.DoubleQuotedStyle, "!!str"
	case json.Delim:
		n.Kind = yaml.SequenceNode
		if token == '{' {
			n.Kind = yaml.MappingNode
		}
		if depth > MaxDepth {
			return nil, fmt.Errorf("line %d: %w", r.line, errTooDeep)
		}
		for r.dec.More() {
			if n.Kind == yaml.SequenceNode || len(n.Content)%2 == 1 { // It is no key.
				r.values++
			}
			if r.values > maxValues {
				return nil, errTooMany
			}
			child, err := r.value(depth + 1)
			if err != nil {
				return nil, err
			}
			n.Content = append(n.Content, child)
		}
		_, err = r.dec.Token()
	}
	return n, err
}

// builder expands aliases and variables. It counts all that it makes, so that
// neither it nor Decode does more work than the limits allow.
type builder struct {
	getenv       func(string) string
	values, text int
}

func (b *builder) charge(line, values, text int) error {
	b.values, b.text = b.values+values, b.text+text
	switch {
	case b.values > maxValues:
		return fmt.Errorf("line %d: %w", line, errTooMany)
	case b.text > maxText:
		return fmt.Errorf("line %d: more than 8 MiB of text once aliases and variables are expanded", line)
	}
	return nil
}

// build fills in n, whose place in the document is set.
func (b *builder) build(n *Node, y *yaml.Node, depth int) error {
	if err := b.charge(y.Line, 1, len(n.Key)+len(y.Value)+len(y.Tag)); err != nil {
		return err
	} else if depth > MaxDepth {
		return fmt.Errorf("line %d: %w", y.Line, errTooDeep)
	}
	n.line = y.Line
	switch y.Kind {
	case yaml.AliasNode:
		return b.build(n, y.Alias, depth+1)
	case yaml.MappingNode:
		n.kind = mapping
		return b.buildMapping(n, y, depth)
	case yaml.SequenceNode:
		n.kind, n.items = list, make([]*Node, len(y.Content))
		for i, child := range y.Content {
			n.items[i] = &Node{parent: n, index: i}
			if err := b.build(n.items[i], child, depth+1); err != nil {
				return err
			}
		}
		return nil
	default:
		return b.buildScalar(n, y)
	}
}

func (b *builder) buildMapping(n *Node, y *yaml.Node, depth int) error {
	seen := map[string]bool{}
	var merged []*Node
	for i := 0; i < len(y.Content); i += 2 {
		key := y.Content[i]
		if key.Kind != yaml.ScalarNode {
			return n.Errorf("a key must be plain text")
		}
		if err := checkPlain(key); err != nil {
			return err
		}
		item := &Node{Key: key.Value, parent: n}
		if err := b.build(item, y.Content[i+1], depth+1); err != nil {
			return err
		}
		item.line = key.Line
		switch {
		case key.Tag == "!!merge" && item.kind == mapping:
			merged = append(merged, item.items...)
		case seen[item.Key]:
			return item.Errorf("the key appears twice")
		default:
			seen[item.Key], n.items = true, append(n.items, item)
		}
	}
	for _, item := range merged {
		if !seen[item.Key] {
			seen[item.Key], n.items = true, append(n.items, item)
		}
	}
	return b.charge(y.Line, len(merged), 0)
}

// printable keeps a key out of messages if it is really a misplaced value,
// which may hold a password.
func printable(key string) string {
	if len(key) > 80 || strings.ContainsAny(key, "@:=\n") {
		return "(not shown)"
	}
	return key
}

const nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

// expand replaces the variables in n's text, in one pass.
func (b *builder) expand(n *Node) error {
	var out strings.Builder
	rest := n.text
	for {
		before, after, found := strings.Cut(rest, "${")
		if !found {
			break
		}
		tail := strings.TrimLeft(after, nameCharacters)
		name := after[:len(after)-len(tail)]
		if name == "" || !strings.HasPrefix(tail, "}") && !strings.HasPrefix(tail, ":-") {
			out.WriteString(rest[:len(rest)-len(after)])
			rest = after
			continue
		}
		fallback, tail, closed := strings.Cut(tail, "}")
		if !closed {
			break
		}
		value := cmp.Or(b.getenv(name), strings.TrimPrefix(fallback, ":-"))
		if strings.HasSuffix(before, "$") {
			value = "{" + name + fallback + "}"
		} else if value == "" && fallback == "" {
			return n.Errorf("the environment variable %s is not set: set it, or write ${%[1]s:-default}", name)
		}
		if err := b.charge(n.line, 0, len(value)); err != nil {
			return err
		}
		out.WriteString(before)
		out.WriteString(value)
		rest = tail
	}
	n.text = out.String() + rest
	return nil
}

func (b *builder) buildScalar(n *Node, y *yaml.Node) error {
	if err := checkPlain(y); err != nil {
		return err
	}
	n.text = y.Value
	tag := y.ShortTag()
	if b.getenv != nil && strings.Contains(n.text, "${") {
		if err := b.expand(n); err != nil {
			return err
		}
		if resolved := (&yaml.Node{Kind: yaml.ScalarNode, Value: n.text}).ShortTag(); y.Style == 0 && resolved != "!!null" {
			tag = resolved
		}
	}
	switch tag {
	case "!!null":
		n.kind = null
	case "!!int", "!!float":
		n.kind = number
	case "!!bool":
		n.kind = boolean
	default:
		n.kind = text
	}
	return nil
}
