// Package dedup finds out what is truly stored under a publisher's name.
//
// The broker drops an id at or below the highest that it has for the name, and confirms it
// like any other. That highest id can be wrong. When a leader starts a segment, it writes a
// snapshot that already has the ids of its next batch, and then the batch. If the log ends
// between the two, the next leader has ids whose messages were never written: a hole.
//
// Whoever sends into a hole does so under a name that is made from it, and sends nothing
// beyond it until it is filled. So a name that has gone past a hole has no messages missing.
//
// The fault is in handle_batch of osiris_writer.erl, in osiris 1.10.3 as RabbitMQ 4.2.5 has it. To see it
// with any client, publish under a name at full speed to a stream with small segments, kill -9 the node,
// and send the unconfirmed messages again.
package dedup

import (
	"cmp"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
)

// Position is where a publisher goes on in one partition.
type Position struct {
	// Reported is the broker's highest id for the name.
	Reported uint64
	// Stored is the id up to which messages are stored on most replicas, or 0 if that is
	// below the publisher's next.
	Stored uint64
	// Name is what to send under. If HoleEnd is not 0, that holds for the ids up to it, and
	// the publisher must then find its position again.
	Name    string
	HoleEnd uint64
}

// Find gives the position of a publisher that sends no id below next. The attachment is on the
// leader, and has a publisher already, so that it ends if another leader takes over.
func Find(a *conn.Attachment, name string, next uint64) (Position, error) {
	// Any other refusal is better put by the query.
	if err := a.Serving(); errs.Retryable(err) {
		return Position{}, err
	}
	return query(a, name, max(next, 1))
}

func query(a *conn.Attachment, name string, next uint64) (Position, error) {
	reported, err := a.Sequence(a.Context(), name, a.Stream())
	if err != nil {
		return Position{}, err
	}
	if reported >= next {
		switch whole, err := settle(a, name, reported); {
		case err != nil:
			return Position{}, err
		case whole:
			return Position{Reported: reported, Stored: reported, Name: name}, nil
		}
	}
	return resolve(a, name, reported, next)
}

// resolve gives the position that follows from an id which the broker has had for a name. The
// holes up to it must be noted.
func resolve(a *conn.Attachment, name string, reported, next uint64) (Position, error) {
	at := Position{Reported: reported, Name: name}
	if reported < next {
		return at, nil
	}
	start, found, err := note.Hole{Publisher: name, End: reported}.Start(a)
	if err != nil {
		return at, err
	}
	if !found || start == reported {
		at.Stored = reported
		return at, nil
	}
	// The hole may start with another, if a sub-entry went across that one's end and was lost too.
	before, err := resolve(a, name, start, next)
	if err != nil {
		return at, err
	}
	refill, err := query(a, note.Hole{Publisher: name, End: reported}.Refill(), next) // It can have a hole of its own.
	at.Stored, at.Name, at.HoleEnd = max(before.Stored, refill.Stored), refill.Name, cmp.Or(refill.HoleEnd, reported)
	return at, err
}

// settle waits until most replicas have what the broker has reported, and says whether the last
// chunk shows that id to be written. If not, it notes the holes that the log has.
func settle(a *conn.Attachment, name string, reported uint64) (whole bool, err error) {
	ctx, stream := a.Context(), a.Stream()
	stats, err := a.Stats(ctx, stream)
	if err != nil {
		return false, err
	}
	if err := a.AwaitCommit(ctx); err != nil {
		return false, errs.Errorf(errs.ErrUnavailable, "what is stored under %q has not reached most of the stream's replicas: %w", name, err)
	}
	if again, err := a.Sequence(ctx, name, stream); err != nil || again < reported {
		return false, cmp.Or(err, errs.Errorf(errs.ErrUnavailable, "stream %q has a new leader", stream))
	}
	last, err := a.ChunkAt(stats.Last)
	if err != nil {
		return false, err
	}
	if id, _ := idOf(name, last); last.User && id == reported {
		return true, nil
	}
	// A snapshot at the end may be that of a batch which the leader is writing just now, and
	// has finished by the time that it answered the second query.
	if last.Snapshot {
		if stats, err = a.Stats(ctx, stream); err == nil && stats.Last > last.First {
			return settle(a, name, reported)
		}
		if err != nil {
			return false, err
		}
	}
	return false, noteHoles(a, stats.First, last)
}

func idOf(name string, chunk conn.Tracked) (id uint64, found bool) {
	for _, s := range chunk.Sequences {
		if s.Name == name {
			return s.ID, true
		}
	}
	return 0, false
}
