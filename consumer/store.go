package consumer

import (
	"context"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
)

// Store keeps, for each group and partition, the last offset that was handled.
// It is called for several partitions at once. An error that matches
// [superstream.ErrUnavailable] is tried again; any other stops the consumer,
// but for [ErrOwnershipLost].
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

// brokerStore keeps offsets in the partitions themselves.
type brokerStore struct{ leader *conn.Lease }

func (s brokerStore) Load(ctx context.Context, group, partition string) (int64, bool, error) {
	return s.leader.QueryOffset(ctx, group, partition)
}

func (s brokerStore) Save(ctx context.Context, group, partition string, offset int64) error {
	if err := s.leader.StoreOffset(ctx, group, partition, offset); err != nil {
		return err
	}
	return s.leader.AwaitCommit(ctx)
}

const (
	// slowStore is how long a call of a Store takes before Status shows the wait.
	slowStore = time.Second
	// lookLimit bounds a standby's call, which holds up its other errands.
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
