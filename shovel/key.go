package shovel

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren/internal/inflate"
	"github.com/warren/warren/internal/jsonpath"
	"github.com/warren/warren/queue"
)

// A KeyFunc returns the key that chooses a message's partition. An error makes
// the message a bad one.
type KeyFunc func(d *queue.Delivery) (string, error)

var keyProperties = map[string]func(*queue.Properties) string{
	"message-id":     func(p *queue.Properties) string { return p.MessageID },
	"correlation-id": func(p *queue.Properties) string { return p.CorrelationID },
	"reply-to":       func(p *queue.Properties) string { return p.ReplyTo },
	"type":           func(p *queue.Properties) string { return p.Type },
	"user-id":        func(p *queue.Properties) string { return p.UserID },
	"app-id":         func(p *queue.Properties) string { return p.AppID },
	"content-type":   func(p *queue.Properties) string { return p.ContentType },
}

// ParseKey reads where a message's key is:
//
//	routing-key     the routing key, which is also the default
//	header:NAME     a header that is text, a number or a boolean
//	property:NAME   message-id, correlation-id, reply-to, type, user-id, app-id or content-type
//	field:PATH      a field of a JSON body, such as customer.id; a number is its literal text
//
// A message that lacks its header, property or field is an error.
func ParseKey(text string) (KeyFunc, error) {
	normal := strings.NewReplacer("_", "-").Replace
	kind, name, _ := strings.Cut(text, ":")
	kind, name = normal(strings.ToLower(kind)), strings.TrimSpace(name)
	switch {
	case text == "" || kind == "routing-key" && name == "":
		return func(d *queue.Delivery) (string, error) { return d.RoutingKey, nil }, nil
	case kind == "header" && name != "":
		return func(d *queue.Delivery) (string, error) { return headerKey(name, d.Headers[name]) }, nil
	case kind == "property":
		get := keyProperties[normal(strings.ToLower(name))]
		if get == nil {
			return nil, fmt.Errorf("the property %q cannot be a key: use one of %s", name, strings.Join(slices.Sorted(maps.Keys(keyProperties)), ", "))
		}
		return func(d *queue.Delivery) (string, error) {
			if key := get(&d.Properties); key != "" {
				return key, nil
			}
			return "", fmt.Errorf("the property %q is missing", name)
		}, nil
	case kind == "field":
		path, err := jsonpath.Parse(name)
		if err != nil {
			return nil, err
		}
		return func(d *queue.Delivery) (string, error) {
			body, err := inflate.Body(d.Body, d.ContentEncoding)
			if err != nil {
				return "", err
			}
			return path.Lookup(body)
		}, nil
	}
	return nil, errors.New("write routing-key, header:NAME, property:NAME or field:PATH")
}

func headerKey(name string, value any) (string, error) {
	switch v := value.(type) {
	case nil:
		return "", fmt.Errorf("the header %q is missing", name)
	case string:
		return v, nil
	case []byte:
		return string(v), nil
	case bool, int8, int16, int32, int64, uint8, uint16, uint32, float32, float64:
		return fmt.Sprint(v), nil
	}
	return "", fmt.Errorf("the header %q is not text, a number or a boolean", name)
}
