package pipeline

import (
	"slices"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/progress"
)

// A partition's origin is the first offset that a group had not handled when it gained state. In
// a stream that had grown by then, shards read each other's partitions, and must start there. The
// group's offset cannot tell them, since the partition's own shard may have moved it meanwhile.
// The note has the origin plus 1, so retention removes it soon after that message.

// noOrigin is that of a group that began with state.
const noOrigin = -1

// noteOrigins comes before the count of shards is noted in the first partition.
func (r *run) noteOrigins(first *conn.Attachment, partitions []string) error {
	pool, name := access.Pool(r.cluster), note.Gained(r.from.Group)
	places, noted := make([]progress.Place, len(partitions)), make([]int64, len(partitions))
	for i, partition := range partitions {
		err := pool.AtLeader(r.ctx, partition, conn.Tracking, func(a *conn.Attachment) error {
			found, err := progress.Read(a.Context(), a, 0, r.from.Group)
			if err == nil {
				places[i] = found[0]
				noted[i], _, err = a.QueryOffset(a.Context(), name, partition)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	// If another member has noted the origins, its shards may have moved the offsets.
	if shards, err := note.Shards(first, r.from.Group); err != nil || shards != 0 {
		return err
	}
	hasRun := slices.ContainsFunc(places, func(p progress.Place) bool { return p.Exists })
	for i, partition := range partitions {
		origin := int64(noOrigin)
		if places[i].Exists {
			origin = places[i].Offset + 1
		} else if hasRun { // It has been added since.
			origin = 0
		}
		if noted[i] == origin+1 {
			continue
		}
		if err := pool.AtLeader(r.ctx, partition, conn.Tracking, func(a *conn.Attachment) error { return note.Put(a, name, origin+1) }); err != nil {
			return err
		}
	}
	return nil
}

// originOf gives noOrigin for an input that is not to start there.
func (s *shard) originOf(in *input) (int64, error) {
	if in.source.number > 0 || s.joined[0] || s.rebuilds {
		return noOrigin, nil
	}
	var noted int64
	err := s.insist(func() error {
		return s.atLeader(s.intake, in.name, func(a *conn.Attachment) (err error) {
			noted, _, err = a.QueryOffset(a.Context(), note.Gained(s.from.Group), in.name)
			return err
		})
	})
	return noted - 1, err
}
