package shovel

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/internal/keys"
	"github.com/warren/warren/queue"
)

// A place is where a URI leads, as far as its text tells.
type place struct {
	stream            bool
	host, port, vhost string
}

func isStreamURI(uri string) bool { return strings.HasPrefix(strings.ToLower(uri), "rabbitmq-stream") }

// locate never quotes the URI in an error.
func locate(uri string) (p place, err error) {
	u, err := url.Parse(uri)
	if err != nil || u.Fragment != "" || (u.User == nil && strings.Contains(uri, "@")) {
		return p, errors.New("not a valid URI: write scheme://user:password@host:port/vhost, and percent-encode any of @ : / ? # % in the parts")
	}
	switch u.Scheme {
	case "amqp", "amqps":
		e, err := amqpconn.ParseURL(uri)
		if err = cmp.Or(err, queue.Connection{URL: uri}.Validate()); err != nil {
			return p, err
		}
		e = e.WithDefaults()
		p = place{host: e.Host, port: strconv.Itoa(e.Port), vhost: e.VHost}
	case "rabbitmq-stream", "rabbitmq-stream+tls":
		if u.Hostname() == "" || u.RawQuery != "" || strings.Contains(u.Path, "@") {
			return p, errors.New("a stream URI needs a host, and takes no query")
		}
		port := map[string]string{"rabbitmq-stream": "5552", "rabbitmq-stream+tls": "5551"}[u.Scheme]
		p = place{true, u.Hostname(), cmp.Or(u.Port(), port), cmp.Or(strings.TrimPrefix(u.Path, "/"), "/")}
	default:
		return p, errors.New("a URI must start with amqp://, amqps://, rabbitmq-stream:// or rabbitmq-stream+tls://")
	}
	p.host = strings.ToLower(p.host)
	if p.host == "127.0.0.1" || p.host == net.IPv6loopback.String() {
		p.host = "localhost"
	}
	return p, nil
}

// locateEnd checks the URIs and the protocol of the end "src" or "dest".
func locateEnd(end string, uris []string, protocol string) (places []place, err error) {
	if len(uris) == 0 {
		return nil, fmt.Errorf("%s-uri is missing", end)
	}
	for _, uri := range uris {
		p, err := locate(uri)
		if err != nil {
			return nil, fmt.Errorf("%s-uri: %w", end, err)
		}
		places = append(places, p)
		if p.stream != places[0].stream {
			return nil, fmt.Errorf("%s-uri mixes AMQP and stream URIs", end)
		}
	}
	implied := "amqp091"
	if places[0].stream {
		implied = "stream"
	}
	if protocol != "" && protocol != implied {
		return nil, fmt.Errorf("%s-protocol %q is not supported with this %[1]s-uri, which implies %[3]q", end, protocol, implied)
	}
	return places, nil
}

// Validate checks the definition without connecting. Its errors match
// [ErrConfig], and name the keys at fault.
func (d Definition) Validate() error {
	src, srcErr := locateEnd("src", d.SrcURI, d.SrcProtocol)
	dest, destErr := locateEnd("dest", d.DestURI, d.DestProtocol)
	if err := cmp.Or(srcErr, destErr); err != nil {
		return invalid(err)
	}
	if err := cmp.Or(d.validateSource(), d.validateDestination(), d.validateRest()); err != nil {
		return invalid(err)
	}
	if slices.ContainsFunc(src, func(p place) bool { return slices.Contains(dest, p) }) && d.feedsItself(nil, nil) {
		return invalid(ErrLoop)
	}
	return nil
}

func (d Definition) fromStream() bool { return isStreamURI(d.SrcURI[0]) }
func (d Definition) toStream() bool   { return isStreamURI(d.DestURI[0]) }

// refuse returns an error for the first of the keys that is set.
func refuse(why string, set map[string]bool) error {
	for _, key := range slices.Sorted(maps.Keys(set)) {
		if set[key] {
			return fmt.Errorf("%s %s", key, why)
		}
	}
	return nil
}

