package conn

import (
	"context"
	"fmt"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
)

// Create creates a plain stream.
func (c *Conn) Create(ctx context.Context, stream string, args map[string]string) error {
	_, err := c.call(ctx, op{"create stream", stream, "configure"}, wire.Request(wire.Create).Text(stream).Properties(args))
	return err
}

// Delete deletes a plain stream.
func (c *Conn) Delete(ctx context.Context, stream string) error {
	_, err := c.call(ctx, op{"delete stream", stream, "configure"}, wire.Request(wire.Delete).Text(stream))
	return err
}

// CreateSuperStream creates an exchange, its streams and their bindings.
func (c *Conn) CreateSuperStream(ctx context.Context, name string, partitions, keys []string, args map[string]string) error {
	if err := c.Require(wire.CreateSuperStream, 1, "creating a super stream", "3.13"); err != nil {
		return err
	}
	_, err := c.call(ctx, op{"create super stream", name, "configure, read and write"},
		wire.Request(wire.CreateSuperStream).Text(name).Texts(partitions).Texts(keys).Properties(args))
	return withPartitions(err)
}

// DeleteSuperStream deletes an exchange and the streams bound to it.
func (c *Conn) DeleteSuperStream(ctx context.Context, name string) error {
	if err := c.Require(wire.DeleteSuperStream, 1, "deleting a super stream", "3.13"); err != nil {
		return err
	}
	_, err := c.call(ctx, op{"delete super stream", name, "configure, read and write"}, wire.Request(wire.DeleteSuperStream).Text(name))
	return withPartitions(err)
}

// withPartitions completes the remedy for a refused request about a super
// stream. The broker checks its exchange and its streams, and names neither.
func withPartitions(err error) error {
	if !HasCode(err, wire.AccessRefused) {
		return err
	}
	return fmt.Errorf("%w, and on each of its partitions", err)
}

// Partitions lists the streams bound to an exchange, once for each binding.
func (c *Conn) Partitions(ctx context.Context, name string) ([]string, error) {
	streams, err := ask(ctx, c, op{"list the partitions of", name, "read or write"}, wire.Request(wire.Partitions).Text(name), (*wire.Reader).Texts)
	return streams, withPartitions(err)
}

// Route lists the streams bound to an exchange with a key.
func (c *Conn) Route(ctx context.Context, name, key string) ([]string, error) {
	streams, err := ask(ctx, c, op{"route a key through", name, "write"}, wire.Request(wire.Route).Text(key).Text(name), (*wire.Reader).Texts)
	return streams, withPartitions(err)
}

// Stats gives a stream's statistics, as this node's replica has them, if it has one.
// One that has just started can be far behind.
func (c *Conn) Stats(ctx context.Context, stream string) (wire.Stats, error) {
	return ask(ctx, c, op{"read from", stream, "read"}, wire.Request(wire.StreamStats).Text(stream), (*wire.Reader).Stats)
}

// Sequence gives the id up to which the leader drops what is sent under a publisher's name, or 0.
func (c *Conn) Sequence(ctx context.Context, reference, stream string) (uint64, error) {
	return ask(ctx, c, op{"look up a named producer's sequence in", stream, "read"},
		wire.Request(wire.QuerySequence).Text(reference).Text(stream), (*wire.Reader).Uint64)
}

// StoredOffset is what a stream has under a name.
type StoredOffset struct {
	Offset int64
	Found  bool
}

// QueryOffsets reads several names in order, in one round trip.
func (c *Conn) QueryOffsets(ctx context.Context, stream string, names ...string) (stored []StoredOffset, err error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	queries := make([]pending, len(names))
	for i, name := range names {
		queries[i] = c.begin(op{"look up a stored offset in", stream, "read"}, wire.Request(wire.QueryOffset).Text(name).Text(stream))
	}
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	stored = make([]StoredOffset, len(names))
	for i, query := range queries {
		r, failure := query.result(ctx)
		if failure == nil {
			stored[i], failure = StoredOffset{int64(r.Uint64()), true}, r.Err()
		}
		if err == nil && failure != nil && !HasCode(failure, wire.NoOffset) {
			err = failure
			giveUp()
		}
	}
	return stored, err
}

// QueryOffset gives the offset stored under a name.
func (c *Conn) QueryOffset(ctx context.Context, name, stream string) (offset int64, ok bool, err error) {
	stored, err := c.QueryOffsets(ctx, stream, name)
	if err != nil {
		return 0, false, err
	}
	return stored[0].Offset, stored[0].Found, nil
}

// SendOffset stores an offset, and does not wait. Later requests come after it.
func (c *Conn) SendOffset(name, stream string, offset int64) {
	c.send(func(dst []byte) wire.Frame {
		return wire.Begin(dst, wire.StoreOffset).Text(name).Text(stream).Int64(offset)
	})
}

// PutOffset stores an offset, and gives what the leader has under the name then.
func (c *Conn) PutOffset(ctx context.Context, name, stream string, offset int64) (stored int64, ok bool, err error) {
	if ctx.Err() != nil {
		return 0, false, context.Cause(ctx)
	}
	c.SendOffset(name, stream, offset)
	return c.QueryOffset(ctx, name, stream)
}

// StoreOffset stores an offset and reads it back, since the broker drops a
// store that it refuses without a word.
func (c *Conn) StoreOffset(ctx context.Context, name, stream string, offset int64) error {
	stored, ok, err := c.PutOffset(ctx, name, stream, offset)
	if err == nil && (!ok || stored != offset) {
		err = errs.Errorf(errs.ErrUnavailable, "offset %d was not stored for %q in %q: the leader moved, or another member wrote over it", offset, name, stream)
	}
	return err
}

func metadataRequest(streams []string) wire.Frame { return wire.Request(wire.Metadata).Texts(streams) }

func (c *Conn) metadata(ctx context.Context, streams []string) (map[string]wire.Placement, error) {
	r, err := c.exchange(ctx, op{verb: "locate streams"}, metadataRequest(streams))
	if err != nil {
		return nil, err
	}
	placements := r.Placements()
	return placements, r.Err()
}

// Sync returns once the broker has acted on everything sent before it, and
// all that it sent in return has been read.
func (c *Conn) Sync(ctx context.Context) error {
	_, err := c.metadata(ctx, nil)
	return err
}
