package protobuf

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/warren/warren/codec"
)

const timestampName = "google.protobuf.Timestamp"

func isWrapper(m protoreflect.MessageDescriptor) bool {
	return m.ParentFile().Path() == "google/protobuf/wrappers.proto"
}

func isTimestamp(m protoreflect.MessageDescriptor) bool {
	return m.FullName() == timestampName && m.ParentFile().Path() == "google/protobuf/timestamp.proto"
}

func (c rows) toRow(m protoreflect.Message) (_ codec.Row, err error) {
	fields := m.Descriptor().Fields()
	r := make(codec.Row, fields.Len())
	for i := range fields.Len() {
		f := fields.Get(i)
		name := string(f.Name())
		switch {
		case f.IsMap():
			r[name], err = c.toMap(f, m.Get(f).Map())
		case f.IsList():
			r[name], err = c.toList(f, m.Get(f).List())
		case f.HasPresence() && !m.Has(f) && !f.HasDefault():
			r[name] = nil
		default:
			r[name], err = c.toValue(f, m.Get(f))
		}
		if err != nil {
			return nil, within(name, err)
		}
	}
	return r, nil
}

func (c rows) toMap(f protoreflect.FieldDescriptor, m protoreflect.Map) (_ map[string]any, err error) {
	out := make(map[string]any, m.Len())
	for k, v := range m.Range {
		out[k.String()], err = c.toValue(f.MapValue(), v)
		if err != nil {
			return nil, within("["+k.String()+"]", err)
		}
	}
	return out, nil
}

func (c rows) toList(f protoreflect.FieldDescriptor, list protoreflect.List) (_ []any, err error) {
	out := make([]any, list.Len())
	for i := range out {
		out[i], err = c.toValue(f, list.Get(i))
		if err != nil {
			return nil, within(fmt.Sprintf("[%d]", i), err)
		}
	}
	return out, nil
}

func (c rows) toValue(f protoreflect.FieldDescriptor, value protoreflect.Value) (any, error) {
	switch v := value.Interface().(type) {
	case uint32:
		return int64(v), nil
	case uint64:
		return codec.Decimal(strconv.FormatUint(v, 10)), nil
	case protoreflect.EnumNumber:
		if known := f.Enum().Values().ByNumber(v); known != nil {
			return string(known.Name()), nil
		}
		return strconv.Itoa(int(v)), nil
	case protoreflect.Message:
		fields := v.Descriptor().Fields()
		switch {
		case isWrapper(v.Descriptor()):
			return c.toValue(fields.Get(0), v.Get(fields.Get(0)))
		case isTimestamp(v.Descriptor()):
			nanos, _ := v.Get(fields.Get(1)).Interface().(int32)
			return toTime(&timestamppb.Timestamp{Seconds: v.Get(fields.Get(0)).Int(), Nanos: nanos})
		}
		if mapped, ok := c.toMapped(v); ok {
			return mapped, nil
		}
		return c.toRow(v)
	default:
		return v, nil
	}
}

func toTime(t *timestamppb.Timestamp) (time.Time, error) { return t.AsTime(), t.CheckValid() }

// within puts a step in front of err's field path.
func within(step string, err error) error {
	if inner, ok := errors.AsType[*codec.FieldError](err); ok {
		if !strings.HasPrefix(inner.Path, "[") {
			step += "."
		}
		return &codec.FieldError{Path: step + inner.Path, Err: inner.Err}
	}
	return &codec.FieldError{Path: step, Err: err}
}
