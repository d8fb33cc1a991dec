package shovel

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

// ListenConfig configures a manager's HTTP listener.
type ListenConfig struct {
	// Addr is host:port. Any host but loopback needs credentials.
	Addr string
	// Username and Password are checked by HTTP Basic authentication.
	Username, Password string
	// TLS, if set, makes the listener serve HTTPS.
	TLS *tls.Config
}

// Validate checks the settings without listening. Its errors match [ErrConfig].
func (c ListenConfig) Validate() error {
	host, _, err := net.SplitHostPort(c.Addr)
	switch {
	case err != nil:
		return invalid(errors.New("the address to listen on must be host:port, such as 127.0.0.1:15680"))
	case (c.Username == "") != (c.Password == ""):
		return invalid(errors.New("the listener needs both a user and a password, or neither"))
	case c.Username == "" && !isLoopback(host):
		return invalid(fmt.Errorf("listening on %q needs credentials, since it is not a loopback address such as 127.0.0.1", c.Addr))
	}
	return nil
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || (err == nil && ip.IsLoopback())
}

// A Listener serves a manager's HTTP routes.
type Listener struct {
	server *http.Server
	addr   net.Addr
	done   chan struct{}
}

// Listen serves the Shovel plugin's routes until the listener is closed:
//
//	PUT, GET, DELETE  /api/parameters/shovel/{vhost}/{name}
//	GET               /api/shovels
//
// It refuses requests that a browser makes for another site and, when it has no
// credentials, those for a host name that is not loopback. A body may have
// 1 MiB, and no reply holds a password. The context bounds only this call.
func (m *Manager) Listen(ctx context.Context, cfg ListenConfig) (*Listener, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Addr)
	if err != nil {
		return nil, err
	}
	if cfg.TLS != nil {
		socket = tls.NewListener(socket, cfg.TLS)
	}
	log := m.cfg.Options.Logger
	l := &Listener{addr: socket.Addr(), done: make(chan struct{}), server: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if cfg.admit(w, r) {
				m.route(w, r)
			}
		}),
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 30 * time.Second, IdleTimeout: time.Minute,
		WriteTimeout:   time.Minute + m.cfg.Options.DrainTimeout,
		MaxHeaderBytes: 64 << 10, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}}
	go func() {
		defer close(l.done)
		if err := l.server.Serve(socket); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the listener failed", "error", err)
		}
	}()
	return l, nil
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() net.Addr { return l.addr }

// Close stops listening, and lets requests finish until ctx ends.
func (l *Listener) Close(ctx context.Context) error {
	err := l.server.Shutdown(ctx)
	if err != nil {
		_ = l.server.Close()
	}
	<-l.done
	return err
}

// admit refuses a request itself, or reports that it may go on.
func (c ListenConfig) admit(w http.ResponseWriter, r *http.Request) bool {
	switch user, password, _ := r.BasicAuth(); {
	case crossSite(r): // Also with credentials, which a browser remembers.
		refuseRequest(w, http.StatusForbidden, "requests from other sites are refused")
	case c.Username == "" && !isLoopback((&url.URL{Host: r.Host}).Hostname()):
		refuseRequest(w, http.StatusForbidden, "without credentials, the Host header must name a loopback address")
	case c.Username != "" && same(user, c.Username)&same(password, c.Password) == 0:
		w.Header().Set("WWW-Authenticate", `Basic realm="warren"`)
		refuseRequest(w, http.StatusUnauthorized, "the user or the password is missing or wrong")
	default:
		return true
	}
	return false
}

func crossSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" && site != "same-origin" && site != "none" {
		return true
	}
	origin := r.Header.Get("Origin")
	u, err := url.Parse(origin)
	return origin != "" && (err != nil || u.Host != r.Host)
}

// same returns 1 or 0, in a time that tells nothing of either text.
func same(a, b string) int {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:])
}
