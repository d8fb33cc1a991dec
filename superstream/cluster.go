// Package superstream connects to a RabbitMQ cluster, and holds what Warren's
// other packages share: the [Cluster] handle, [Message] and [Delivery], errors
// and [Hooks].
//
// A super stream is an exchange with streams, its partitions, bound to it.
// Package topology declares one, package producer writes to it and package
// consumer reads from it. A plain stream works everywhere as a super stream of
// one partition.
package superstream

import (
	"context"

	"github.com/warren/warren/internal/conn"
)

// Cluster is a handle on a RabbitMQ cluster. It opens connections to the
// nodes as they are needed, shares them among producers and consumers, and
// replaces those that fail. One is enough for a process, and it is safe for
// concurrent use. Get one from [Connect].
type Cluster conn.Handle[Hooks]

// Connect logs in through the first of cfg's nodes that answers. It does not
// retry: if none does, the error says what was wrong with each. With
// [Config.Lazy] it only checks cfg. The context bounds this call, not the handle's life.
func Connect(ctx context.Context, cfg Config) (*Cluster, error) {
	settings, err := cfg.settings()
	if err != nil {
		return nil, err
	}
	pool, err := conn.Connect(ctx, settings)
	if err != nil {
		return nil, err
	}
	return (*Cluster)(conn.NewHandle(pool, cfg.Hooks)), nil
}

func (c *Cluster) pool() *conn.Pool { return (*conn.Handle[Hooks])(c).Pool() }

// Close closes every connection, and returns once the handle's goroutines
// have ended, which takes at most about a second. Close producers and stop
// consumers first: those still running fail with [ErrClosed], without
// flushing or committing. Close may be called more than once.
func (c *Cluster) Close() { c.pool().Close() }

// Ping checks that a node answers, and returns its RabbitMQ version.
func (c *Cluster) Ping(ctx context.Context) (version string, err error) {
	node, err := c.pool().Control(ctx)
	if err != nil {
		return "", err
	}
	return node.Version(), nil
}
