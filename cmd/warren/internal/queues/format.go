package queues

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/codec/protobuf"
	"github.com/warren/warren/internal/config"
	"github.com/warren/warren/internal/inflate"
	"github.com/warren/warren/queue"
)

// formatKeys say what a queue's bodies hold.
type formatKeys struct {
	Format          string       `json:"format" enum:"json,string,bytes,protobuf"`
	Schema          *config.Node `json:"schema"`
	ProtobufSchema  string       `json:"protobuf_schema"`
	ProtobufMessage string       `json:"protobuf_message_name"`
}

// A bodyFormat converts between bodies and lines of text.
type bodyFormat struct {
	name  string                 // empty if none was asked for
	rows  codec.Codec[codec.Row] // nil without a schema
	table string                 // as a wrapped schema names it
}

func (k formatKeys) compile() (bodyFormat, error) {
	literal, literalErr := k.compileWith(k.Schema)
	var wrapper struct {
		Fields  *config.Node `json:"fields"`
		Table   string       `json:"table"`
		Comment string       `json:"comment"`
	}
	if k.Schema == nil || k.Schema.Member("fields") == nil {
		return literal, literalErr
	}
	if _, nested := k.Schema.Member("fields").Members(); !nested {
		return literal, literalErr
	}
	if err := k.Schema.Decode(&wrapper); err != nil {
		if literalErr != nil {
			literalErr = fmt.Errorf("%w; if fields wraps the schema, only table and comment may be beside it", literalErr)
		}
		return literal, literalErr
	}
	wrapped, err := k.compileWith(wrapper.Fields)
	if literalErr != nil || err != nil {
		wrapped.table = wrapper.Table
		return wrapped, err
	}
	literal.rows = eitherRows{literal.rows, wrapped.rows, k.Schema.Member("fields").Key}
	return literal, nil
}

// eitherRows serves a schema such as {fields: {id: bigint}}, which may describe
// bodies that have a row named fields, or wrap the schema as SeaTunnel's do.
// Each body shows which.
type eitherRows struct {
	codec.Codec[codec.Row]
	wrapped codec.Codec[codec.Row]
	name    string // "fields", as the schema spells it
}

func (e eitherRows) Decode(body []byte) (codec.Row, error) {
	literal, err := e.Codec.Decode(body)
	if err == nil && literal[e.name] != nil {
		return literal, nil
	}
	row, wrappedErr := e.wrapped.Decode(body)
	for _, v := range row {
		if v != nil {
			return row, nil
		}
	}
	return literal, cmp.Or(err, wrappedErr)
}

func (e eitherRows) Append(dst []byte, row codec.Row) ([]byte, error) {
	for name := range row {
		if strings.EqualFold(name, e.name) {
			return e.Codec.Append(dst, row)
		}
	}
	return e.wrapped.Append(dst, row)
}

func (k formatKeys) compileWith(fields *config.Node) (f bodyFormat, err error) {
	var schema *codec.Schema
	f.name = k.Format
	if fields != nil {
		if schema, err = parseSchema(fields); err != nil {
			return f, err
		}
	}
	switch isProtobuf := k.Format == "protobuf"; {
	case isProtobuf && (k.ProtobufSchema == "" || k.ProtobufMessage == ""):
		err = errors.New("the format protobuf needs protobuf_schema and protobuf_message_name")
	case isProtobuf:
		f.rows, err = protobuf.Rows(protobuf.Config{Source: k.ProtobufSchema, Message: k.ProtobufMessage, Schema: schema})
	case k.ProtobufSchema != "" || k.ProtobufMessage != "":
		err = errors.New("protobuf_schema and protobuf_message_name need the format protobuf")
	case schema != nil && cmp.Or(k.Format, "json") != "json":
		err = fmt.Errorf("a schema cannot be combined with the format %s", k.Format)
	case schema != nil:
		f = bodyFormat{name: "json", rows: codec.JSONRows(schema)}
	}
	return f, err
}

// parseSchema reads a mapping of names to types, in which a mapping is a nested
// row, or else one text of the form "id bigint, name string".
func parseSchema(n *config.Node) (*codec.Schema, error) {
	members, isMapping := n.Members()
	if !isMapping {
		return parseText(n, codec.ParseSchema)
	}
	fields := make([]codec.Field, len(members))
	for i, m := range members {
		var err error
		fields[i].Name = m.Key
		if _, nested := m.Members(); !nested {
			fields[i].Type, err = parseText(m, codec.ParseType)
		} else if row, failure := parseSchema(m); failure == nil {
			fields[i].Type = row.Type()
		} else {
			err = failure
		}
		if err != nil {
			return nil, err
		}
	}
	schema, err := codec.NewSchema(fields...)
	if err != nil {
		return nil, n.Errorf("%w", err)
	}
	return schema, nil
}

func parseText[T any](n *config.Node, parse func(string) (T, error)) (v T, err error) {
	var text string
	if err := n.Decode(&text); err != nil {
		return v, err
	}
	if v, err = parse(text); err != nil {
		return v, n.Errorf("%w", err)
	}
	return v, nil
}

var errNotUTF8 = errors.New("the text is not UTF-8")

// content is a message's body, inflated unless the format is bytes.
func (f bodyFormat) content(d *queue.Delivery) ([]byte, error) {
	if f.name == "bytes" {
		return d.Body, nil
	}
	body, err := inflate.Body(d.Body, d.ContentEncoding)
	return body, queue.BadMessage(err)
}

// row returns a body as one line of JSON.
func (f bodyFormat) row(body []byte) ([]byte, error) {
	switch {
	case f.rows != nil:
		row, err := f.rows.Decode(body)
		if err != nil {
			return nil, err
		}
		return row.MarshalJSON()
	case f.name == "bytes":
		return codec.Row{"value": body}.MarshalJSON()
	case !utf8.Valid(body):
		return nil, errNotUTF8
	case f.name == "string":
		return codec.Row{"value": string(body)}.MarshalJSON()
	}
	var line bytes.Buffer
	if err := json.Compact(&line, bytes.TrimPrefix(body, []byte("\uFEFF"))); err != nil {
		return nil, fmt.Errorf("not valid JSON: %w", err)
	}
	return line.Bytes(), nil
}

// body returns the body for a line of input, and its content type. Only protobuf
// changes the line.
func (f bodyFormat) body(line []byte) (body []byte, contentType string, err error) {
	switch text := utf8.Valid(line); {
	case f.name == "bytes", f.name == "" && !text:
		return line, codec.Bytes().ContentType(), nil
	case !text:
		return nil, "", errNotUTF8
	case f.name == "string", f.name == "" && !json.Valid(line):
		return line, codec.String().ContentType(), nil
	case f.name == "protobuf":
		row, err := looseRow(line)
		if err == nil {
			body, err = f.rows.Append(nil, row)
		}
		return body, f.rows.ContentType(), err
	case f.name == "json":
		_, err = f.row(line)
	}
	return line, "application/json", err
}

// looseRow reads a JSON object, keeping every digit of its numbers.
func looseRow(line []byte) (row codec.Row, err error) {
	dec := json.NewDecoder(bytes.NewReader(line))
	dec.UseNumber()
	if !json.Valid(line) || dec.Decode(&row) != nil || row == nil {
		return nil, errors.New("not a JSON object")
	}
	return row, nil
}