func (d Definition) validateSource() error {
	switch {
	case d.fromStream() && d.SrcSuperStream == "":
		return errors.New("a stream src-uri needs src-super-stream")
	case d.fromStream():
		if _, err := keys.Parse(d.SrcKey); err != nil && d.SrcKey != "" {
			return fmt.Errorf("src-key: %w", err)
		}
		return refuse("needs an AMQP src-uri", map[string]bool{
			"src-queue": d.SrcQueue != "", "src-queue-args": len(d.SrcQueueArgs) > 0, "src-exchange": d.SrcExchange != "",
			"src-exchange-key": d.SrcExchangeKey != "", "src-consumer-args": len(d.SrcConsumerArgs) > 0,
		})
	case d.SrcSuperStream != "":
		return errors.New("src-super-stream needs a rabbitmq-stream:// src-uri")
	case d.SrcKey != "":
		return errors.New("src-key needs a rabbitmq-stream:// src-uri: use dest-key for a queue's messages")
	case (d.SrcQueue == "") == (d.SrcExchange == ""):
		return errors.New("give one of src-queue and src-exchange")
	}
	return nil
}

func (d Definition) validateDestination() error {
	switch {
	case d.toStream() && d.DestSuperStream == "":
		return errors.New("a stream dest-uri needs dest-super-stream")
	case d.toStream() && d.fromStream() && len(d.DestPublishProperties) > 0:
		return errors.New("dest-publish-properties needs AMQP at one end")
	case d.toStream():
		return refuse("needs an AMQP dest-uri", map[string]bool{
			"dest-queue": d.DestQueue != "", "dest-queue-args": len(d.DestQueueArgs) > 0,
			"dest-exchange": d.DestExchange != nil, "dest-exchange-key": d.DestExchangeKey != nil,
		})
	case d.DestQueue != "" && d.DestExchange != nil:
		return errors.New("dest-queue cannot be combined with dest-exchange")
	case d.fromStream() && d.DestQueue == "" && d.DestExchange == nil:
		return errors.New("a stream source needs dest-queue or dest-exchange")
	}
	return refuse("needs a rabbitmq-stream:// dest-uri", map[string]bool{
		"dest-super-stream": d.DestSuperStream != "", "dest-key": d.DestKey != "", "dest-routing": d.DestRouting != "",
	})
}

func (d Definition) validateRest() error {
	_, counted := d.SrcDeleteAfter.count()
	switch delay := d.ReconnectDelay; {
	case !slices.Contains([]AckMode{"", OnConfirm, OnPublish, NoAck}, d.AckMode):
		return fmt.Errorf("ack-mode is %q: use on-confirm, on-publish or no-ack", d.AckMode)
	case !slices.Contains([]string{"", "hash", "key"}, d.DestRouting):
		return fmt.Errorf("dest-routing is %q: use hash or key", d.DestRouting)
	case !counted && !slices.Contains([]DeleteAfter{"", Never, QueueLength}, d.SrcDeleteAfter):
		return fmt.Errorf("src-delete-after is %q: use never, queue-length or a whole number", d.SrcDeleteAfter)
	case counted && d.AckMode == NoAck:
		return errors.New("a number for src-delete-after cannot be combined with the ack-mode no-ack")
	case d.SrcPrefetchCount < 0 || d.SrcPrefetchCount > math.MaxUint16:
		return errors.New("src-prefetch-count must be from 0 to 65535")
	case delay != nil && !(*delay >= 0 && *delay <= 86400):
		return errors.New("reconnect-delay must be from 0 to 86400 seconds")
	case d.MaxReconnects < 0:
		return errors.New("max-reconnects must not be negative")
	}
	if _, err := ParseKey(d.DestKey); err != nil {
		return fmt.Errorf("dest-key: %w", err)
	}
	if _, err := parseProperties(d.DestPublishProperties); err != nil {
		return fmt.Errorf("dest-publish-properties: %w", err)
	}
	long := func(names ...*string) bool {
		return slices.ContainsFunc(names, func(s *string) bool { return s != nil && len(*s) > math.MaxUint8 })
	}
	bad := func(args map[string]any) bool { return queue.PublisherConfig{Headers: args}.Validate() != nil }
	return cmp.Or(
		refuse("is over 255 bytes long", map[string]bool{
			"src-queue": long(&d.SrcQueue), "src-exchange or its key": long(&d.SrcExchange, &d.SrcExchangeKey),
			"src-super-stream": long(&d.SrcSuperStream), "src-consumer-name": long(&d.SrcConsumerName),
			"dest-queue": long(&d.DestQueue), "dest-exchange or its key": long(d.DestExchange, d.DestExchangeKey),
			"dest-super-stream": long(&d.DestSuperStream),
		}),
		refuse("holds a name or a value that AMQP cannot carry", map[string]bool{
			"src-queue-args": bad(d.SrcQueueArgs), "src-consumer-args": bad(d.SrcConsumerArgs), "dest-queue-args": bad(d.DestQueueArgs),
		}))
}
