// Package conn holds stream connections, their pool, the look-up of leaders
// and the recovery loop. It deals in bytes, never in messages.
//
// A connection has a reading and a writing goroutine, and user code runs on neither. Producers, consumers
// and look-ups never share one, because a disk alarm stops the broker from reading any connection that has
// a publisher. A group's locks have connections of their own, since a call to the broker's coordinator
// holds up all else on its connection, and so do its commits, which must not queue behind chunks. A leader
// that is starting holds up any connection that asks it for an offset, so Warren first waits until it is
// serving. Creating or deleting a super stream takes a connection too, because the broker sends nothing on
// it until it has finished.
//
// A partition uses a connection through an attachment. It ends when the connection does, or the stream
// leaves that node. One loop then finds the node, connects and attaches again, for producers and consumers
// alike. Readers prefer a replica, and spread over four connections to each node; all else goes to the
// leader.
//
// When a connection owes an answer and is silent for 200 ms, the pool asks the cluster whether the stream
// has moved. A request about a frozen node hangs, so it is repeated on a new connection every 250 ms. After
// a second the pool goes by the last answer that it had, and readers leave a replica that has owed an
// answer for 4 s.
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
