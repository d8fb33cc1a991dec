package protobuf

import (
	"encoding/json"
	"errors"

	"github.com/bufbuild/protocompile/linker"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/warren/warren/codec"
)

// isMapped reports whether v stands for a message in protobuf's own JSON mapping.
// Where that is not ambiguous, a row of the message's fields is taken too.
func isMapped(d protoreflect.MessageDescriptor, v any) bool {
	fields, isRow := v.(map[string]any)
	if r, ok := v.(codec.Row); ok {
		fields, isRow = r, true
	}
	switch d.ParentFile().Path() {
	case "google/protobuf/struct.proto":
		return true
	case "google/protobuf/duration.proto", "google/protobuf/field_mask.proto":
		return !isRow
	case "google/protobuf/any.proto":
		return !isRow || fields["@type"] != nil
	}
	return false
}

func (c rows) fromMapped(m protoreflect.Message, v any) error {
	text, err := codec.JSON[any]().Append(nil, v)
	if err != nil {
		return err
	}
	return protojson.UnmarshalOptions{Resolver: c.types, RecursionLimit: codec.MaxDepth}.Unmarshal(text, m.Interface())
}

// toMapped reports false for a message that has no such form, as an Any of an
// unknown type has none.
func (c rows) toMapped(m protoreflect.Message) (v any, ok bool) {
	if c.unmapped || !isMapped(m.Descriptor(), nil) {
		return nil, false
	}
	text, err := protojson.MarshalOptions{Resolver: &sparingResolver{Resolver: c.types}, UseProtoNames: true}.Marshal(m.Interface())
	if err == nil {
		err = json.Unmarshal(text, &v)
	}
	return v, err == nil
}

// sparingResolver bounds the Anys within an Any. Each is decoded afresh, and so
// escapes the limit on nesting.
type sparingResolver struct {
	linker.Resolver
	found int
}

func (r *sparingResolver) FindMessageByURL(url string) (protoreflect.MessageType, error) {
	r.found++
	if r.found > codec.MaxDepth {
		return nil, errors.New("too many nested Any messages")
	}
	return r.Resolver.FindMessageByURL(url)
}
