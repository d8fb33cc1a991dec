package consumer

import (
	"context"
	"math"

	"github.com/warren/warren/consumer/internal/fetch"
	"github.com/warren/warren/consumer/internal/group"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/progress"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/topology"
)

const minOffset, maxOffset = math.MinInt64, math.MaxInt64

// bounds are where a run starts and ends in one partition. They are fixed once, so
// that they mean the same after any reconnection.
type bounds struct {
	start, end int64
	notBefore  int64      // the start's time, if that has not come yet
	pinned     bool       // a group stores the start, which a later run would take otherwise
	agreed     bool       // the start is in the group's note
	ahead      bool       // the start is an offset that the partition has not reached
	sought     bool       // the partition was looked at
	mark       wire.Chunk // the newest chunk then, if it was looked at
}

func (b *bounds) locate(r *run, p *partition) (err error) {
	var at conn.Bounds
	if b.sought = p.position != First() || r.cfg.StopAtEnd; b.sought {
		// A run that has stopped at MaxMessages still owes its group the start.
		if at, err = r.pool.Seek(r.alive, p.name, wire.OffsetSpec{Type: wire.OffsetLast}); err != nil {
			return err
		}
	}
	span := topology.Range{First: at.First, Last: at.Chunk.End() - 1}
	b.end, b.mark = fetch.NoEnd, at.Chunk
	if r.cfg.StopAtEnd {
		b.end, err = r.cfg.StopAt.through(r.alive, r.pool, p.name, span)
		if err != nil {
			return err
		}
	}
	if p.position.future() {
		b.notBefore = p.position.value
	}
	b.start, err = p.position.resolve(r.alive, r.pool, p.name, span)
	b.ahead = p.position.kind == atOffset && b.start > max(span.Last+1, span.First)
	b.pinned = p.position != First() && !b.ahead
	return err
}

// settle has a member reach the partition's leader, and stores where a new group starts.
func (b *bounds) settle(r *run, p *partition, m *group.Seat) error {
	m.Remember(b.mark)
	m.Track()
	if err := b.seek(r, p); err != nil {
		return err
	}
	m.Remember(b.mark)
	return b.place(r, p)
}

// seek is a member's look at the partition, if locate has had no need of one. Its tracker has
// a connection to the leader already.
func (b *bounds) seek(r *run, p *partition) error {
	if b.sought {
		return nil
	}
	return p.tracker.Insist(r.alive, func(ctx context.Context, a *conn.Attachment) error {
		stats, err := a.Stats(ctx, p.name)
		if err != nil {
			return err
		}
		b.start = max(stats.First, 0)
		b.mark, err = progress.Newest(ctx, a, stats)
		return err
	})
}

// place notes the start of a group that has never owned the partition, so that the group
// keeps it even if this run never does, or takes the start that another member has noted.
// Only an owner stores it as the group's offset: any other could write over a commit.
func (b *bounds) place(r *run, p *partition) error {
	ctx, group := r.alive, r.cfg.Group
	var found []conn.StoredOffset
	err := p.tracker.Insist(ctx, func(ctx context.Context, a *conn.Attachment) (err error) {
		found, err = a.QueryOffsets(ctx, p.name, note.Bookmark(group), note.Start(group), note.Heartbeat(group))
		return err
	})
	if err != nil || found[0].Found {
		return err
	}
	if !found[1].Found {
		if found[2].Found || b.ahead || !b.pinned && b.start == 0 {
			return nil
		}
		if _, stored, err := load(ctx, r, p, nil); err != nil || stored {
			return err
		}
	}
	return p.tracker.Insist(ctx, func(_ context.Context, a *conn.Attachment) error {
		start, err := note.KeepStart(a, group, b.start)
		if err != nil {
			return err
		}
		if start != b.start {
			b.start, b.notBefore = start, 0
		}
		b.pinned, b.agreed, b.ahead = true, true, false
		return nil
	})
}

// originalPartitions lists those that the stream had when the group began. A
// member that starts after it has grown cannot tell otherwise, and would apply
// Config.Start to partitions that are unread from their first message.
func (r *run) originalPartitions(stream topology.Stream) ([]string, error) {
	names := stream.Names()
	if r.cfg.Group == "" || r.cfg.Start == First() || stream.Plain || len(r.cfg.Partitions) > 0 {
		return names, nil
	}
	err := r.pool.WithControl(r.ctx, func(c *conn.Conn) error {
		count, err := note.KeepBegan(r.ctx, c, names[0], r.cfg.Group, int64(len(names)))
		if err == nil {
			names = names[:min(count, int64(len(names)))]
		}
		return err
	})
	return names, err
}
