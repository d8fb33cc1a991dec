package superstream

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

const (
	scheme    = "rabbitmq-stream"
	schemeTLS = "rabbitmq-stream+tls"
)

// endpoint is a parsed URL. What it does not give is empty.
type endpoint struct {
	addr, user, password, vhost string
	tls                         bool
}

func parseURLs(urls []string) (first endpoint, seeds []string, err error) {
	if len(urls) == 0 {
		urls = []string{scheme + "://localhost"}
	}
	for i, text := range urls {
		e, err := parseURL(strings.TrimSpace(text))
		if i == 0 {
			first = e
		}
		switch {
		case err != nil:
			return first, nil, invalid("URLs[%d] %v", i, err)
		case e.tls != first.tls:
			return first, nil, invalid("URLs[%d] and URLs[0] differ in TLS: use one scheme for all", i)
		case e.user != "" && (e.user != first.user || e.password != first.password):
			return first, nil, invalid("URLs[%d] has another account than URLs[0]: use one for all", i)
		case e.vhost != "" && e.vhost != cmp.Or(first.vhost, "/"):
			return first, nil, invalid("URLs[%d] has another virtual host than URLs[0]: use one for all", i)
		}
		seeds = append(seeds, e.addr)
	}
	return first, seeds, nil
}

// parseURL's errors quote no part of text. A password with an unescaped
// character in it can end up in any part.
func parseURL(text string) (e endpoint, err error) {
	const form = scheme + "://user:password@host:port/vhost"
	errEscape := errors.New("is not of the form " + form + ": percent-encode any of : / ? # @ % and space in the user, password or virtual host")
	u, err := url.Parse(text)
	if err != nil {
		return e, errEscape
	}
	port := "5552"
	switch u.Scheme {
	case scheme:
	case schemeTLS:
		e.tls, port = true, "5551"
	case "amqp", "amqps":
		return e, fmt.Errorf("is an AMQP URL: streams have their own protocol and port, as in %s://host:5552", scheme)
	default:
		return e, fmt.Errorf("does not start with %s:// or %s://", scheme, schemeTLS)
	}
	if _, query, found := strings.Cut(text, "?"); found && !strings.Contains(query, "@") { // Else it is in the password.
		return e, errors.New("has a query, and a stream URL takes none: remove the ? and what follows, and give those settings by themselves")
	}
	if u.Hostname() == "" || strings.ContainsAny(text, "?#") || strings.Contains(u.EscapedPath(), "@") {
		return e, errEscape
	}
	port = cmp.Or(u.Port(), port)
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return e, errors.New("has a port outside 1 to 65535")
	}
	e.addr, e.vhost = net.JoinHostPort(u.Hostname(), port), strings.TrimPrefix(u.Path, "/")
	e.user = u.User.Username()
	e.password, _ = u.User.Password()
	return e, nil
}
