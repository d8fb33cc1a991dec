// Package broker is a model of a RabbitMQ cluster that speaks the stream protocol.
//
// It has one lock and no goroutine of its own. A client's write runs the frames that
// it completes, and all that takes time is an event on one agenda.
package broker

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/fakecluster/internal/coordinator"
)

// Address is where a node says that it is.
type Address struct {
	Host string
	Port int
}

// Config is a validated fakecluster.Config.
type Config struct {
	Nodes                        []Address
	GiveUpAfter, DisconnectedFor time.Duration
	Seed                         uint64
}

// Broker is the cluster. Its exported methods are safe for concurrent use.
type Broker struct {
	mu     sync.Mutex
	cfg    Config
	random *rand.Rand
	agenda agenda
	closed bool

	nodes     []*node
	conns     []*conn // the open ones, oldest first
	accepted  int
	streams   []*stream
	byName    map[string]*stream
	exchanges map[string][]binding
	accounts  map[string]*Account
	alarm     bool

	groups   *coordinator.Coordinator
	chair    *node    // where the coordinator runs; nil while it is moving
	commands []func() // wait for the coordinator
}

// New returns a cluster with all its nodes up.
func New(cfg Config) *Broker {
	b := &Broker{cfg: cfg, random: rand.New(rand.NewPCG(cfg.Seed, 0)), byName: map[string]*stream{}, exchanges: map[string][]binding{}, accounts: map[string]*Account{}}
	for i, at := range cfg.Nodes {
		b.nodes = append(b.nodes, &node{index: i, Address: at})
	}
	b.groups, b.chair = coordinator.New(b.notify), b.nodes[b.random.IntN(len(b.nodes))]
	return b
}

// Close ends every connection, and all that was going to happen.
func (b *Broker) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range slices.Clone(b.conns) {
		c.reset()
	}
	b.closed = true
	b.agenda.stop()
}

// change makes a change that connections or commands may have been waiting for.
func (b *Broker) change(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	b.stir()
}

func (b *Broker) stir() {
	b.runCommands()
	for _, s := range b.streams {
		s.advance()
	}
	for _, c := range slices.Clone(b.conns) {
		c.run()
	}
}

// about gives from half of d to one and a half times d.
func (b *Broker) about(d time.Duration) time.Duration {
	return d/2 + time.Duration(b.random.Int64N(int64(d)+1))
}

// where returns the items that match. It leaves list as it is, for a caller that is
// ranging over it.
func where[T any](list []T, match func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !match(item) })
}

func without[T comparable](list []T, gone T) []T {
	return where(list, func(item T) bool { return item != gone })
}

// first returns the first item that matches, or nil.
func first[T any](list []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i]
	}
	return nil
}
