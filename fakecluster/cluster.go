// Package fakecluster is a RabbitMQ cluster in memory, for unit tests and for a first
// run with nothing installed. It speaks the stream protocol, has several nodes with
// leaders and commit by majority, and fails on demand.
//
// It is a test double, written from the broker's source and checked against a real
// one. It has no queues, passwords, TLS or disk, and its speed says nothing about
// RabbitMQ's. docs/testing.md lists what it leaves out. Package brokertest gives a test
// the real thing.
//
// By default it opens no socket, so it runs under [testing/synctest], where a minute's
// wait takes no time. Start it inside the bubble.
//
// # What it models
//
// It models super streams, chunks, deduplication, sub-entries, filters, stored offsets, retention, credit
// and each node's statistics. A stream commits by majority, and what only its leader had is lost with the
// leader. Single active consumer follows RabbitMQ 4.2.5, with its wait for a lost node and its flaw of
// choosing a member again without telling it.
//
// One suite checks these facts frame by frame on both the fake and a real broker: go test ./fakecluster
// -run Conformance. Three are checked on the fake only, since they need exact timing or a minute's wait:
// the loss of what only a leader had, the end of the wait for a frozen node's members, and the allowance
// that entries lost with a leader keep for good.
package fakecluster

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/warren/warren/fakecluster/internal/broker"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

const (
	maxNodes   = 7
	streamPort = 5552
)

// Config describes a cluster. The zero value is one node with no sockets.
type Config struct {
	// Nodes is the number of nodes, at most 7.
	Nodes int
	// Listen also serves each node on a free loopback port, for other clients and
	// other processes. It does not work under testing/synctest.
	Listen bool
	// GiveUpAfter is how long the other nodes wait for a paused one. Default: 6 s.
	GiveUpAfter time.Duration
	// DisconnectedTimeout is how long a group then waits for an active member that
	// was connected to a lost node. Default: 60 s, as in RabbitMQ.
	DisconnectedTimeout time.Duration
	// Seed varies the small delays between nodes, and who wins an election.
	Seed uint64
}

// Cluster is a running cluster. Its methods are safe for concurrent use.
type Cluster struct {
	broker   *broker.Broker
	nodes    []*Node
	loopback loopback
}

// New starts a cluster and closes it when the test ends.
func New(tb testing.TB, cfg Config) *Cluster {
	tb.Helper()
	c, err := Start(cfg)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(c.Close)
	return c
}

// Start starts a cluster, which the caller must close.
func Start(cfg Config) (*Cluster, error) {
	if cfg.Nodes < 0 || cfg.Nodes > maxNodes {
		return nil, errs.Invalid("fakecluster.Config.Nodes is %d: use 1 to %d", cfg.Nodes, maxNodes)
	}
	if cfg.GiveUpAfter < 0 || cfg.DisconnectedTimeout < 0 {
		return nil, errs.Invalid("fakecluster.Config.GiveUpAfter and DisconnectedTimeout cannot be negative")
	}
	c := new(Cluster)
	settings := broker.Config{
		GiveUpAfter:     cmp.Or(cfg.GiveUpAfter, 6*time.Second),
		DisconnectedFor: cmp.Or(cfg.DisconnectedTimeout, time.Minute),
		Seed:            cfg.Seed,
	}
	for i := range max(cfg.Nodes, 1) {
		at := broker.Address{Host: fmt.Sprintf("node%d.invalid", i), Port: streamPort}
		if cfg.Listen {
			var err error
			at, err = c.loopback.listen()
			if err != nil {
				c.loopback.close()
				return nil, fmt.Errorf("fakecluster: %w", err)
			}
		}
		settings.Nodes = append(settings.Nodes, at)
		c.nodes = append(c.nodes, &Node{cluster: c, index: i, addr: at.String()})
	}
	c.broker = broker.New(settings)
	c.loopback.serve(c.broker)
	return c, nil
}

// Close ends every connection and goroutine. It may be called more than once.
func (c *Cluster) Close() {
	c.broker.Close()
	c.loopback.close()
}

// ClientConfig is what [superstream.Connect] needs to reach the cluster without sockets.
func (c *Cluster) ClientConfig() superstream.Config {
	return superstream.Config{URLs: c.URLs(), Dial: c.Dial}
}

// URLs has one for each node. Without [Config.Listen] they work only with [Cluster.Dial].
func (c *Cluster) URLs() []string {
	var urls []string
	for _, n := range c.nodes {
		urls = append(urls, "rabbitmq-stream://guest:guest@"+n.addr+"/")
	}
	return urls
}

// Dial connects to the node at an address, in memory. It fits [superstream.Config.Dial].
func (c *Cluster) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	i := slices.IndexFunc(c.nodes, func(n *Node) bool { return n.addr == address })
	if i < 0 {
		return nil, fmt.Errorf("dial %s: the fake cluster has no such node", address)
	}
	conn, err := c.broker.Dial(i)
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", address, err)
	}
	return conn, nil
}

// Nodes lists the nodes.
func (c *Cluster) Nodes() []*Node { return slices.Clone(c.nodes) }

// Leader returns the node that leads a stream or partition, or nil if none does.
func (c *Cluster) Leader(stream string) *Node {
	i, code := c.broker.Leader(stream)
	if code != wire.OK {
		return nil
	}
	return c.nodes[i]
}

// RestartStream stops all of a stream's replicas and elects a leader, as
// rabbitmq-streams restart_stream does. Its publishers and subscriptions end.
func (c *Cluster) RestartStream(stream string) error {
	return refusal("restart stream", stream, c.broker.Restart(stream))
}

// AddPartition binds a stream to a super stream with a key, as its last partition,
// which on RabbitMQ takes AMQP or HTTP. A stream that does not exist is made with the
// first partition's settings. Clients are not told.
func (c *Cluster) AddPartition(superStream, stream, key string) error {
	if len(key) > wire.MaxName {
		return errs.Invalid("the binding key has %d bytes, and the broker allows %d", len(key), wire.MaxName)
	}
	return refusal("add a partition to", superStream, c.broker.AddPartition(superStream, stream, key))
}

// SetDiskAlarm raises or clears a disk alarm, during which no node reads a connection
// that has a publisher.
func (c *Cluster) SetDiskAlarm(on bool) { c.broker.SetDiskAlarm(on) }

func refusal(verb, name string, code wire.Code) error {
	kind := errs.ErrUnavailable
	switch code {
	case wire.OK:
		return nil
	case wire.StreamNotFound:
		kind = errs.ErrNotFound
	case wire.PreconditionFailed:
		return errs.Invalid("%s %q: the broker does not allow the stream's name", verb, name)
	default:
	}
	return errs.Errorf(kind, "%s %q: %v", verb, name, code)
}
