package pipeline

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/keyed"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

var (
	// ErrStateTooLarge ends a run whose state would pass [Config.StateBytes]. Nothing is lost.
	ErrStateTooLarge = errors.New("the pipeline's state is too large")
	// ErrNotOwned is a look-up of a key that another member has, or that is still being restored.
	ErrNotOwned = errors.New("this member does not have the key")
)

// stateful is what the shards of a run have in common.
type stateful struct {
	*plan
	surveyor *surveyor
	reading  consumer.Config // From, with the run's end
	memory   atomic.Int64
}

// prepareState fixes the shards, and gives the run a consumer that owns their partitions.
func (r *run) prepareState(first topology.Stream) error {
	pool := access.Pool(r.cluster)
	s := &stateful{plan: r.plan, surveyor: &surveyor{pool: pool, gate: make(chan struct{}, 1)}, reading: withoutFilter(r.from)}
	for _, source := range s.sources {
		stream, err := first, error(nil)
		if source.number > 0 {
			stream, err = topology.Discover(r.ctx, r.cluster, source.Stream)
		}
		var byKey bool
		if err == nil {
			byKey, err = topology.RoutesByKey(r.ctx, r.cluster, stream)
		}
		if err != nil {
			return err
		}
		s.surveyor.known = append(s.surveyor.known, &surveyed{Stream: stream, hashed: !byKey, grown: true, count: len(stream.Partitions), since: time.Now()})
	}
	shards, err := r.countShards(s.surveyor.known)
	if err == nil && r.from.StopAtEnd && r.from.StopAt == consumer.First() {
		s.reading.StopAt, err = r.commonEnd(s.surveyor.known)
	}
	if err != nil {
		return err
	}
	s.surveyor.shards, r.original = shards, first.Names()[:shards]
	cfg := s.reading
	cfg.Partitions, cfg.StartAt = r.original, maps.Clone(cfg.StartAt)
	maps.DeleteFunc(cfg.StartAt, func(name string, _ consumer.Position) bool { // The shards start those.
		return slices.ContainsFunc(s.surveyor.known[1:], func(other *surveyed) bool { return slices.Contains(other.Names(), name) })
	})
	r.state.Store(s)
	return r.replaceConsumer(cfg)
}

// withoutFilter has the client match what the broker would. A reader learns only seconds later
// that the broker has skipped a partition's last chunks, and the other inputs would wait for that.
func withoutFilter(cfg consumer.Config) consumer.Config {
	if len(cfg.Filter) == 0 {
		return cfg
	}
	wanted, valueOf, match := slices.Clone(cfg.Filter), cfg.FilterValueOf, cfg.Match
	if cfg.MatchUnfiltered {
		wanted = append(wanted, "")
	}
	if valueOf == nil {
		valueOf = (*superstream.Delivery).FilterValue
	}
	cfg.Filter, cfg.MatchUnfiltered, cfg.FilterValueOf = nil, false, nil
	cfg.Match = func(d *superstream.Delivery) bool {
		return slices.Contains(wanted, valueOf(d)) && (match == nil || match(d))
	}
	return cfg
}

// countShards notes the count for a new group. Later its sources may grow, one after another.
func (r *run) countShards(sources []*surveyed) (shards int, err error) {
	first := sources[0]
	err = access.Pool(r.cluster).AtLeader(r.ctx, first.Partitions[0].Name, conn.Tracking, func(a *conn.Attachment) (err error) {
		if shards, err = note.Shards(a, r.from.Group); err != nil {
			return err
		}
		wanted := cmp.Or(shards, len(first.Partitions))
		for _, s := range sources {
			if n := len(s.Partitions); n < wanted || n > wanted && shards == 0 {
				return errs.Invalid("%q has %d partitions and the pipeline's state is divided among the %d of %q, so a key's messages would not meet: grow the smaller with warren topology grow, or copy it into a stream of the same count with warren copy",
					s.Name, n, wanted, first.Name)
			}
			if s.hashed != first.hashed {
				return errs.Invalid("one of %q and %q is routed by binding keys and the other by hash, so a key's messages would not meet: copy one into a stream like the other with warren copy", first.Name, s.Name)
			}
		}
		if err = r.checkPartitions(wanted); err == nil && shards == 0 {
			err = r.noteOrigins(a, first.Names())
		}
		if err == nil {
			shards, err = note.KeepShards(a, r.from.Group, wanted)
		}
		return err
	})
	if err == nil && shards > len(first.Partitions) {
		return 0, errs.Errorf(superstream.ErrUnavailable, "%q is growing: run again", first.Name)
	}
	return shards, err
}

// commonEnd is the time of the newest message in any source. Ends that were taken one after
// another could leave out a message that came before one which they take in.
func (r *run) commonEnd(sources []*surveyed) (consumer.Position, error) {
	var newest int64
	for _, s := range sources {
		for _, name := range s.Names() {
			b, err := access.Pool(r.cluster).Seek(r.ctx, name, wire.OffsetSpec{Type: wire.OffsetLast})
			if err != nil {
				return consumer.First(), err
			}
			newest = max(newest, b.Chunk.Timestamp, 1)
		}
	}
	return consumer.AtTime(time.UnixMilli(newest)), nil
}

// admit fails if the member's state may not take more memory.
func (s *stateful) admit(more int64) error {
	if s.memory.Load()+more <= s.limit {
		return nil
	}
	return errs.Errorf(ErrStateTooLarge, "this member's state would take over %d bytes: raise pipeline.Config.StateBytes or start more members, and run again, which loses nothing", s.limit)
}

// lookup is a keyed.Lookup.
func (p *Pipeline) lookup(ctx context.Context, spec *keyed.Spec, key string) (value []byte, found bool, err error) {
	if p.plan == nil || !slices.Contains(p.plan.specs, spec) {
		return nil, false, errs.Invalid("the state %q is not in pipeline.Config.State: list it there", spec.Name)
	}
	var (
		owned int
		sure  bool
	)
	for _, s := range p.shards() {
		store := s.published.Load()
		if store == nil {
			continue
		}
		owned++
		if value, found = store.Lookup(spec, key); !found && !s.isHomeOf(key) && owned < s.surveyor.shards {
			continue
		}
		// The change that was read, or a deletion, may not have counted yet.
		if err := s.journal.Recorded(ctx); ctx.Err() != nil {
			return nil, false, cmp.Or(err, context.Cause(ctx))
		} else if sure = err == nil; found || !sure {
			break
		}
	}
	if !sure {
		return nil, false, errs.Errorf(ErrNotOwned, "this member does not have the partition of the key %q, or is restoring it: ask another, or ask again", key)
	}
	return value, found, nil
}

func (s *shard) isHomeOf(key string) bool {
	return !s.prepartitioned && s.surveyor.known[0].hashed && s.hashesHere(key)
}

// shards lists the latest of each partition that the run has owned.
func (p *Pipeline) shards() (shards []*shard) {
	if r := p.current.Load(); r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, stage := range r.stages {
			if s, ok := stage.(*shard); ok {
				shards = append(shards, s)
			}
		}
	}
	return shards
}
