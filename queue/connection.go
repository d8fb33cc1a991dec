package queue

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/superstream"
)

// Connection says how to reach a broker. The zero value is guest on localhost.
type Connection struct {
	// URL is amqp://user:password@host:port/vhost, or amqps:// for TLS. Its
	// query may hold heartbeat, connection_timeout, channel_max, frame_max,
	// cacertfile, certfile, keyfile, server_name_indication, auth_mechanism and
	// verify=verify_peer.
	// The fields below take precedence over those.
	URL string
	// FailoverURLs are tried in order when URL cannot be reached.
	FailoverURLs []string

	// Host, Port, VHost, Username and Password are the alternative to URL.
	Host     string
	Port     int
	VHost    string
	Username string
	Password string

	// TLS turns TLS on for Host, and configures it for an amqps:// URL.
	TLS *tls.Config
	// ExternalAuth logs in with the client certificate (SASL EXTERNAL).
	ExternalAuth bool
	// Token supplies an OAuth 2 access token in place of the password. It is
	// called for each connection, and again before a non-zero expiry to renew
	// the token on the live connection.
	Token superstream.TokenFunc

	// Timeout bounds each attempt to connect. The default is 30 s.
	Timeout time.Duration
	// Heartbeat (whole seconds, up to 65535) lowers the broker's proposal. The
	// default is 10 s, with which a silent broker is given up after 15 s.
	Heartbeat time.Duration
	// ChannelMax (up to 65535) and FrameMax (bytes, at least 8192) lower the
	// broker's proposals. Zero accepts them.
	ChannelMax int
	FrameMax   int
	// Name is shown in the management UI. The default is the program's name and
	// the connection's role.
	Name string

	// NoRecovery makes the loss of a connection, channel or consumer final.
	// A failure of the first attempt to connect is always returned.
	NoRecovery bool
	// RecoveryInterval is the pause before each attempt to recover. By default
	// it grows from 50 ms to 5 s, with jitter.
	RecoveryInterval time.Duration
	// NoRedeclare declares the topology once, and not again after a recovery.
	NoRedeclare bool

	// Hooks are told of the connection's events.
	Hooks ConnectionHooks
	// Logger gets what happens. By default the warnings go to [slog.Default].
	Logger *slog.Logger
}

// ConnectionHooks are optional. They may run concurrently, must return
// promptly, and must not close their own publisher. No url holds credentials.
type ConnectionHooks struct {
	// Connected is called for every connection; reconnect is false for the first.
	Connected func(url string, reconnect bool)
	// Disconnected is called when an open connection is lost.
	Disconnected func(url string, err error)
	// Retrying is called with each failure that recovery will try to repair.
	Retrying func(err error)
	// Recovered is called when a publisher's channel, or one queue's consumer, is
	// back after a failure.
	Recovered func()
	// Blocked is called when an alarm starts or stops blocking publishes.
	Blocked func(blocked bool, reason string)
}

// String describes the connection without its secrets.
func (c Connection) String() string {
	endpoints, err := c.endpoints()
	if err != nil {
		return "(invalid connection)"
	}
	return endpoints[0].String()
}

// GoString is String, so that %#v shows no secrets either.
func (c Connection) GoString() string { return c.String() }

// LogValue is String, so that a structured log shows no secrets either.
func (c Connection) LogValue() slog.Value { return slog.StringValue(c.String()) }

// Validate checks the settings without connecting. Its errors match [ErrConfig].
func (c Connection) Validate() error {
	_, err := c.endpoints()
	return configError(err)
}

func (c Connection) endpoints() ([]amqpconn.Endpoint, error) {
	hostSettings := c.Host != "" || c.Port != 0 || c.VHost != "" || c.Username != "" || c.Password != ""
	switch {
	case c.URL != "" && hostSettings:
		return nil, errors.New("URL cannot be combined with Host, Port, VHost, Username or Password")
	case c.URL == "" && len(c.FailoverURLs) > 0:
		return nil, errors.New("FailoverURLs needs URL")
	case c.ExternalAuth && c.Token != nil:
		return nil, errors.New("ExternalAuth cannot be combined with Token")
	case c.RecoveryInterval < 0:
		return nil, errors.New("RecoveryInterval must not be negative")
	case c.URL == "":
		e, err := c.complete(amqpconn.Endpoint{
			Host: c.Host, Port: c.Port, VHost: c.VHost, User: c.Username, Password: c.Password, Secure: c.TLS != nil,
		})
		return []amqpconn.Endpoint{e}, err
	}
	var all []amqpconn.Endpoint
	for i, url := range append([]string{c.URL}, c.FailoverURLs...) {
		e, err := amqpconn.ParseURL(url)
		if err == nil {
			e, err = c.complete(e)
		}
		if err != nil && i > 0 {
			err = fmt.Errorf("FailoverURLs[%d]: %w", i-1, err)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, e)
	}
	return all, nil
}

// complete lays the connection's fields over an endpoint, and checks the result.
func (c Connection) complete(e amqpconn.Endpoint) (amqpconn.Endpoint, error) {
	e.TLS, e.External = c.TLS, e.External || c.ExternalAuth
	e.Timeout, e.Heartbeat = cmp.Or(c.Timeout, e.Timeout), cmp.Or(c.Heartbeat, e.Heartbeat)
	e.ChannelMax, e.FrameMax = cmp.Or(c.ChannelMax, e.ChannelMax), cmp.Or(c.FrameMax, e.FrameMax)
	switch {
	case e.User != "" && e.Password == "" && c.Token == nil && !e.External:
		return e, errors.New("a Username needs a Password")
	case e.User == "" && e.Password != "" && c.URL == "":
		return e, errors.New("a Password needs a Username")
	case !e.Secure && (e.TLS != nil || e.External || e.CAFile != "" || e.CertFile != ""):
		return e, errors.New("TLS and ExternalAuth need an amqps:// URL, or Host with TLS")
	case e.Timeout < 0:
		return e, errors.New("the Timeout must not be negative")
	case e.Heartbeat < 0 || e.Heartbeat > math.MaxUint16*time.Second || e.Heartbeat%time.Second != 0:
		return e, fmt.Errorf("the Heartbeat is %v: it must be whole seconds from 0 to 65535", e.Heartbeat)
	case e.FrameMax != 0 && (e.FrameMax < 8192 || e.FrameMax > math.MaxInt32):
		return e, fmt.Errorf("FrameMax is %d: it must be 0, or from 8192 to %d", e.FrameMax, math.MaxInt32)
	}
	return e.WithDefaults(), errors.Join(
		inRange("Port", e.Port, math.MaxUint16), inRange("ChannelMax", e.ChannelMax, math.MaxUint16), short("VHost", e.VHost),
	)
}

// fallback sets a field if it is zero.
func fallback[T comparable](field *T, value T) { *field = cmp.Or(*field, value) }

func inRange[T int | int64 | time.Duration](field string, value, most T) error {
	if value < 0 || value > most {
		return fmt.Errorf("%s is %v: it must be from 0 to %v", field, value, most)
	}
	return nil
}

// short checks a string that AMQP sends with a one-byte length.
func short(field, value string) error {
	if len(value) > math.MaxUint8 {
		return fmt.Errorf("%s has %d bytes: the limit is 255", field, len(value))
	}
	return nil
}

func oneOf[T ~string](field string, value T, allowed ...T) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s is %q: it must be one of %q", field, value, allowed)
}
