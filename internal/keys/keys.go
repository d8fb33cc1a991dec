// Package keys finds the key of a stream's message that another client has sent. Such a
// client routes by a key, and stores it wherever its application chooses.
package keys

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren/internal/inflate"
	"github.com/warren/warren/internal/jsonpath"
	"github.com/warren/warren/superstream"
)

// A Finder gives a message's key, or says why it has none. It is safe for concurrent use.
type Finder func(*superstream.Delivery) (string, error)

type getter func(*superstream.Properties) any

// The broker keeps in annotations what AMQP 0-9-1 has and AMQP 1.0 lacks.
var properties = map[string]getter{
	"message-id":     func(p *superstream.Properties) any { return p.MessageID },
	"correlation-id": func(p *superstream.Properties) any { return p.CorrelationID },
	"subject":        func(p *superstream.Properties) any { return ifSet(p.Subject) },
	"group-id":       func(p *superstream.Properties) any { return ifSet(p.GroupID) },
	"to":             func(p *superstream.Properties) any { return ifSet(p.To) },
	"reply-to":       func(p *superstream.Properties) any { return ifSet(p.ReplyTo) },
	"user-id":        func(p *superstream.Properties) any { return ifSet(string(p.UserID)) },
	"content-type":   func(p *superstream.Properties) any { return ifSet(p.ContentType) },
	"type":           func(p *superstream.Properties) any { return p.Annotations["x-basic-type"] },
	"app-id":         func(p *superstream.Properties) any { return p.Annotations["x-basic-app-id"] },
}

func ifSet(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// Split cuts a place, such as header:NAME, in two. Case and underscores do not matter in the
// kind, nor in the name of a property.
func Split(place string) (kind, name string) {
	normal := func(text string) string { return strings.ReplaceAll(strings.ToLower(text), "_", "-") }
	kind, name, _ = strings.Cut(place, ":")
	kind, name = normal(strings.TrimSpace(kind)), strings.TrimSpace(name)
	if kind == "property" {
		name = normal(name)
	}
	return kind, name
}

// ErrPlace is a place of no known kind.
var ErrPlace = errors.New("write routing-key, header:NAME, property:NAME or field:PATH")

// Parse reads where a key is, as consumer.Config.KeyFrom has it.
func Parse(place string) (Finder, error) {
	switch kind, name := Split(place); {
	case kind == "routing-key" && name == "":
		return inProperties("the routing key", func(p *superstream.Properties) any { return p.Annotations["x-routing-key"] }), nil
	case kind == "header" && name != "":
		return inProperties(fmt.Sprintf("the header %q", name), func(p *superstream.Properties) any {
			if value, ok := p.Headers[name]; ok {
				return value
			}
			return p.Annotations[name] // An AMQP 0-9-1 header that starts with "x-" is there.
		}), nil
	case kind == "property":
		if properties[name] == nil {
			return nil, fmt.Errorf("the property %q cannot be a key: use one of %s", name, strings.Join(slices.Sorted(maps.Keys(properties)), ", "))
		}
		return inProperties(fmt.Sprintf("the property %q", name), properties[name]), nil
	case kind == "field":
		return inBody(name)
	}
	return nil, ErrPlace
}

func inProperties(what string, get getter) Finder {
	return func(d *superstream.Delivery) (string, error) {
		p, err := d.Properties()
		if err != nil {
			return "", err
		}
		return Text(what, get(p))
	}
}

func inBody(field string) (Finder, error) {
	path, err := jsonpath.Parse(field)
	if err != nil {
		return nil, err
	}
	return func(d *superstream.Delivery) (string, error) {
		body, err := inflate.Delivery(d)
		if err != nil {
			return "", err
		}
		return path.Lookup(body)
	}, nil
}

// Text makes a key of a header's or a property's value. An error calls that what.
func Text(what string, value any) (string, error) {
	switch v := value.(type) {
	case nil:
		return "", fmt.Errorf("%s is missing", what)
	case string:
		return v, nil
	case []byte:
		return string(v), nil
	case superstream.Symbol:
		return string(v), nil
	case superstream.UUID:
		return fmt.Sprintf("%x-%x-%x-%x-%x", v[:4], v[4:6], v[6:8], v[8:10], v[10:]), nil
	case bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64:
		return fmt.Sprint(v), nil
	}
	return "", fmt.Errorf("%s is not text, a number or a boolean", what)
}
