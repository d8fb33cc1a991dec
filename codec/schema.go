package codec

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Limits on a schema.
const (
	// MaxDepth is how deeply arrays, maps and rows may nest.
	MaxDepth = 64
	// MaxPrecision is the most digits that a decimal may have.
	MaxPrecision = 76
)

type kind uint8

// Kinds before kindArray are scalars. Their order is that of kindNames.
const (
	kindInvalid kind = iota
	kindBoolean
	kindTinyint
	kindSmallint
	kindInt
	kindBigint
	kindFloat
	kindDouble
	kindDecimal
	kindString
	kindBytes
	kindDate
	kindTime
	kindTimestamp
	kindArray
	kindMap
	kindRow
)

var kindNames = []string{
	"invalid", "boolean", "tinyint", "smallint", "int", "bigint", "float", "double", "decimal",
	"string", "bytes", "date", "time", "timestamp", "array", "map", "row",
}

// A Type is the type of a field. Get one from [ParseType] or [Schema.Type].
type Type struct {
	kind             kind
	precision, scale int   // of a decimal
	key, elem        *Type // of a map; an array has only elem
	row              *Schema
	depth            int
}

// String returns the type in the form that [ParseType] reads.
func (t Type) String() string {
	switch t.kind {
	case kindDecimal:
		return fmt.Sprintf("decimal(%d,%d)", t.precision, t.scale)
	case kindArray:
		return fmt.Sprintf("array<%s>", t.elem)
	case kindMap:
		return fmt.Sprintf("map<%s,%s>", t.key, t.elem)
	case kindRow:
		return fmt.Sprintf("row<%s>", t.row)
	default:
		return kindNames[t.kind]
	}
}

// A Field is a named part of a row. Every field may be null.
type Field struct {
	Name string
	Type Type
}

// A Schema lists the fields of a [Row]. It is immutable.
type Schema struct {
	fields []Field
	index  map[string]int
	folded map[string]int // by lower-case name
	depth  int
}

var errTooDeep = fmt.Errorf("nested more than %d levels deep", MaxDepth)

// NewSchema returns a schema with the given fields, whose names must differ.
func NewSchema(fields ...Field) (*Schema, error) {
	if len(fields) == 0 {
		return nil, errors.New("a schema needs at least one field")
	}
	s := &Schema{fields: slices.Clone(fields), index: map[string]int{}, folded: map[string]int{}}
	for i, f := range fields {
		switch _, taken := s.index[f.Name]; {
		case f.Name == "":
			return nil, fmt.Errorf("field %d has no name", i+1)
		case taken:
			return nil, fmt.Errorf("field %q appears twice", f.Name)
		case f.Type.kind == kindInvalid:
			return nil, fmt.Errorf("field %q has no type: get one from ParseType", f.Name)
		case f.Type.depth >= MaxDepth:
			return nil, fmt.Errorf("field %q is %w", f.Name, errTooDeep)
		}
		s.index[f.Name], s.folded[strings.ToLower(f.Name)] = i, i
		s.depth = max(s.depth, f.Type.depth+1)
	}
	return s, nil
}

// Fields returns the schema's fields in order.
func (s *Schema) Fields() []Field { return slices.Clone(s.fields) }

// Type returns the type of a nested row that has this schema.
func (s *Schema) Type() Type { return Type{kind: kindRow, row: s, depth: s.depth} }

// String returns the schema in the form that [ParseSchema] reads.
func (s *Schema) String() string {
	parts := make([]string, len(s.fields))
	for i, f := range s.fields {
		name := f.Name
		if strings.ContainsFunc(name, endsWord) {
			name = "`" + strings.ReplaceAll(name, "`", "``") + "`"
		}
		parts[i] = name + " " + f.Type.String()
	}
	return strings.Join(parts, ", ")
}
