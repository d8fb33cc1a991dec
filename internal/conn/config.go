// Package conn holds stream connections, their pool, the look-up of leaders
// and the recovery loop. It deals in bytes, never in messages.
package conn

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"time"
)

// Config is a validated superstream.Config, with its defaults filled in.
type Config struct {
	Seeds          []string // host:port
	VHost          string
	User, Password string
	External       bool
	Token          func(context.Context) (string, time.Time, error)
	TLS            *tls.Config // nil for plain TCP

	Name         string
	Timeout      time.Duration
	Heartbeat    time.Duration
	Lazy         bool
	PerConn      int
	LoadBalancer bool
	MapAddress   func(string) string
	Dial         func(ctx context.Context, network, addr string) (net.Conn, error)

	Log          *slog.Logger
	Connected    func(addr string, role Role)
	Disconnected func(addr string, role Role, err error)
	Recovering   func(stream string, role Role, err error)

	began time.Time // when the pool was made
}

// Role is what a connection is for. Roles never share a connection: a disk alarm
// stops the broker from reading any that has a publisher, a call to the group
// coordinator holds up all else on its connection, and a commit must not queue
// behind chunks.
type Role string

// The roles.
const (
	Control    Role = "control"
	Publishing Role = "producer"
	Consuming  Role = "consumer"
	// Locking holds a group's single-active-consumer subscriptions.
	Locking Role = "group"
	// Tracking stores and reads a group's offsets.
	Tracking Role = "offsets"
)

// Party is whose connection it is: "control", "producer" or "consumer".
func (r Role) Party() string {
	if r == Locking || r == Tracking {
		return string(Consuming)
	}
	return string(r)
}

// Handle is what a superstream.Cluster is made of. Its fields are out of
// users' reach, and in reach of the packages that can import this one.
type Handle[Hooks any] struct {
	pool  *Pool
	hooks Hooks
}

// NewHandle wraps a pool.
func NewHandle[Hooks any](pool *Pool, hooks Hooks) *Handle[Hooks] {
	return &Handle[Hooks]{pool, hooks}
}

// Pool returns the cluster's connections.
func (h *Handle[Hooks]) Pool() *Pool { return h.pool }

// Hooks returns the cluster's hooks.
func (h *Handle[Hooks]) Hooks() *Hooks { return &h.hooks }
