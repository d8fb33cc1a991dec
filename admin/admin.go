// Package admin answers an operator's questions: which streams and groups there are,
// how far each group is behind, who owns a partition, and what retention is in force.
// It also changes retention.
//
// The stream protocol cannot list anything, so much of this asks RabbitMQ's management
// API, with the plug-in rabbitmq_stream_management. A [Monitor] of one named stream and
// group works without it.
package admin

import (
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// ErrNoManagement is a question that only the management API can answer, put to a
// [Client] that has no URL for it.
var ErrNoManagement = errors.New("the stream protocol cannot ask for this, and admin.Config.ManagementURL is not set")

// requestTimeout bounds one request to the management API.
const requestTimeout = 30 * time.Second

// Config says how to reach the management API. Its zero value does without.
type Config struct {
	// ManagementURL is like http://user:password@host:15672, for the same cluster as the
	// handle. The user needs the tag "management", "monitoring" to see other users'
	// members, and "policymaker" to change retention.
	ManagementURL string
	// TLS is for an https URL. Default: the system's authorities.
	TLS *tls.Config
}

// Client asks about the virtual host of one cluster handle. It is safe for concurrent use.
type Client struct {
	cluster *superstream.Cluster
	vhost   string

	base           string // ends in /api, and has no credentials; empty if there is no URL
	user, password string
	http           *http.Client
}

// New checks cfg and returns a client. It does not touch the broker.
func New(cluster *superstream.Cluster, cfg Config) (*Client, error) {
	if cluster == nil {
		return nil, access.ErrNoCluster
	}
	c := &Client{cluster: cluster, vhost: access.Pool(cluster).VHost(), http: &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: cfg.TLS.Clone(),
			MaxIdleConnsPerHost: requestWidth, IdleConnTimeout: 30 * time.Second,
		},
		Timeout: requestTimeout,
		// The credentials go only where they were meant to.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if cfg.ManagementURL == "" {
		return c, nil
	}
	// No error quotes the URL: a password with an unescaped character can end up in any part.
	u, err := url.Parse(cfg.ManagementURL)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" || strings.ContainsAny(u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
		return nil, errs.Invalid("admin.Config.ManagementURL is not of the form http://user:password@host:15672: percent-encode any of : / ? # @ %% and space in the user or password")
	}
	c.user = u.User.Username()
	c.password, _ = u.User.Password()
	c.base = u.Scheme + "://" + u.Host + strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/api") + "/api"
	return c, nil
}

// Close ends the client's idle HTTP connections. It leaves the cluster handle open.
func (c *Client) Close() { c.http.CloseIdleConnections() }
