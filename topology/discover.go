// Package topology declares, discovers, watches and deletes super streams.
//
// Everywhere, a name means the super stream if there is one, and otherwise
// the plain stream of that name, which counts as one partition.
package topology

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// Stream is a super stream or a plain stream, as the broker has it.
type Stream struct {
	Name string
	// Plain is true for a plain stream.
	Plain bool
	// Partitions are in the broker's order, which routing by hash follows. A
	// stream that is bound twice is listed twice.
	Partitions []Partition
}

// Partition is one stream and where it lives. Nodes are given as the
// host:port that they advertise.
type Partition struct {
	Name string
	// Leader is empty while the stream has none.
	Leader   string
	Replicas []string
}

// Names lists the partitions' names, in order.
func (s Stream) Names() []string {
	names := make([]string, len(s.Partitions))
	for i, p := range s.Partitions {
		names[i] = p.Name
	}
	return names
}

func open(cluster *superstream.Cluster, name string) (*conn.Pool, error) {
	if cluster == nil {
		return nil, access.ErrNoCluster
	}
	return access.Pool(cluster), checkName("the stream's name", name)
}

func checkName(field, name string) error {
	if !utf8.ValidString(name) { // The broker would drop the connection.
		return errs.Invalid("%s is %q, which is not UTF-8: the broker allows no other encoding", field, name)
	}
	return access.CheckName(field, name)
}

// query is a read-only request that is retried while the cluster is unavailable.
func query[T any](ctx context.Context, pool *conn.Pool, request func(context.Context, *conn.Conn) (T, error)) (T, error) {
	return conn.Retry(ctx, pool, func() (T, error) { return conn.Query(ctx, pool, request) })
}

func bound(ctx context.Context, pool *conn.Pool, name string) ([]string, error) {
	return query(ctx, pool, func(ctx context.Context, c *conn.Conn) ([]string, error) { return c.Partitions(ctx, name) })
}

func place(ctx context.Context, pool *conn.Pool, streams []string) (map[string]wire.Placement, error) {
	return conn.Retry(ctx, pool, func() (map[string]wire.Placement, error) { return pool.Placements(ctx, streams) })
}

// Discover finds a super stream's partitions from its exchange and bindings,
// however they were made, with their leaders and replicas. If there is no
// such stream, the error matches [superstream.ErrNotFound].
func Discover(ctx context.Context, cluster *superstream.Cluster, name string) (Stream, error) {
	pool, err := open(cluster, name)
	if err != nil {
		return Stream{}, err
	}
	names, err := bound(ctx, pool, name)
	exchange := err == nil
	if !exchange && !errors.Is(err, superstream.ErrNotFound) {
		return Stream{}, err
	}
	s := Stream{Name: name, Plain: len(names) == 0}
	if s.Plain {
		names = []string{name}
	}
	placements, err := place(ctx, pool, names)
	switch missing := s.Plain && placements[name].Code == wire.StreamNotFound; {
	case err != nil:
		return Stream{}, err
	case missing && exchange:
		return Stream{}, errs.Errorf(superstream.ErrNotFound, "the exchange %q has no stream bound to it: bind some, or declare a super stream", name)
	case missing:
		return Stream{}, errs.Errorf(superstream.ErrNotFound, "no super stream or stream is named %q: check the name and the virtual host, or declare it", name)
	}
	for _, name := range names {
		s.Partitions = append(s.Partitions, Partition{Name: name, Leader: placements[name].Leader, Replicas: placements[name].Replicas})
	}
	return s, nil
}

// Route lists the partitions that are bound with a key. There may be none.
func Route(ctx context.Context, cluster *superstream.Cluster, name, key string) ([]string, error) {
	pool, err := open(cluster, name)
	if err != nil || len(key) > wire.MaxName { // No binding has a longer key.
		return nil, err
	}
	return query(ctx, pool, func(ctx context.Context, c *conn.Conn) ([]string, error) { return c.Route(ctx, name, key) })
}

// Watch yields a super stream's partition names at once, and again whenever
// they have changed. The broker does not announce changes, so it looks once
// every interval (default 10 s). A look that fails yields its error and the
// watch goes on. It ends with the context or the cluster handle.
func Watch(ctx context.Context, cluster *superstream.Cluster, name string, interval time.Duration) iter.Seq2[[]string, error] {
	if interval <= 0 {
		interval = 10 * time.Second
	}
	return func(yield func([]string, error) bool) {
		pool, err := open(cluster, name)
		if err != nil {
			yield(nil, err)
			return
		}
		ctx, cancel := conn.Either(ctx, pool.Context())
		defer cancel()
		for last, first := []string(nil), true; first || retry.Sleep(ctx, interval); first = false {
			names, err := bound(ctx, pool, name)
			if ctx.Err() != nil {
				return
			}
			if (first || err != nil || !slices.Equal(names, last)) && !yield(slices.Clone(names), err) {
				return
			}
			if err == nil {
				last = names
			}
		}
	}
}

// Range is the span of offsets in a partition. Not all of them are messages:
// the broker's own entries take up offsets too.
type Range struct {
	// First is the oldest offset that retention has left.
	First int64
	// Last is the newest message's offset, or -1 if there is no message.
	Last int64
}

// Offsets asks a partition's leader for its range.
func Offsets(ctx context.Context, cluster *superstream.Cluster, partition string) (Range, error) {
	pool, err := open(cluster, partition)
	if err != nil {
		return Range{}, err
	}
	b, err := pool.Seek(ctx, partition, wire.OffsetSpec{Type: wire.OffsetLast})
	if err != nil {
		return Range{}, err
	}
	return Range{First: b.First, Last: b.Chunk.End() - 1}, nil
}
