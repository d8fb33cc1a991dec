package shovel

import (
	"cmp"
	"errors"
	"net/url"

	"github.com/warren/warren/internal/config"
)

// ParseExport reads and validates the shovels in the definitions that a broker exports,
// and ignores all else there. They are keyed by name, or by NAME@VHOST where virtual hosts
// share a name.
//
// A URI without a host, such as amqp:// or amqp:///orders, means the exporting broker
// itself. It gets the scheme, account and address of the AMQP URI local.
func ParseExport(data []byte, local string) (map[string]Definition, error) {
	definitions, err := parseExport(data, local)
	return definitions, invalid(err)
}

func parseExport(data []byte, local string) (map[string]Definition, error) {
	broker, err := url.Parse(local)
	if err != nil { // Its text would quote the password.
		return nil, errors.New("the URI of the local broker is not valid")
	}
	root, err := config.Parse(data, nil)
	if err != nil {
		return nil, err
	}
	var parameters []*config.Node
	if n := root.Member("parameters"); n != nil {
		if err := n.Decode(&parameters); err != nil {
			return nil, err
		}
	}
	var shovels []*config.Node
	uses := map[string]int{}
	for _, n := range parameters {
		if n == nil {
			continue
		}
		switch component, value := textOf(n, "component"), n.Member("value"); {
		case component == "shovel":
			shovels = append(shovels, n)
			uses[textOf(n, "name")]++
		case value != nil && value.Member("src-uri") != nil:
			return nil, n.Errorf(`this has a shovel's src-uri, but its component is %q: make that "shovel", or remove the entry`, component)
		}
	}
	if len(shovels) == 0 {
		return nil, errors.New("the definitions hold no shovel")
	}
	definitions := map[string]Definition{}
	for _, n := range shovels {
		name, value := textOf(n, "name"), n.Member("value")
		if name == "" || value == nil {
			return nil, n.Errorf("a shovel needs a name and a value")
		}
		if uses[name] > 1 {
			name += "@" + cmp.Or(textOf(n, "vhost"), "/")
		}
		if _, twice := definitions[name]; twice {
			return nil, n.Errorf("shovel %q is defined twice", name)
		}
		var d Definition
		if err := value.Decode(&d); err != nil {
			return nil, err
		}
		localize(d.SrcURI, *broker)
		localize(d.DestURI, *broker)
		if err := d.Validate(); err != nil {
			return nil, n.Errorf("shovel %q: %w", name, err)
		}
		definitions[name] = d
	}
	return definitions, nil
}

// textOf is a member's text, or "" if it has none.
func textOf(n *config.Node, key string) (text string) {
	if member := n.Member(key); member != nil {
		_ = member.Decode(&text) // Anything else is as good as missing.
	}
	return text
}

// localize points the URIs that have no host at a broker. They keep their virtual host.
func localize(uris []string, broker url.URL) {
	for i, uri := range uris {
		u, err := url.Parse(uri)
		if err == nil && u.Scheme == "amqp" && u.Host == "" && u.Opaque == "" {
			broker.Path, broker.RawPath = u.Path, u.RawPath
			uris[i] = broker.String()
		}
	}
}
