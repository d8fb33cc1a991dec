package config

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Seconds is a duration that may also be written as a bare number of seconds.
type Seconds time.Duration

// Decode fills the value that out points to.
//
// A struct field's key is in its json tag, and embedded structs are inlined. An
// alias tag gives a second key, and an enum tag lists the allowed values,
// separated by commas, among which NUMBER is any whole number. A list of strings may be written as one string. A *Node
// field takes the value undecoded. Errors never quote a value, which might be a
// secret in the wrong place, unless it is a short word.
func (n *Node) Decode(out any) error { return n.decode(reflect.ValueOf(out).Elem()) }

func (n *Node) decode(v reflect.Value) error {
	if n.kind == null {
		return nil
	}
	switch out := v.Addr().Interface().(type) {
	case **Node:
		*out = n
		return nil
	case *any:
		var err error
		*out, err = n.dynamic()
		return err
	case *time.Duration:
		return n.duration(v, "")
	case *Seconds:
		return n.duration(v, "s")
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return n.decode(v.Elem())
	case reflect.Struct:
		return n.decodeStruct(v)
	case reflect.Map:
		return n.decodeMap(v)
	case reflect.Slice:
		items := n.items
		if n.kind != list {
			items = []*Node{n}
		}
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			if err := item.decode(v.Index(i)); err != nil {
				return err
			}
		}
		return nil
	default:
		return n.decodeScalar(v)
	}
}

func (n *Node) decodeScalar(v reflect.Value) error {
	if n.kind >= list {
		return n.Errorf("it must be a single value")
	}
	word := strings.ToLower(strings.TrimSpace(n.text))
	f, err := strconv.ParseFloat(word, 64)
	isNumber := err == nil && math.Abs(f) <= 1<<53
	switch {
	case v.Kind() == reflect.String:
		v.SetString(n.text)
	case v.Kind() == reflect.Bool:
		yes := slices.Contains([]string{"true", "yes", "on"}, word)
		if !yes && !slices.Contains([]string{"false", "no", "off"}, word) {
			return n.Errorf("it must be true or false")
		}
		v.SetBool(yes)
	case v.CanFloat() && isNumber:
		v.SetFloat(f)
	case v.CanFloat():
		return n.Errorf("it must be a number")
	case !isNumber || f != math.Trunc(f):
		return n.Errorf("it must be a whole number")
	case v.CanInt() && !v.OverflowInt(int64(f)):
		v.SetInt(int64(f))
	case v.CanUint() && f >= 0 && !v.OverflowUint(uint64(f)):
		v.SetUint(uint64(f))
	default:
		return n.Errorf("%s is out of range", word)
	}
	return nil
}

func (n *Node) duration(v reflect.Value, bareUnit string) error {
	word := strings.ToLower(strings.ReplaceAll(n.text, " ", ""))
	d, err := time.ParseDuration(word)
	if err != nil && bareUnit != "" && strings.Trim(word, "0123456789.") == "" {
		d, err = time.ParseDuration(word + bareUnit)
	}
	if err != nil {
		return n.Errorf("it must be a duration with its unit, such as 500ms, 30s or 24h")
	}
	v.SetInt(int64(d))
	return nil
}

func (n *Node) dynamic() (any, error) {
	switch n.kind {
	case boolean:
		return strings.EqualFold(n.text, "true"), nil
	case number:
		if i, err := strconv.ParseInt(n.text, 10, 64); err == nil {
			return i, nil
		}
		f, err := strconv.ParseFloat(n.text, 64)
		if err != nil || !strings.ContainsAny(n.text, ".eE") {
			return nil, n.Errorf("write a decimal number that fits 64 bits, or put it in quotes")
		}
		return f, nil
	case list:
		var out []any
		err := n.Decode(&out)
		return out, err
	case mapping:
		var out map[string]any
		err := n.Decode(&out)
		return out, err
	default:
		return n.text, nil
	}
}

func (n *Node) decodeMap(v reflect.Value) error {
	if n.kind != mapping && (n.kind != list || len(n.items) > 0) { // The broker writes an empty map as [].
		return n.Errorf("it must be a set of keys and values")
	}
	v.Set(reflect.MakeMap(v.Type()))
	for _, item := range n.items {
		value := reflect.New(v.Type().Elem()).Elem()
		if err := item.decode(value); err != nil {
			return err
		}
		v.SetMapIndex(reflect.ValueOf(item.Key), value)
	}
	return nil
}

// structKeys are the keys of a struct type.
type structKeys struct {
	names  []string
	fields map[string]reflect.StructField // by folded name and alias
}

var keysByType sync.Map

func keysOf(t reflect.Type) *structKeys {
	cached, _ := keysByType.Load(t)
	if keys, ok := cached.(*structKeys); ok {
		return keys
	}
	keys := &structKeys{fields: map[string]reflect.StructField{}}
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			keys.names, keys.fields[fold(name)] = append(keys.names, name), f
		}
		if alias := f.Tag.Get("alias"); alias != "" {
			keys.fields[fold(alias)] = f
		}
	}
	keysByType.Store(t, keys)
	return keys
}

func (n *Node) decodeStruct(v reflect.Value) error {
	if n.kind != mapping {
		return n.Errorf("it must be a set of keys and values")
	}
	keys := keysOf(v.Type())
	setBy := map[string]string{}
	for _, item := range n.items {
		f, ok := keys.fields[fold(item.name())]
		if !ok {
			return item.Errorf("unknown or unsupported key; %s", suggest(item.Key, keys.names))
		}
		if first, twice := setBy[f.Name]; twice {
			return item.Errorf("%s sets the same thing: keep one of them", first)
		}
		setBy[f.Name] = item.Key
		field := v.FieldByIndex(f.Index)
		if err := item.decode(field); err != nil {
			return err
		}
		if enum := f.Tag.Get("enum"); enum != "" && field.String() != "" {
			allowed := strings.Split(strings.Replace(enum, anyNumber, "a whole number", 1), ",")
			if strings.Contains(enum, anyNumber) && strings.Trim(field.String(), "0123456789") == "" {
				continue
			}
			i := slices.IndexFunc(allowed, func(a string) bool { return fold(a) == fold(field.String()) })
			if i < 0 {
				return item.Errorf("%q is not supported: use one of %s", printable(field.String()), strings.Join(allowed, ", "))
			}
			field.SetString(allowed[i])
		}
	}
	return nil
}

const anyNumber = "NUMBER"

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

func fold(key string) string { return separators.Replace(strings.ToLower(key)) }

// suggest names the known key that was likely meant, or else all of them.
func suggest(key string, known []string) string {
	key = fold(printable(key))
	nearest := slices.MinFunc(known, func(a, b string) int { return distance(key, fold(a)) - distance(key, fold(b)) })
	if distance(key, fold(nearest)) <= len(key)/2 {
		return fmt.Sprintf("the nearest known one is %q", nearest)
	}
	return "the known ones here are " + strings.Join(known, ", ")
}

// distance is the number of bytes to insert, delete or replace.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
