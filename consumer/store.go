package consumer

import (
	"context"

	"github.com/warren/warren/internal/conn"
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
