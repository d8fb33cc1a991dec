package shovel

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/notebook"
	"github.com/warren/warren/internal/placement"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// A router chooses the partitions of a stream destination.
type router struct {
	// asked is the definition's dest-routing. If it is empty, the destination decides.
	asked string
	byKey bool
	// placedFrom is, for each partition of a source stream, the first offset that is placed
	// beside its neighbours. An earlier one may have been sent with its routing key or its
	// partition's name for a key, and hashed, and a pipeline's replay must go the same way.
	placedFrom map[string]int64
}

// origin is what routing knows of a message from a stream. It travels in the context.
type origin struct {
	partition string // empty if the message's key alone decides
	unplaced  bool   // it is before placedFrom
}

type originKey struct{}

func newRouter(ctx context.Context, cluster *superstream.Cluster, stream, asked string) (*router, error) {
	r := &router{asked: asked, byKey: asked == "key"}
	if asked != "" {
		return r, nil
	}
	found, err := topology.Discover(ctx, cluster, stream)
	if err == nil {
		r.byKey, err = topology.RoutesByKey(ctx, cluster, found)
	}
	return r, err
}

// route is a [partition.Strategy].
func (r *router) route(ctx context.Context, msg superstream.Message, layout partition.Layout) ([]int, error) {
	from, _ := ctx.Value(originKey{}).(origin)
	if !r.byKey || from.unplaced && r.asked == "" {
		return placement.ByHash(&msg, from.partition, len(layout.Partitions())), nil
	}
	indexes, err := placement.ByKey(ctx, &msg, from.partition, layout)
	if r.asked == "" && errors.Is(err, partition.ErrUnroutable) { // It may be no fault of the message, so no policy may skip it.
		err = finalError{errs.Invalid("%v, or set the routing to hash", err)}
	}
	return indexes, err
}

// findPlacedFrom fills in placedFrom. The first run to look notes it: past all that a partition
// holds if the group's pipeline has begun there, and otherwise 0.
func (r *router) findPlacedFrom(ctx context.Context, cluster *superstream.Cluster, source topology.Stream, group string) error {
	offsets := make([]int64, len(source.Partitions))
	visits, ctx := errgroup.WithContext(ctx)
	visits.SetLimit(32)
	for i, name := range source.Names() {
		visits.Go(func() (err error) {
			offsets[i], err = placedFrom(ctx, cluster, name, group)
			return err
		})
	}
	if err := visits.Wait(); err != nil {
		return fmt.Errorf("look up how the group %q has routed: %w", group, err)
	}
	for i, name := range source.Names() {
		r.placedFrom = with(r.placedFrom, name, offsets[i])
	}
	return nil
}

func placedFrom(ctx context.Context, cluster *superstream.Cluster, partition, group string) (int64, error) {
	notes, name := notebook.In(cluster, partition), note.Placed(group)
	noted, found, err := notes.Get(ctx, name)
	if err == nil && found && noted < note.Kept { // The group was deleted.
		return 0, notes.Put(ctx, name, note.Kept)
	}
	if err != nil || found {
		return noted - note.Kept, err
	}
	span := topology.Range{Last: -1}
	_, begun, err := notes.Get(ctx, note.Salt(group))
	if err == nil && begun {
		span, err = topology.Offsets(ctx, cluster, partition)
	}
	if err != nil {
		return 0, err
	}
	noted, err = notes.Once(ctx, name, note.Kept+span.Last+1)
	return noted - note.Kept, err
}
