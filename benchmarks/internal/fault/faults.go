// Package fault breaks and mends a cluster's nodes by a seeded schedule.
package fault

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/benchmarks/internal/raw"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/topology"
)

// Cluster is what chaos and soak run on.
var Cluster = brokertest.Config{Nodes: 3, Proxied: true}

// A Victim is what a fault hits. On a user's cluster it has only the proxy.
type Victim struct {
	Name string
	// Partition is the one that it leads.
	Partition int
	Proxies   []*brokertest.Proxy
	Node      *brokertest.Node
	// Revived, if set, counts the stream coordinators that were found dead after the fault.
	Revived *int
	broker  *brokertest.Broker
}

func (v Victim) atEachProxy(do func(*brokertest.Proxy)) {
	for _, p := range v.Proxies {
		do(p)
	}
}

// revive starts each node's stream coordinator again if it has died, and prints how
// many had. RabbitMQ's crashes for good if it is elected 10 to 60 s into its wait for
// a lost node's members, and after two such crashes no stream recovers from anything.
const revive = `Dead = fun() -> [N || N <- rabbit_nodes:list_running(), rpc:call(N, erlang, whereis, [rabbit_stream_coordinator]) =:= undefined] end,
	Mend = fun M(0) -> ok; M(Tries) -> case Dead() of [] -> ok; Nodes ->
		[rpc:call(N, ra, restart_server, [coordination, {rabbit_stream_coordinator, N}]) || N <- Nodes], timer:sleep(3000), M(Tries - 1) end end,
	Count = length(Dead()), Mend(25), Count.`

// reviveAt does, through a node, what an operator would have to.
func (v Victim) reviveAt(ctx context.Context, n *brokertest.Node) error {
	out, err := n.Ctl(ctx, "rabbitmqctl", "eval", revive)
	if err != nil {
		return err
	}
	dead, err := strconv.Atoi(strings.TrimSpace(out))
	if v.Revived != nil {
		*v.Revived += dead
	}
	return err
}

// A Kind breaks a node, and returns when it has mended it.
type Kind struct {
	Name    string
	About   time.Duration // how long it takes, roughly
	Inflict func(ctx context.Context, v Victim) error
}

// LinkKinds need only a proxy.
var LinkKinds = []string{"cut", "silence"}

// outage is long enough for the cluster to elect new leaders, and for two
// heartbeats of 5 seconds to be missed.
const outage = 12 * time.Second

var faultKinds = []Kind{
	{"kill", 22 * time.Second, func(ctx context.Context, v Victim) error {
		return errors.Join(v.Node.Kill(ctx), rig.Sleep(ctx, 2*time.Second), v.Node.Start(ctx), v.reviveAt(ctx, v.Node))
	}},
	{"pause", outage + 6*time.Second, func(ctx context.Context, v Victim) error {
		return errors.Join(v.Node.Pause(ctx), rig.Sleep(ctx, outage), v.Node.Resume(ctx), v.reviveAt(ctx, v.Node))
	}},
	{"cut", 0, func(_ context.Context, v Victim) error {
		v.atEachProxy((*brokertest.Proxy).Cut)
		return nil
	}},
	{"silence", outage, func(ctx context.Context, v Victim) error {
		v.atEachProxy((*brokertest.Proxy).Silence)
		err := rig.Sleep(ctx, outage)
		v.atEachProxy((*brokertest.Proxy).Restore)
		v.atEachProxy((*brokertest.Proxy).Cut) // the links that lost bytes, as their hosts would reset them
		return err
	}},
	{"rolling", 90 * time.Second, func(ctx context.Context, v Victim) error {
		for _, n := range v.broker.Nodes() {
			if err := errors.Join(n.Stop(ctx), n.Start(ctx), v.reviveAt(ctx, n)); err != nil {
				return err
			}
		}
		return nil
	}},
}

// Fault is a step of a schedule: a kind, aimed at a partition's leader.
type Fault struct {
	Kind
	Partition int
}

// Schedule draws n faults of the named kinds, or of all. Each round has every
// name once, or N times for "name:N", in an order that the seed decides. The
// caller's own kinds are drawn only by name.
func Schedule(seed uint64, n, partitions int, names []string, own ...Kind) ([]Fault, error) {
	kinds, known := slices.Clone(faultKinds), slices.Concat(faultKinds, own)
	if len(names) > 0 {
		kinds = nil
	}
	for _, text := range names {
		name, weight, weighted := strings.Cut(text, ":")
		times, err := strconv.Atoi(weight)
		if !weighted {
			times = 1
		} else if err != nil || times < 1 || times > 1000 {
			return nil, fmt.Errorf("--kinds has %q; after the colon put a count from 1 to 1000", text)
		}
		i := slices.IndexFunc(known, func(k Kind) bool { return k.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("--kinds has %q; the kinds are %s", name, Names(own...))
		}
		kinds = append(kinds, slices.Repeat(known[i:i+1], times)...)
	}
	random := rand.New(rand.NewPCG(seed, 0))
	var faults []Fault
	for len(faults) < n {
		for _, i := range random.Perm(len(kinds)) {
			faults = append(faults, Fault{kinds[i], random.IntN(partitions)})
		}
	}
	return faults[:n], nil
}

// Names lists the kinds, for a flag.
func Names(own ...Kind) string {
	var names []string
	for _, k := range slices.Concat(faultKinds, own) {
		names = append(names, k.Name)
	}
	return strings.Join(names, ",")
}

// LeaderOf returns the node that leads a partition of the stage's super stream,
// once it has one.
func LeaderOf(ctx context.Context, s *rig.Stage, partition int) (Victim, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	name := raw.Partitions(s.Name, partition+1)[partition]
	for {
		var leaders map[string]string
		err := s.WithSeed(ctx, func(c *raw.Conn) (err error) {
			leaders, err = c.Leaders(name)
			return err
		})
		if proxy := s.Proxies[leaders[name]]; proxy != nil {
			return Victim{Name: leaders[name], Partition: partition, Proxies: []*brokertest.Proxy{proxy}}, nil
		}
		if s.Broker != nil {
			if n := s.Broker.NodeAt(leaders[name]); n != nil {
				return Victim{Name: n.Name(), Partition: partition, Proxies: []*brokertest.Proxy{n.Proxy()}, Node: n, broker: s.Broker}, nil
			}
		}
		if rig.Sleep(ctx, 100*time.Millisecond) != nil {
			return Victim{}, errors.Join(fmt.Errorf("%s has no leader", name), err)
		}
	}
}

// Interpose puts a proxy in front of each node that holds the stage's super
// stream, and has its workers dial those.
func Interpose(ctx context.Context, s *rig.Stage) error {
	w, err := rig.ConnectWarren(ctx, s.Job, nil)
	if err != nil {
		return err
	}
	defer w.Close()
	stream, err := topology.Discover(ctx, w.Cluster, s.Name)
	if err != nil {
		return err
	}
	s.Proxies, s.Detours = map[string]*brokertest.Proxy{}, map[string]string{}
	for _, p := range stream.Partitions {
		for _, node := range append([]string{p.Leader}, p.Replicas...) {
			if node == "" || s.Proxies[node] != nil {
				continue
			}
			proxy, err := brokertest.NewProxy(node)
			if err != nil {
				return err
			}
			s.Cleanup(func(context.Context) error { return proxy.Close() })
			s.Proxies[node], s.Detours[node] = proxy, proxy.Addr()
		}
	}
	return nil
}
