package progress

import (
	"context"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
)

// Group reaches a group's offsets from outside it, whether or not it is running.
type Group struct {
	Pool *conn.Pool
	Name string
	// Store is nil if the broker has the offsets, or if its bookmarks are to stand for them.
	Store Store
}

// WithStore calls use with the store that has the group's offset, again while that is unavailable.
func (g Group) WithStore(ctx context.Context, partition string, use func(Store) error) error {
	if g.Store != nil {
		_, err := conn.Retry(ctx, g.Pool, func() (struct{}, error) { return struct{}{}, use(g.Store) })
		return err
	}
	return g.Pool.AtLeader(ctx, partition, conn.Consuming, func(a *conn.Attachment) error { return use(BrokerStore{a}) })
}

// Measure is a reading of a partition with this group alone.
func (g Group) Measure(ctx context.Context, partition string) (r Reading, err error) {
	inStore, err := g.placeInStore(ctx, partition)
	if err != nil {
		return r, err
	}
	err = g.Pool.AtLeader(ctx, partition, conn.Consuming, func(a *conn.Attachment) error {
		ctx := a.Context()
		stats, err := a.Stats(ctx, partition)
		switch {
		case err != nil:
		case g.Store == nil:
			r, err = Measure(ctx, a, stats, Reading{}, g.Name)
		default:
			r, err = measure(ctx, a, stats, Reading{}, inStore)
		}
		return err
	})
	return r, err
}

// placeInStore is zero unless the group has a Store, with an offset of this stream.
func (g Group) placeInStore(ctx context.Context, partition string) (place Place, err error) {
	if g.Store == nil {
		return place, nil
	}
	err = g.WithStore(ctx, partition, func(s Store) error {
		offset, stored, err := s.Load(ctx, g.Name, partition)
		if err != nil || !stored {
			return err
		}
		found, err := g.Origin(partition).Check(ctx)
		if err == nil && found != OtherStream {
			place = Place{Exists: true, InStore: true, Stored: true, Offset: offset}
		}
		return err
	})
	return place, err
}

// Reset makes offset the last that the group has handled in a partition.
func (g Group) Reset(ctx context.Context, partition string, offset int64) error {
	// Under its former producer names, a pipeline's destinations would drop the replay.
	err := g.Pool.AtLeader(ctx, partition, conn.Consuming, func(a *conn.Attachment) error { return note.RenewSalt(ctx, a, g.Name) })
	if err != nil {
		return err
	}
	err = g.WithStore(ctx, partition, func(s Store) error {
		if err := s.Save(ctx, g.Name, partition, offset); err != nil || g.Store == nil {
			return err
		}
		_, err := g.Origin(partition).Adopt(ctx)
		return err
	})
	if err != nil || g.Store == nil {
		return err
	}
	return g.Pool.AtLeader(ctx, partition, conn.Consuming, func(a *conn.Attachment) error {
		return Place{InStore: true, Stored: true, Offset: offset}.Put(a.Context(), a, g.Name)
	})
}
