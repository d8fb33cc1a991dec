package main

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
	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/topology"
)

// faultyCluster is what chaos and soak run on.
var faultyCluster = brokertest.Config{Nodes: 3, Proxied: true}

// A victim is what a fault hits. On a user's cluster it has only the proxy.
type victim struct {
	name    string
	proxies []*brokertest.Proxy
	node    *brokertest.Node
	broker  *brokertest.Broker
}

func (v victim) atEachProxy(do func(*brokertest.Proxy)) {
	for _, p := range v.proxies {
		do(p)
	}
}

// A faultKind breaks a node, and returns when it has mended it.
type faultKind struct {
	name    string
	about   time.Duration // how long it takes, roughly
	inflict func(ctx context.Context, v victim) error
}

// linkFaults need only a proxy.
var linkFaults = []string{"cut", "silence"}

// outage is long enough for the cluster to elect new leaders, and for two
// heartbeats of 5 seconds to be missed.
const outage = 12 * time.Second

var faultKinds = []faultKind{
	{"kill", 18 * time.Second, func(ctx context.Context, v victim) error {
		return errors.Join(v.node.Kill(ctx), sleep(ctx, 2*time.Second), v.node.Start(ctx))
	}},
	{"pause", outage, func(ctx context.Context, v victim) error {
		return errors.Join(v.node.Pause(ctx), sleep(ctx, outage), v.node.Resume(ctx))
	}},
	{"cut", 0, func(_ context.Context, v victim) error {
		v.atEachProxy((*brokertest.Proxy).Cut)
		return nil
	}},
	{"silence", outage, func(ctx context.Context, v victim) error {
		v.atEachProxy((*brokertest.Proxy).Silence)
		err := sleep(ctx, outage)
		v.atEachProxy((*brokertest.Proxy).Restore)
		v.atEachProxy((*brokertest.Proxy).Cut) // the links that lost bytes, as their hosts would reset them
		return err
	}},
	{"rolling", 60 * time.Second, func(ctx context.Context, v victim) error {
		for _, n := range v.broker.Nodes() {
			if err := errors.Join(n.Stop(ctx), n.Start(ctx), sleep(ctx, time.Second)); err != nil {
				return err
			}
		}
		return nil
	}},
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// fault is a step of a schedule: a kind, aimed at a partition's leader.
type fault struct {
	faultKind
	partition int
}

// schedule draws n faults of the named kinds, or of all. Each round has every
// name once, or N times for "name:N", in an order that the seed decides.
func schedule(seed uint64, n, partitions int, names []string) ([]fault, error) {
	kinds := slices.Clone(faultKinds)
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
		i := slices.IndexFunc(faultKinds, func(k faultKind) bool { return k.name == name })
		if i < 0 {
			return nil, fmt.Errorf("--kinds has %q; the kinds are %s", name, faultNames())
		}
		kinds = append(kinds, slices.Repeat(faultKinds[i:i+1], times)...)
	}
	random := rand.New(rand.NewPCG(seed, 0))
	var faults []fault
	for len(faults) < n {
		for _, i := range random.Perm(len(kinds)) {
			faults = append(faults, fault{kinds[i], random.IntN(partitions)})
		}
	}
	return faults[:n], nil
}

func faultNames() string {
	var names []string
	for _, k := range faultKinds {
		names = append(names, k.name)
	}
	return strings.Join(names, ",")
}

// leaderOf returns the node that leads a partition of the stage's super stream,
// once it has one.
func (s *stage) leaderOf(ctx context.Context, partition int) (victim, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	name := raw.Partitions(s.Name, partition+1)[partition]
	for {
		var leaders map[string]string
		err := s.withSeed(ctx, func(c *raw.Conn) (err error) {
			leaders, err = c.Leaders(name)
			return err
		})
		if proxy := s.proxies[leaders[name]]; proxy != nil {
			return victim{name: leaders[name], proxies: []*brokertest.Proxy{proxy}}, nil
		}
		if s.broker != nil {
			if n := s.broker.NodeAt(leaders[name]); n != nil {
				return victim{n.Name(), []*brokertest.Proxy{n.Proxy()}, n, s.broker}, nil
			}
		}
		if sleep(ctx, 100*time.Millisecond) != nil {
			return victim{}, errors.Join(fmt.Errorf("%s has no leader", name), err)
		}
	}
}

// interpose puts a proxy in front of each node that holds the stage's super
// stream, and has its workers dial those.
func (s *stage) interpose(ctx context.Context) error {
	w, err := connectWarren(ctx, s.job, nil)
	if err != nil {
		return err
	}
	defer w.close()
	stream, err := topology.Discover(ctx, w.cluster, s.Name)
	if err != nil {
		return err
	}
	s.proxies, s.Detours = map[string]*brokertest.Proxy{}, map[string]string{}
	for _, p := range stream.Partitions {
		for _, node := range append([]string{p.Leader}, p.Replicas...) {
			if node == "" || s.proxies[node] != nil {
				continue
			}
			proxy, err := brokertest.NewProxy(node)
			if err != nil {
				return err
			}
			s.cleanup(func(context.Context) error { return proxy.Close() })
			s.proxies[node], s.Detours[node] = proxy, proxy.Addr()
		}
	}
	return nil
}
