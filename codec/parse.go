package codec

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// ParseType reads a type, in any letter case and spacing: boolean, tinyint,
// smallint, int, bigint, float, double, decimal(p,s), string, bytes, date,
// time, timestamp, array<T>, map<K,V> or row<name T, ...>.
func ParseType(text string) (Type, error) {
	p := parser{rest: text}
	t := p.parseType(0)
	if err := p.finish(); err != nil {
		return Type{}, fmt.Errorf("type %s: %w", excerpt(text), err)
	}
	return t, nil
}

// ParseSchema reads fields separated by commas, such as
// "id bigint, tags array<string>, address row<city string>". Put a name that
// holds spaces or punctuation in backticks.
func ParseSchema(text string) (*Schema, error) {
	p := parser{rest: text}
	s := p.parseFields(0)
	if err := p.finish(); err != nil {
		return nil, fmt.Errorf("schema %s: %w", excerpt(text), err)
	}
	return s, nil
}

// parser keeps its first error and drops the rest of its input with it, so
// that every loop ends.
type parser struct {
	rest string
	err  error
}

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err, p.rest = err, ""
	}
}

func (p *parser) finish() error {
	if rest := strings.TrimSpace(p.rest); rest != "" {
		p.fail(fmt.Errorf("unexpected %s", excerpt(rest)))
	}
	return p.err
}

func (p *parser) accept(token string) (found bool) {
	p.rest, found = strings.CutPrefix(strings.TrimSpace(p.rest), token)
	return found
}

func (p *parser) expect(token string) {
	switch {
	case p.accept(token):
	case p.rest == "":
		p.fail(fmt.Errorf("%q is missing at the end", token))
	default:
		p.fail(fmt.Errorf("%q is missing before %s", token, excerpt(p.rest)))
	}
}

func endsWord(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("<>(),:`", r) }

func (p *parser) word() string {
	text := strings.TrimSpace(p.rest)
	end := strings.IndexFunc(text, endsWord)
	if end < 0 {
		end = len(text)
	}
	p.rest = text[end:]
	return text[:end]
}

func (p *parser) name() string {
	if !p.accept("`") {
		return p.word()
	}
	var name strings.Builder
	for {
		part, rest, closed := strings.Cut(p.rest, "`")
		if !closed {
			p.fail(fmt.Errorf("the name %s has no closing backtick", excerpt(part)))
		}
		name.WriteString(part)
		var doubled bool
		p.rest, doubled = strings.CutPrefix(rest, "`")
		if !doubled {
			return name.String()
		}
		name.WriteByte('`')
	}
}

func (p *parser) parseFields(depth int) *Schema {
	var fields []Field
	for more := true; more; more = p.accept(",") {
		name := p.name()
		p.accept(":")
		fields = append(fields, Field{Name: name, Type: p.parseType(depth + 1)})
	}
	s, err := NewSchema(fields...)
	if err != nil {
		p.fail(err)
		return &Schema{}
	}
	return s
}

func (p *parser) parseType(depth int) Type {
	if depth > MaxDepth {
		p.fail(errTooDeep)
	}
	word := p.word()
	index := slices.Index(kindNames, strings.ToLower(word))
	if index <= 0 {
		p.fail(fmt.Errorf("%s is not a type: use one of %s", excerpt(word), strings.Join(kindNames[1:], ", ")))
		return Type{}
	}
	t := Type{kind: kind(index)} // an index into kindNames
	switch t.kind {
	case kindDecimal:
		p.parseDecimal(&t)
	case kindArray, kindMap:
		p.expect("<")
		if t.kind == kindMap {
			t.key = new(p.parseType(depth + 1))
			if t.key.kind >= kindArray {
				p.fail(fmt.Errorf("a map's key cannot be %s: use a scalar type", t.key))
			}
			p.expect(",")
		}
		t.elem = new(p.parseType(depth + 1))
		t.depth = t.elem.depth + 1
		p.expect(">")
	case kindRow:
		p.expect("<")
		t = p.parseFields(depth).Type()
		p.expect(">")
	default:
	}
	return t
}

func (p *parser) parseDecimal(t *Type) {
	p.expect("(")
	precision, err := strconv.Atoi(p.word())
	if err == nil && p.accept(",") {
		t.scale, err = strconv.Atoi(p.word())
	}
	t.precision = precision
	if err != nil || precision < 1 || precision > MaxPrecision || t.scale < 0 || t.scale > precision {
		p.fail(fmt.Errorf("decimal(p,s) needs p from 1 to %d and s from 0 to p", MaxPrecision))
	}
	p.expect(")")
}

// excerpt quotes the start of text for an error message.
func excerpt(text string) string {
	const limit = 60
	if len(text) > limit {
		return strconv.Quote(strings.ToValidUTF8(text[:limit], "")) + "..."
	}
	return strconv.Quote(text)
}
