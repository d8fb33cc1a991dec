package consumer

import (
	"context"
	"time"

	"github.com/warren/warren/consumer/internal/group"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/progress"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/superstream"
)

// Store keeps, for each group and partition, the last offset that was handled.
// It is called for several partitions at once. An error that matches
// [superstream.ErrUnavailable] is tried again; any other stops the consumer,
// but for [ErrOwnershipLost].
//
// It is also given one number of 53 bits for each partition, under a group named
// warren-origin-HASH, by which Warren knows a stream that was created again. A store
// that refuses that, or ignores the group's name, works without the check.
type Store interface {
	// Load reports false if nothing is stored. It is called each time a
	// partition is assigned, and now and then to see how far it has got.
	Load(ctx context.Context, group, partition string) (offset int64, ok bool, err error)
	// Save returns nil only once the offset is stored. The offset is -1 for
	// "before the first message".
	Save(ctx context.Context, group, partition string, offset int64) error
}

// FencingStore is a [Store] that can shut out a partition's former owners.
type FencingStore interface {
	Store
	// Claim is called when a partition is assigned, before Load. It returns a
	// context derived from ctx, whose values then reach Load, Save, the handler
	// and the callbacks for as long as the partition is owned. A sink finds them
	// with [PartitionContext].
	Claim(ctx context.Context, group, partition string) (context.Context, error)
}

// stored is what is stored for cfg's group.
func (cfg *Config) stored(cluster *superstream.Cluster) progress.Group {
	return progress.Group{Pool: access.Pool(cluster), Name: cfg.Group, Store: cfg.Store}
}

// withStore reaches the group's store without a tracker.
func withStore(ctx context.Context, cluster *superstream.Cluster, cfg *Config, partition string, use func(Store) error) error {
	return cfg.stored(cluster).WithStore(ctx, partition, func(s progress.Store) error { return use(s) })
}

// tracker is a partition's way to its leader, and to the group's offset wherever that is kept.
type tracker struct {
	*group.Tracker
	store Store // nil for the broker
}

// withStore calls use with the group's store: again and again if that is the
// broker, until it succeeds, and otherwise once.
func (t tracker) withStore(ctx context.Context, use func(context.Context, Store) error) error {
	if t.store != nil {
		return use(ctx, t.store)
	}
	return t.Insist(ctx, func(ctx context.Context, a *conn.Attachment) error { return use(ctx, progress.BrokerStore{Leader: a}) })
}

const (
	// slowStore is how long a call of a Store takes before Status shows the wait.
	slowStore = time.Second
	// lookLimit bounds a standby's call, which holds up its other polls.
	lookLimit = 5 * time.Second
)

var errSlowStore = errs.Errorf(errs.ErrUnavailable, "waiting for the offset store, which has not answered: a former owner may have the partition locked there")

func storeBackoff() retry.Backoff {
	return retry.Backoff{First: 100 * time.Millisecond, Max: 5 * time.Second}
}

// untilAvailable waits out a store that is down, and keeps the partition meanwhile.
func untilAvailable(ctx context.Context, r *run, p *partition, t *term, use func() error) error {
	tell := func(err error) {
		r.log.Warn("waiting for the offset store", "partition", p.name, "group", r.cfg.Group, "error", err)
		p.post(troubled{storePart, t, err})
	}
	defer p.post(troubled{part: storePart, term: t})
	for backoff := storeBackoff(); ; {
		err := ifSlow(use, func() {
			if r.cfg.Store != nil { // The tracker tells of the broker's trouble.
				tell(errSlowStore)
			}
		})
		if !errs.Retryable(err) {
			return err
		}
		tell(err)
		if !backoff.Wait(ctx) {
			return errs.Interrupted(ctx, err)
		}
	}
}

// ifSlow calls use, and meanwhile slow if that takes long. Both have ended when it returns.
func ifSlow(use func() error, slow func()) error {
	told := make(chan struct{})
	timer := time.AfterFunc(slowStore, func() { defer close(told); slow() })
	defer func() {
		if !timer.Stop() {
			<-told
		}
	}()
	return use()
}

// load reads the group's offset, for a term or before the first.
func load(ctx context.Context, r *run, p *partition, t *term) (offset int64, stored bool, err error) {
	err = untilAvailable(ctx, r, p, t, func() error {
		return p.tracker.withStore(ctx, func(ctx context.Context, s Store) (err error) {
			offset, stored, err = s.Load(ctx, r.cfg.Group, p.name)
			return err
		})
	})
	return offset, stored, err
}

// look reads the group's offset from its Store, for a standby.
func look(ctx context.Context, cfg *Config, partition string) (offset int64, stored bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	err = errs.Guard(func() (err error) {
		offset, stored, err = cfg.Store.Load(ctx, cfg.Group, partition)
		return err
	})
	if err != nil && ctx.Err() != nil {
		err = errSlowStore
	}
	return offset, stored, err
}
