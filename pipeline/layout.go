package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// A group's state is divided among as many shards as its stream had partitions when it began, and
// a key's is its hash modulo that number, for good. A shard reads every partition that any count
// can have routed one of its keys to. After growth by a whole multiple those hold only its own
// keys. After any other growth several shards read a partition, and each takes its own.

// countSettles is how long a count that is no multiple must last to be taken for one that other
// clients route by. Partitions are bound one at a time, so any growth passes through such counts.
const countSettles = 2 * time.Second

// layout is a source's partitions at one time.
type layout struct {
	names []string
	// counts has the numbers of partitions that its keys have been hashed over and that are no
	// multiple of the shards, with the others only if there is any such. It is in order.
	counts   []int
	switches []growth.Switch
}

// mayHold reports whether a partition can have keys of a shard.
func mayHold(counts []int, partition, shard, shards int) bool {
	return partition%shards == shard || slices.ContainsFunc(counts, func(count int) bool {
		return partition < count && (partition-shard)%growth.GCD(count, shards) == 0
	})
}

// homeOf gives the shard of a message's key. One that was not routed by its hash stays with its partition.
func homeOf(counts []int, key string, in, shards int) int {
	if slices.ContainsFunc(counts, func(count int) bool { return partition.Index(key, count) == in }) {
		return partition.Index(key, shards)
	}
	return in % shards
}

// surveyor finds the sources' layouts, for all of a run's shards.
type surveyor struct {
	pool   *conn.Pool
	shards int

	begun atomic.Uint64 // how many surveys have
	gate  chan struct{} // is held through one, and guards the rest
	ended uint64
	found []layout
	known []*surveyed
}

// surveyed is what is known of a source.
type surveyed struct {
	topology.Stream
	hashed  bool
	grown   bool // or that has not been asked yet
	counts  []int
	history growth.History
}

// survey gives the layouts as of some time after the call.
func (s *surveyor) survey(ctx context.Context) ([]layout, error) {
	before := s.begun.Load()
	select {
	case s.gate <- struct{}{}:
		defer func() { <-s.gate }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if s.ended > before {
		return s.found, nil
	}
	number, found := s.begun.Add(1), make([]layout, len(s.known))
	for i, source := range s.known {
		var err error
		if found[i], err = s.layoutOf(ctx, source); err != nil {
			return nil, fmt.Errorf("source %q: %w", source.Name, err)
		}
	}
	s.ended, s.found = number, found
	return found, nil
}

func (s *surveyor) layoutOf(ctx context.Context, source *surveyed) (l layout, err error) {
	if source.Plain {
		return layout{names: source.Names()}, nil
	}
	if l.names, err = s.partitions(ctx, source); err != nil {
		return l, err
	}
	if source.grown = source.grown || len(l.names) != len(source.Partitions); !source.grown {
		return l, nil
	}
	counts := append(slices.Clone(source.counts), len(l.names))
	if source.counts == nil {
		first, err := growth.ReadFirstCount(ctx, s.pool, l.names[0], conn.Tracking)
		if err != nil {
			return l, err
		}
		counts = append(counts, cmp.Or(int(first), s.shards), s.shards)
	}
	if l.switches, err = source.history.Read(ctx, s.pool, l.names[0], conn.Tracking); err != nil {
		return l, err
	}
	for _, sw := range l.switches {
		counts = append(counts, sw.Count)
	}
	source.counts = sortedSet(slices.DeleteFunc(counts, func(count int) bool { return count <= 0 }))
	source.grown = len(source.counts) > 1
	if source.hashed && slices.ContainsFunc(source.counts, func(count int) bool { return count%s.shards != 0 }) {
		l.counts = source.counts
	}
	return l, nil
}

func sortedSet(numbers []int) []int {
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// partitions waits out the middle of a growth.
func (s *surveyor) partitions(ctx context.Context, source *surveyed) ([]string, error) {
	var since time.Time
	for count := 0; ; {
		names, err := conn.Query(ctx, s.pool, func(ctx context.Context, c *conn.Conn) ([]string, error) { return c.Partitions(ctx, source.Name) })
		if err != nil {
			return nil, err
		}
		if len(names) != count {
			count, since = len(names), time.Now()
		}
		switch {
		case count < s.shards:
			return nil, errs.Errorf(superstream.ErrNotFound, "it has %d partitions, and the group's state is divided among %d: bind the missing ones again, or use another group", count, s.shards)
		case count%s.shards == 0 || !source.hashed || slices.Contains(source.counts, count) || time.Since(since) >= countSettles:
			return names, nil
		case !retry.Sleep(ctx, countSettles/20):
			return nil, context.Cause(ctx)
		}
	}
}
