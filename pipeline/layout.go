package pipeline

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/note"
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
	// counts has the numbers of partitions that its keys have been hashed over, in order. It is
	// nil if all are multiples of the shards.
	counts   []int
	switches []growth.Switch
}

// mayHold reports whether a partition can have keys of a shard.
func mayHold(counts []int, partition, shard, shards int) bool {
	return partition%shards == shard || slices.ContainsFunc(counts, func(count int) bool {
		return partition < count && (partition-shard)%growth.GCD(count, shards) == 0
	})
}

// owns reports whether a message is this shard's, in a partition that others may read too.
func (s *shard) owns(in *input, d *superstream.Delivery) (bool, error) {
	counts, shards := s.counts[in.source.number], s.surveyor.shards
	if counts == nil {
		return true, nil
	}
	routedBy, found := amqp10.Label(d.Raw, amqp10.KeyAnnotation)
	key := string(routedBy)
	if !found { // Other clients do not store it.
		key, found = in.source.keyOf(d)
	}
	if !found || key == "" && routedBy == nil {
		return in.index%shards == s.index, nil
	}
	if !slices.ContainsFunc(counts, func(count int) bool { return partition.Index(key, count) == in.index }) {
		return false, errs.Invalid("%q has grown by no whole multiple, and offset %d of %q was not routed by the hash of its key, so its state cannot be found: copy the stream into a new one with warren copy, which routes by key, and run a new group on that",
			in.source.Stream, d.Offset, in.name)
	}
	return s.hashesHere(key), nil
}

func (s *shard) hashesHere(key string) bool {
	return partition.Index(key, s.surveyor.shards) == s.index
}

// isRoutedBy reports whether a key has brought a message to this shard, as it would any other.
func (s *shard) isRoutedBy(key string, d *superstream.Delivery) bool {
	if s.surveyor.known[0].hashed || s.surveyor.shards == 1 {
		return s.hashesHere(key)
	}
	bindingKey, found := amqp10.Label(d.Raw, amqp10.KeyAnnotation)
	return found && string(bindingKey) == key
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
	hashed   bool
	grown    bool      // or that has not been asked yet
	count    int       // its partitions at the last survey
	since    time.Time // when that was first seen
	counts   []int
	hadBelow int // the count below which it has looked for former ones
	history  growth.History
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

// layoutOf waits out the middle of a growth.
func (s *surveyor) layoutOf(ctx context.Context, source *surveyed) (l layout, err error) {
	if source.Plain {
		return layout{names: source.Names()}, nil
	}
	for {
		if l.names, err = s.partitions(ctx, source); err != nil || !source.grown {
			return l, err
		}
		if l.switches, err = s.readCounts(ctx, source); err != nil {
			return l, err
		}
		if source.count%s.shards == 0 || !source.hashed || slices.Contains(source.counts, source.count) || time.Since(source.since) >= countSettles {
			break
		}
		if !retry.Sleep(ctx, countSettles/20) {
			return l, context.Cause(ctx)
		}
	}
	source.addCounts(source.count)
	source.grown = len(source.counts) > 1
	if source.hashed && slices.ContainsFunc(source.counts, func(count int) bool { return count%s.shards != 0 }) {
		l.counts = source.counts
	}
	return l, nil
}

func (s *surveyor) partitions(ctx context.Context, source *surveyed) ([]string, error) {
	names, err := conn.Query(ctx, s.pool, func(ctx context.Context, c *conn.Conn) ([]string, error) { return c.Partitions(ctx, source.Name) })
	switch {
	case err != nil:
		return nil, err
	case len(names) < s.shards:
		return nil, errs.Errorf(superstream.ErrNotFound, "it has %d partitions, and the group's state is divided among %d: bind the missing ones again, or use another group", len(names), s.shards)
	case len(names) != source.count:
		source.count, source.since, source.grown = len(names), time.Now(), true
	}
	return names, nil
}

// readCounts adds those that are noted: by Warren's producers before they route by one, and by a growth.
func (s *surveyor) readCounts(ctx context.Context, source *surveyed) ([]growth.Switch, error) {
	first := source.Partitions[0].Name
	if source.counts == nil {
		count, err := growth.ReadFirstCount(ctx, s.pool, first, conn.Tracking)
		if err != nil {
			return nil, err
		}
		source.addCounts(int(count), s.shards)
	}
	if count := source.count; source.hadBelow != count {
		if err := s.pool.AtLeader(ctx, first, conn.Tracking, func(a *conn.Attachment) error {
			had, err := note.Had(a, count)
			source.addCounts(had...)
			return err
		}); err != nil {
			return nil, err
		}
		source.hadBelow = count
	}
	switches, err := source.history.Read(ctx, s.pool, first, conn.Tracking)
	for _, sw := range switches {
		source.addCounts(sw.Count)
	}
	return switches, err
}

// addCounts leaves the former list as it is, since a layout may have that.
func (s *surveyed) addCounts(counts ...int) {
	for _, count := range counts {
		if count > 0 && !slices.Contains(s.counts, count) {
			s.counts = union(s.counts, []int{count})
		}
	}
}

func union(a, b []int) []int {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}
