package superstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/logging"
)

// Config says how to reach a cluster. Its zero value is a broker on this
// machine, with RabbitMQ's default account.
type Config struct {
	// URLs are the seed nodes, each of the form
	//
	//	rabbitmq-stream://user:password@host:5552/vhost
	//	rabbitmq-stream+tls://user:password@host:5551/vhost
	//
	// Every part but the scheme and host is optional; the defaults are guest,
	// guest and the virtual host "/". The first URL's account and virtual host
	// serve for all, and a later one may not give others. The rest of the
	// cluster is discovered.
	URLs []string

	// Username and Password, when set, replace those of the URLs. They need no
	// escaping.
	Username, Password string
	// Token gives OAuth 2 tokens to log in with, in place of a password.
	Token TokenFunc
	// ExternalAuth logs in with the client certificate in TLS (SASL EXTERNAL).
	ExternalAuth bool
	// TLS is for a private CA or a client certificate, with rabbitmq-stream+tls
	// URLs. Without it, the system's CAs are trusted. Each node's certificate is
	// checked against the name that it is dialled by, unless ServerName is set.
	TLS *tls.Config

	// LoadBalancer says that the URLs are balancers, and that the nodes cannot
	// be dialled. A node is then reached by connecting until the balancer picks it,
	// up to 40 times.
	LoadBalancer bool
	// MapAddress turns the host:port that a node advertises into the one to
	// dial, as a broker in a container needs.
	MapAddress func(advertised string) string
	// Dial opens the TCP connections. The default is a net.Dialer's DialContext.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// Name labels the connections in the broker's management UI. The default is
	// the program's name. Each label ends with its role: control, producer, consumer,
	// group or offsets.
	Name string
	// Timeout bounds a connection attempt, a request, and a wait for confirms
	// that makes no progress, after which the link is replaced. Default: 10 s.
	Timeout time.Duration
	// Heartbeat is how often each side shows that it is alive, in whole seconds.
	// A connection that is silent for two of them is replaced. Default: 5 s.
	Heartbeat time.Duration
	// PartitionsPerConnection is how many partitions' producers, or consumers,
	// share a connection to a node. Fewer spread the broker's work over more of
	// its cores. The default is 64, which is also the most for consumers;
	// producers can have 128.
	PartitionsPerConnection int

	// Lazy has Connect return without reaching a node, so that a service can start while
	// the broker is down. Calls that need the cluster, such as a consumer's Run, then wait
	// for it for as long as their context allows, and not only for Timeout. A wrong password
	// shows at the first of them.
	Lazy bool

	// Logger gets recoveries, gaps and skipped messages as warnings, and detail at lower
	// levels. By default the warnings go to [slog.Default].
	Logger *slog.Logger
	// Hooks watch connections, confirms and ownership.
	Hooks Hooks
}

// TokenFunc returns an OAuth 2 access token and when it expires. It is called
// again when half of the token's life is over, and live connections then
// switch to the new token. A zero expiry means that it is never renewed.
type TokenFunc = func(ctx context.Context) (token string, expiry time.Time, err error)

// String describes the configuration without its secrets.
func (cfg Config) String() string {
	s, err := cfg.settings()
	if err != nil {
		return "superstream.Config{invalid}"
	}
	return fmt.Sprintf("superstream.Config{nodes: %q, user: %q, vhost: %q, tls: %t}", s.Seeds, s.User, s.VHost, s.TLS != nil)
}

// GoString is String, so that %#v shows no secrets either.
func (cfg Config) GoString() string { return cfg.String() }

// LogValue is String, so that a structured log shows no secrets either.
func (cfg Config) LogValue() slog.Value { return slog.StringValue(cfg.String()) }

func invalid(format string, args ...any) error {
	return errs.Errorf(ErrConfig, "superstream.Config."+format, args...)
}

const defaultPerConn = 64

func (cfg *Config) settings() (conn.Config, error) {
	s := conn.Config{
		External: cfg.ExternalAuth, Token: cfg.Token, LoadBalancer: cfg.LoadBalancer, MapAddress: cfg.MapAddress, Dial: cfg.Dial,
		Name:      cmp.Or(cfg.Name, programName()),
		Timeout:   cmp.Or(cfg.Timeout, 10*time.Second),
		Heartbeat: cmp.Or(cfg.Heartbeat, 5*time.Second), Lazy: cfg.Lazy,
		PerConn: cmp.Or(cfg.PartitionsPerConnection, defaultPerConn),
		Log:     cmp.Or(cfg.Logger, logging.Default()),
	}
	first, seeds, err := parseURLs(cfg.URLs)
	if err != nil {
		return s, err
	}
	s.Seeds, s.VHost = seeds, cmp.Or(first.vhost, "/")
	s.User, s.Password = cmp.Or(cfg.Username, first.user), cmp.Or(cfg.Password, first.password)
	if s.User == "" && s.Token == nil {
		s.User, s.Password = "guest", cmp.Or(s.Password, "guest")
	}
	if first.tls {
		s.TLS = cmp.Or(cfg.TLS, &tls.Config{MinVersion: tls.VersionTLS12})
	}
	if err := cfg.check(&s); err != nil {
		return s, err
	}
	if s.MapAddress == nil {
		s.MapAddress = func(advertised string) string { return advertised }
	}
	if s.Dial == nil {
		s.Dial = new(net.Dialer).DialContext
	}
	cfg.Hooks.wire(&s)
	return s, nil
}

func (cfg *Config) check(s *conn.Config) error {
	switch {
	case cfg.TLS != nil && s.TLS == nil:
		return invalid("TLS is set, but the URLs are not TLS ones: use %s://", schemeTLS)
	case cfg.ExternalAuth && (cfg.TLS == nil || len(cfg.TLS.Certificates) == 0 && cfg.TLS.GetClientCertificate == nil):
		return invalid("ExternalAuth needs a client certificate in TLS")
	case cfg.ExternalAuth && cfg.Token != nil:
		return invalid("ExternalAuth and Token are both set: choose one")
	case cfg.Token != nil && cfg.Password != "":
		return invalid("Password and Token are both set: choose one")
	case strings.ContainsRune(s.User+s.Password, 0):
		return invalid("Username or Password has a NUL byte, which cannot be sent")
	case cfg.LoadBalancer && cfg.MapAddress != nil:
		return invalid("LoadBalancer and MapAddress are both set: choose one")
	case s.Timeout < 0:
		return invalid("Timeout is negative")
	case s.Heartbeat < time.Second || s.Heartbeat > time.Hour:
		return invalid("Heartbeat is %v: use 1s to 1h", s.Heartbeat)
	case s.PerConn < 0 || s.PerConn > conn.MaxPerConn:
		return invalid("PartitionsPerConnection is %d: use 1 to %d", s.PerConn, conn.MaxPerConn)
	case len(s.Name) > 200:
		return invalid("Name has %d bytes: use at most 200", len(s.Name))
	}
	return nil
}

func programName() string {
	if len(os.Args) == 0 {
		return "warren"
	}
	name := filepath.Base(os.Args[0])
	return name[:min(len(name), 200)]
}
