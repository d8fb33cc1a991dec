// Package dedup finds out what is truly stored under a publisher's name.
//
// The broker drops an id at or below the highest that it has for the name, and confirms it
// like any other. That highest id can be wrong. When a leader starts a segment, it writes a
// snapshot that already has the ids of its next batch, and then the batch. If the log ends
// between the two, the next leader has ids whose messages were never written: a hole.
//
// Whoever sends into a hole does so under a name that is made from it, and sends nothing
// beyond it until it is filled. So a name that has gone past a hole has no messages missing.
package dedup

import (
	"cmp"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
)

// Position is where a publisher goes on in one partition.
type Position struct {
	// Claimed is the broker's highest id for the name.
	Claimed uint64
	// Stored is the id up to which messages are stored on most replicas, or 0 if that is
	// below the publisher's next.
	Stored uint64
	// Name is what to send under. If HoleEnd is not 0, that holds for the ids up to it, and
	// the publisher must then find its position again.
	Name    string
	HoleEnd uint64
}

// Find gives the position of a publisher that sends no id below next. The lease is on the
// leader, and has a publisher already, so that it ends if another leader takes over.
func Find(l *conn.Lease, name string, next uint64) (Position, error) {
	// Any other refusal is better put by the query.
	if err := l.Serving(); errs.Retryable(err) {
		return Position{}, err
	}
	return query(l, name, max(next, 1))
}

func query(l *conn.Lease, name string, next uint64) (Position, error) {
	claimed, err := l.Sequence(l.Context(), name, l.Stream())
	if err != nil {
		return Position{}, err
	}
	return resolve(l, name, claimed, next)
}

// resolve gives the position that follows from an id which the broker has had for a name.
func resolve(l *conn.Lease, name string, claimed, next uint64) (Position, error) {
	at := Position{Claimed: claimed, Name: name}
	if claimed < next {
		return at, nil
	}
	start, err := written(l, name, claimed)
	if at.Stored = start; err != nil || start == claimed {
		return at, err
	}
	// The hole may start with another, if a sub-entry went across that one's end and was lost too.
	before, err := resolve(l, name, start, next)
	if err != nil {
		return at, err
	}
	refill, err := query(l, note.Hole{Publisher: name, End: claimed}.Refill(), next) // It can have a hole of its own.
	at.Stored, at.Name, at.HoleEnd = max(before.Stored, refill.Stored), refill.Name, cmp.Or(refill.HoleEnd, claimed)
	return at, err
}

// written gives the id itself, or where the hole starts that it is the end of.
func written(l *conn.Lease, name string, claimed uint64) (uint64, error) {
	ctx, stream := l.Context(), l.Stream()
	stats, err := l.Stats(ctx, stream)
	if err != nil {
		return 0, err
	}
	if err := l.AwaitCommit(ctx); err != nil {
		return 0, errs.Errorf(errs.ErrUnavailable, "what is stored under %q has not reached most of the stream's replicas: %w", name, err)
	}
	if again, err := l.Sequence(ctx, name, stream); err != nil || again < claimed {
		return 0, cmp.Or(err, errs.Errorf(errs.ErrUnavailable, "stream %q has a new leader", stream))
	}
	last, err := l.ChunkAt(stats.Last)
	if err != nil {
		return 0, err
	}
	if id, _ := idOf(name, last); last.User && id == claimed {
		return claimed, nil
	}
	// A snapshot at the end may be that of a batch which the leader is writing just now, and
	// has finished by the time that it answered the second query.
	if last.Snapshot {
		if stats, err = l.Stats(ctx, stream); err == nil && stats.Last > last.First {
			return written(l, name, claimed)
		}
		if err != nil {
			return 0, err
		}
	}
	if err := noteHoles(l, stats.First, last); err != nil {
		return 0, err
	}
	start, found, err := note.Hole{Publisher: name, End: claimed}.Start(l)
	if found {
		return start, err
	}
	return claimed, err
}

func idOf(name string, chunk conn.Tracked) (id uint64, found bool) {
	for _, s := range chunk.Sequences {
		if s.Name == name {
			return s.ID, true
		}
	}
	return 0, false
}
