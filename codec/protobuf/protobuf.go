// Package protobuf provides codecs for Protocol Buffers: [New] for generated
// types, and [Rows] for a message type whose .proto text is known only at run
// time.
//
// # Rows
//
// These are protobuf's types, and what they are in a row:
//
//   - uint32, uint64: bigint, decimal(20,0)
//   - an enum: its value's name
//   - google.protobuf.Timestamp: timestamp
//   - a wrapper type: its value
//   - Struct, ListValue, Value: the JSON that it holds
//   - Duration, FieldMask: a string such as "3.5s" or "a.b,c"; you may also write it as a row of its fields
//   - Any: its message's JSON with "@type", or type_url and value if the text does not define that type
//   - an unset field: null if the field tracks presence, and otherwise its default
package protobuf

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/linker"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/warren/warren/codec"
)

const contentType = "application/x-protobuf"

// MaxSourceSize is the most bytes of .proto text that [Rows] compiles.
const MaxSourceSize = 1 << 20

// New returns a codec for a generated message type, as in New[*pb.Person]().
func New[T proto.Message]() codec.Codec[T] { return generated[T]{} }

type generated[T proto.Message] struct{}

func (generated[T]) ContentType() string { return contentType }

func (generated[T]) Append(dst []byte, v T) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(dst, v)
}

func (generated[T]) Decode(data []byte) (T, error) {
	var zero T
	v, _ := zero.ProtoReflect().New().Interface().(T)
	if err := proto.Unmarshal(data, v); err != nil {
		return zero, err
	}
	return v, nil
}

// Config describes a message type that is compiled at run time.
type Config struct {
	// Source is the text of a .proto file. It may import only the well-known
	// types, such as google/protobuf/timestamp.proto.
	Source string
	// Message is the message type's full name, or its last part when that is
	// unambiguous.
	Message string
	// Schema, if set, selects fields and converts them to its types. Otherwise
	// a row has every field of the message.
	Schema *codec.Schema
}

// Rows compiles a message type and returns a codec for its rows.
//
// A uint32 is a bigint, a uint64 a decimal(20,0), an enum its value's name, a
// Timestamp a timestamp, and a wrapper type its value. The other well-known
// types have the form that protobuf's JSON mapping gives them. An unset field is null
// if it tracks presence, else its default. Messages may nest [codec.MaxDepth]
// levels deep.
func Rows(cfg Config) (codec.Codec[codec.Row], error) {
	switch {
	case strings.TrimSpace(cfg.Source) == "":
		return nil, errors.New("protobuf: Source is empty: give the text of a .proto file")
	case cfg.Message == "":
		return nil, errors.New("protobuf: Message is empty: name the message type")
	case len(cfg.Source) > MaxSourceSize:
		return nil, fmt.Errorf("protobuf: Source has %d bytes, over the limit of %d", len(cfg.Source), MaxSourceSize)
	}
	const file = "schema.proto"
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{
		Accessor: protocompile.SourceAccessorFromMap(map[string]string{file: cfg.Source}),
	})}
	files, err := compiler.Compile(context.Background(), file)
	if err != nil {
		return nil, fmt.Errorf("protobuf: %w", err)
	}
	message, err := findMessage(files[0], cfg.Message)
	if err != nil {
		return nil, err
	}
	return rows{message: message, schema: cfg.Schema, types: files.AsResolver()}, nil
}

func findMessage(file protoreflect.FileDescriptor, name string) (protoreflect.MessageDescriptor, error) {
	var names []string
	var matches []protoreflect.MessageDescriptor
	for _, m := range allMessages(file.Messages()) {
		full := string(m.FullName())
		if full == strings.TrimPrefix(name, ".") {
			return m, nil
		}
		names = append(names, full)
		if strings.HasSuffix(full, "."+name) {
			matches = append(matches, m)
		}
	}
	if len(matches) != 1 {
		return nil, fmt.Errorf("protobuf: %q names %d messages: the schema has [%s]", name, len(matches), strings.Join(names, ", "))
	}
	return matches[0], nil
}

func allMessages(list protoreflect.MessageDescriptors) (all []protoreflect.MessageDescriptor) {
	for i := range list.Len() {
		if m := list.Get(i); !m.IsMapEntry() {
			all = append(append(all, m), allMessages(m.Messages())...)
		}
	}
	return all
}

type rows struct {
	message protoreflect.MessageDescriptor
	schema  *codec.Schema
	types   linker.Resolver // for what an Any holds
	// unmapped reads the well-known types of mapped.go as other messages are read.
	unmapped bool
}

func (rows) ContentType() string { return contentType }

func (c rows) Decode(data []byte) (codec.Row, error) {
	m := dynamicpb.NewMessage(c.message)
	if err := (proto.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: codec.MaxDepth}).Unmarshal(data, m); err != nil {
		return nil, fmt.Errorf("not a valid %s: %w", c.message.FullName(), err)
	}
	r, err := c.toRow(m)
	if err != nil || c.schema == nil {
		return r, err
	}
	r, err = c.schema.Convert(r)
	if err != nil && !c.unmapped { // The schema may ask for a Duration's seconds and nanos.
		c.unmapped = true
		if r, err := c.Decode(data); err == nil {
			return r, nil
		}
	}
	return r, err
}

func (c rows) Append(dst []byte, r codec.Row) (_ []byte, err error) {
	if c.schema != nil {
		if r, err = c.schema.Convert(r); err != nil {
			return dst, err
		}
	}
	m := dynamicpb.NewMessage(c.message)
	if err := c.fromRow(m, r, 1); err != nil {
		return dst, err
	}
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend(dst, m)
}
