// Package config reads YAML and JSON settings strictly: an unknown key is an
// error that suggests the nearest known one, and each error names its line.
// Keys and enumerated values match in any letter case, with - or _.
package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/warren/warren/internal/lines"
)

// Limits on a document.
const (
	MaxSize  = 4 << 20
	MaxDepth = 64
	// maxValues counts values after aliases are expanded.
	maxValues = 200_000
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
	Key   string
	line  int
	path  string
	kind  kind
	text  string
	items []*Node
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
	return &Error{n.line, n.path, fmt.Errorf(format, args...)}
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
	} else {
		root, err = parseYAML(data)
	}
	if err != nil {
		return nil, err
	}
	return (&builder{getenv: getenv}).build(root, "", 0)
}

func parseYAML(data []byte) (*yaml.Node, error) {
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
			return nil, fmt.Errorf("not valid YAML or JSON: %s%s", strings.TrimPrefix(err.Error(), "yaml: "), likelyCause(data))
		case doc.Content[0].Tag == "!!null":
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document starts here, and only one is read", doc.Line)
		default:
			root = doc.Content[0]
		}
	}
}

// slips are what editors and web pages put in a file, and the parser's own errors
// do not name.
var slips = []struct {
	pattern *regexp.Regexp
	remedy  string
}{
	{regexp.MustCompile("(?m)^```"), "is a Markdown fence: remove it"},
	{regexp.MustCompile(`[\x{a0}\x{202f}]`), "has a no-break space: use a plain one"},
	{regexp.MustCompile(`(?m)^ *\t+[^\s"{}\[\]]`), "is indented with a tab: use spaces"},
	{regexp.MustCompile(`(?m)^[ \t]*/[/*]`), "is a comment, which must start with #"},
	{regexp.MustCompile(`[“”]`), `has curly quotes: use "`},
}

func likelyCause(data []byte) string {
	for _, slip := range slips {
		if at := slip.pattern.FindIndex(data); at != nil {
			return fmt.Sprintf(" (line %d %s)", 1+bytes.Count(data[:at[0]], []byte("\n")), slip.remedy)
		}
	}
	return ""
}

var errTooDeep = fmt.Errorf("nested more than %d levels deep", MaxDepth)

// jsonReader turns valid JSON into YAML nodes.
type jsonReader struct {
	dec    *json.Decoder
	data   []byte
	offset int64
	line   int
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
		if n.Kind = yaml.SequenceNode; token == '{' {
			n.Kind = yaml.MappingNode
		}
		if depth > MaxDepth {
			return nil, fmt.Errorf("line %d: %w", r.line, errTooDeep)
		}
		for r.dec.More() {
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

type builder struct {
	getenv func(string) string
	values int
}

func (b *builder) build(y *yaml.Node, path string, depth int) (*Node, error) {
	n := &Node{line: y.Line, path: path}
	if b.values++; b.values > maxValues {
		return nil, fmt.Errorf("line %d: more than %d values", y.Line, maxValues)
	} else if depth > MaxDepth {
		return nil, fmt.Errorf("line %d: %w", y.Line, errTooDeep)
	}
	switch y.Kind {
	case yaml.AliasNode:
		return b.build(y.Alias, path, depth+1)
	case yaml.MappingNode:
		n.kind = mapping
		return n, b.buildMapping(n, y, depth)
	case yaml.SequenceNode:
		n.kind = list
		for i, child := range y.Content {
			item, err := b.build(child, fmt.Sprintf("%s[%d]", path, i), depth+1)
			if err != nil {
				return nil, err
			}
			n.items = append(n.items, item)
		}
		return n, nil
	default:
		return n, b.buildScalar(n, y)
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
		path := n.path
		if key.Tag != "!!merge" {
			path = strings.TrimPrefix(path+"."+printable(key.Value), ".")
		}
		item, err := b.build(y.Content[i+1], path, depth+1)
		if err != nil {
			return err
		}
		item.Key, item.line = key.Value, key.Line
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
	return nil
}

// printable keeps a key out of messages if it is really a misplaced value,
// which may hold a password.
func printable(key string) string {
	if len(key) > 80 || strings.ContainsAny(key, "@:=\n") {
		return "(not shown)"
	}
	return key
}

var variable = regexp.MustCompile(`\$?\$\{(\w+)(:-[^}]*)?\}`)

func (b *builder) buildScalar(n *Node, y *yaml.Node) (err error) {
	n.text = y.Value
	tag := y.ShortTag()
	if b.getenv != nil && strings.Contains(n.text, "${") {
		n.text = variable.ReplaceAllStringFunc(n.text, func(reference string) string {
			parts := variable.FindStringSubmatch(reference)
			switch value := b.getenv(parts[1]); {
			case strings.HasPrefix(reference, "$$"):
				return reference[1:]
			case value != "":
				return value
			case parts[2] == "":
				err = n.Errorf("the environment variable %s is not set: set it, or write ${%[1]s:-default}", parts[1])
			}
			return strings.TrimPrefix(parts[2], ":-")
		})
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
	return err
}
