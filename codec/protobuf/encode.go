package protobuf

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/warren/warren/codec"
)

var (
	timestampType = mustType("timestamp")
	unsignedType  = mustType("decimal(20,0)")
	scalarTypes   = map[protoreflect.Kind]codec.Type{
		protoreflect.BoolKind:   mustType("boolean"),
		protoreflect.StringKind: mustType("string"), protoreflect.BytesKind: mustType("bytes"),
		protoreflect.FloatKind: mustType("float"), protoreflect.DoubleKind: mustType("double"),
		protoreflect.Int32Kind: mustType("int"), protoreflect.Int64Kind: mustType("bigint"),
		protoreflect.Sint32Kind: mustType("int"), protoreflect.Sint64Kind: mustType("bigint"),
		protoreflect.Sfixed32Kind: mustType("int"), protoreflect.Sfixed64Kind: mustType("bigint"),
	}
	errNull = errors.New("protobuf has no null inside a list or a map")
)

func mustType(text string) codec.Type {
	t, err := codec.ParseType(text)
	if err != nil {
		panic(err)
	}
	return t
}

func (c rows) fromRow(m protoreflect.Message, r codec.Row, depth int) error {
	if depth > codec.MaxDepth {
		return fmt.Errorf("nested more than %d levels deep", codec.MaxDepth)
	}
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		f := fields.Get(i)
		if v := lookup(r, f); v != nil {
			if err := c.setField(m, f, v, depth); err != nil {
				return within(string(f.Name()), err)
			}
		}
	}
	return nil
}

func lookup(r codec.Row, f protoreflect.FieldDescriptor) any {
	if v, ok := r[string(f.Name())]; ok {
		return v
	}
	for name, v := range r {
		taken := f.ContainingMessage().Fields().ByName(protoreflect.Name(name)) != nil
		if !taken && (name == f.JSONName() || strings.EqualFold(name, string(f.Name()))) {
			return v
		}
	}
	return nil
}

func (c rows) setField(m protoreflect.Message, f protoreflect.FieldDescriptor, v any, depth int) error {
	switch given := reflect.ValueOf(v); {
	case f.IsMap() && given.Kind() == reflect.Map:
		return c.fillMap(m.Mutable(f).Map(), f, given, depth)
	case f.IsList() && given.Kind() == reflect.Slice:
		list := m.Mutable(f).List()
		for i := range given.Len() {
			elem, err := c.fromValue(f, list.NewElement(), given.Index(i).Interface(), depth)
			if err != nil {
				return within(fmt.Sprintf("[%d]", i), err)
			}
			list.Append(elem)
		}
		return nil
	case f.IsMap(), f.IsList():
		return fmt.Errorf("a Go %T does not fit a repeated field or a map", v)
	}
	if oneof := f.ContainingOneof(); oneof != nil && m.WhichOneof(oneof) != nil {
		return fmt.Errorf("%s is also set, and the oneof %s holds one field", m.WhichOneof(oneof).Name(), oneof.Name())
	}
	value, err := c.fromValue(f, m.NewField(f), v, depth)
	if err == nil {
		m.Set(f, value)
	}
	return err
}

func (c rows) fillMap(m protoreflect.Map, f protoreflect.FieldDescriptor, given reflect.Value, depth int) error {
	for k, v := range given.Seq2() {
		var value protoreflect.Value
		key, err := c.fromValue(f.MapKey(), protoreflect.Value{}, k.Interface(), depth)
		if err == nil {
			value, err = c.fromValue(f.MapValue(), m.NewValue(), v.Interface(), depth)
		}
		if err != nil {
			return within(fmt.Sprintf("[%v]", k), err)
		}
		m.Set(key.MapKey(), value)
	}
	return nil
}

// fromValue converts one value. For a message, it fills and returns blank.
func (c rows) fromValue(f protoreflect.FieldDescriptor, blank protoreflect.Value, v any, depth int) (protoreflect.Value, error) {
	switch f.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return blank, c.fillMessage(blank.Message(), v, depth)
	case protoreflect.EnumKind:
		return fromEnum(f.Enum(), v)
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		n, err := fromUnsigned(v, 32)
		return protoreflect.ValueOfUint32(uint32(n)), err //nolint:gosec // fromUnsigned checked the range.
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		n, err := fromUnsigned(v, 64)
		return protoreflect.ValueOfUint64(n), err
	default:
		v, err := convert[any](scalarTypes[f.Kind()], v)
		return protoreflect.ValueOf(v), err
	}
}

func convert[T any](t codec.Type, v any) (T, error) {
	v, err := t.Convert(v)
	out, ok := v.(T)
	if err == nil && !ok {
		err = errNull
	}
	return out, err
}

func fromUnsigned(v any, bits int) (uint64, error) {
	d, err := convert[codec.Decimal](unsignedType, v)
	if err != nil {
		return 0, err
	}
	n, err := strconv.ParseUint(string(d), 10, bits)
	if err != nil {
		return 0, fmt.Errorf("%s does not fit uint%d", d, bits)
	}
	return n, nil
}

func fromEnum(enum protoreflect.EnumDescriptor, v any) (protoreflect.Value, error) {
	if name, ok := v.(string); ok {
		if known := enum.Values().ByName(protoreflect.Name(name)); known != nil {
			return protoreflect.ValueOfEnum(known.Number()), nil
		}
	}
	n, err := convert[int32](scalarTypes[protoreflect.Int32Kind], v)
	if err != nil {
		return protoreflect.Value{}, fmt.Errorf("%#v is not a value of the enum %s", v, enum.FullName())
	}
	return protoreflect.ValueOfEnum(protoreflect.EnumNumber(n)), nil
}

func (c rows) fillMessage(m protoreflect.Message, v any, depth int) error {
	switch d := m.Descriptor(); {
	case isMapped(d, v):
		return c.fromMapped(m, v)
	case v == nil:
		return errNull
	case isWrapper(d):
		return c.setField(m, d.Fields().Get(0), v, depth)
	case isTimestamp(d):
		t, err := convert[time.Time](timestampType, v)
		if err != nil {
			return err
		}
		return c.fromRow(m, codec.Row{"seconds": t.Unix(), "nanos": t.Nanosecond()}, depth+1)
	}
	switch r := v.(type) {
	case codec.Row:
		return c.fromRow(m, r, depth+1)
	case map[string]any:
		return c.fromRow(m, r, depth+1)
	}
	return fmt.Errorf("a Go %T does not fit the message %s", v, m.Descriptor().FullName())
}
