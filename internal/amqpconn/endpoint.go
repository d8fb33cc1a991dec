package amqpconn

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// DefaultHeartbeat is the Shovel plugin's.
const DefaultHeartbeat = 10 * time.Second

// An Endpoint says where and how to connect.
type Endpoint struct {
	Host           string
	Port           int
	VHost          string
	User, Password string
	// External selects SASL EXTERNAL.
	External bool

	// Secure selects TLS, with TLS as its base configuration if that is set.
	Secure                                bool
	TLS                                   *tls.Config
	CAFile, CertFile, KeyFile, ServerName string

	Timeout, Heartbeat   time.Duration
	ChannelMax, FrameMax int
}

// ParseURL reads an amqp:// or amqps:// URL with the query parameters that
// RabbitMQ defines. Its errors never quote the URL, which holds a password.
func ParseURL(raw string) (Endpoint, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || u.Fragment != "" || u.Opaque != "" || spilled(u) {
		return Endpoint{}, errors.New("not a valid URL: write amqp://user:password@host:port/vhost, and percent-encode any of @ : / ? # % in the parts")
	}
	if u.Scheme != "amqp" && u.Scheme != "amqps" {
		return Endpoint{}, errors.New("the URL must start with amqp:// or amqps://")
	}
	e := Endpoint{Host: u.Hostname(), VHost: strings.TrimPrefix(u.Path, "/"), Secure: u.Scheme == "amqps"}
	if u.Port() != "" {
		e.Port, err = strconv.Atoi(u.Port())
		if err != nil || e.Port < 1 || e.Port > math.MaxUint16 {
			return Endpoint{}, errors.New("the URL's port must be from 1 to 65535")
		}
	}
	if u.User != nil {
		e.User = u.User.Username()
		e.Password, _ = u.User.Password()
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return Endpoint{}, errors.New("the URL's query is malformed")
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if err := e.setParameter(name, query.Get(name)); err != nil {
			return Endpoint{}, fmt.Errorf("the URL's parameter %q %w", name, err)
		}
	}
	return e, nil
}

// spilled reports whether an unescaped / or ? may have cut a password short, so
// that the rest of it would show as the host, the virtual host or a parameter.
func spilled(u *url.URL) bool {
	if strings.Contains(cmp.Or(u.RawPath, u.EscapedPath()), "@") {
		return true
	}
	return slices.ContainsFunc(strings.Split(u.RawQuery, "&"), func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		isFile := name == "cacertfile" || name == "certfile" || name == "keyfile"
		return strings.Contains(name, "@") || (strings.Contains(value, "@") && (u.User == nil || !isFile))
	})
}

func (e *Endpoint) setParameter(name, value string) (err error) {
	number := func() int {
		n, parseErr := strconv.ParseUint(value, 10, 31)
		if parseErr != nil {
			err = errors.New("must be a whole number")
		}
		return int(n)
	}
	switch name {
	case "heartbeat":
		e.Heartbeat = time.Duration(number()) * time.Second
	case "connection_timeout":
		e.Timeout = time.Duration(number()) * time.Millisecond
	case "channel_max":
		e.ChannelMax = number()
	case "frame_max":
		e.FrameMax = number()
	case "cacertfile":
		e.CAFile = value
	case "certfile":
		e.CertFile = value
	case "keyfile":
		e.KeyFile = value
	case "server_name_indication":
		e.ServerName = value
	case "auth_mechanism":
		e.External = strings.EqualFold(value, "external")
		if !e.External && !strings.EqualFold(value, "plain") {
			return errors.New("must be plain or external")
		}
	case "verify":
		if value != "verify_peer" {
			return errors.New("must be verify_peer: give cacertfile to trust a private CA")
		}
	case "fail_if_no_peer_cert": // A server's option that plugin definitions often carry.
	default:
		return errors.New("is not supported")
	}
	return err
}

// WithDefaults fills in what is unset.
func (e Endpoint) WithDefaults() Endpoint {
	port := 5672
	if e.Secure {
		port = 5671
	}
	e.Host, e.Port, e.VHost = cmp.Or(e.Host, "localhost"), cmp.Or(e.Port, port), cmp.Or(e.VHost, "/")
	e.Timeout, e.Heartbeat = cmp.Or(e.Timeout, 30*time.Second), cmp.Or(e.Heartbeat, DefaultHeartbeat)
	if e.User == "" && e.Password == "" {
		e.User, e.Password = "guest", "guest"
	}
	return e
}

// Addr returns the host and port.
func (e Endpoint) Addr() string { return net.JoinHostPort(e.Host, strconv.Itoa(e.Port)) }

// String returns the endpoint as a URL without credentials.
func (e Endpoint) String() string {
	scheme := "amqp://"
	if e.Secure {
		scheme = "amqps://"
	}
	if e.VHost == "/" {
		return scheme + e.Addr()
	}
	return scheme + e.Addr() + "/" + url.PathEscape(e.VHost)
}

// TLSConfig reads the endpoint's certificate files. Each dial calls it, so a
// renewed certificate is picked up.
func (e Endpoint) TLSConfig() (*tls.Config, error) {
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if e.TLS != nil {
		cfg = e.TLS.Clone()
	}
	cfg.ServerName = cmp.Or(e.ServerName, cfg.ServerName, e.Host)
	if e.CAFile != "" {
		pem, err := os.ReadFile(e.CAFile)
		if err != nil {
			return nil, fmt.Errorf("CA file: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("CA file %s holds no PEM certificate", e.CAFile)
		}
	}
	if e.CertFile != "" || e.KeyFile != "" {
		cert, err := tls.LoadX509KeyPair(e.CertFile, e.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("client certificate and key: %w", err)
		}
		cfg.Certificates = []tls.Certificate{cert}
	}
	return cfg, nil
}
