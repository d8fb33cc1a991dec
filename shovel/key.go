package shovel

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren/internal/inflate"
	"github.com/warren/warren/internal/jsonpath"
	"github.com/warren/warren/internal/keys"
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
	kind, name := keys.Split(text)
	switch {
	case text == "" || kind == "routing-key" && name == "":
		return func(d *queue.Delivery) (string, error) { return d.RoutingKey, nil }, nil
	case kind == "header" && name != "":
		what := fmt.Sprintf("the header %q", name)
		return func(d *queue.Delivery) (string, error) { return keys.Text(what, d.Headers[name]) }, nil
	case kind == "property":
		get := keyProperties[name]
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
	return nil, keys.ErrPlace
}
