package journal

import (
	"errors"
	"fmt"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// survey is what a term finds before it reads records.
type survey struct {
	salt       int64
	identity   int64
	bound      bool
	checkpoint position
	end        int64 // the offset after the last part
}

// survey checks that the journal is whole. An owner creates it if the salt has never had one.
func (j *Journal) survey(owner bool) (s survey, err error) {
	noted, err := j.notes()
	if err != nil {
		return s, err
	}
	s.salt, s.bound = noted.Salt, noted.Identity != 0
	held, err := j.pool.Seek(j.ctx, j.name, wire.OffsetSpec{Type: wire.OffsetLast})
	if errors.Is(err, superstream.ErrNotFound) && !s.bound {
		if !owner {
			return s, nil
		}
		if err := j.create(); err != nil {
			return s, err
		}
		held, err = j.pool.Seek(j.ctx, j.name, wire.OffsetSpec{Type: wire.OffsetLast})
	}
	if err == nil {
		s.identity, err = note.Identity(j.ctx, j.pool, j.name)
	}
	if held.Found {
		s.end = held.Chunk.End()
	}
	switch {
	case err != nil:
		return s, j.cfg.explain(err)
	case s.bound && s.identity != noted.Identity:
		return s, j.cfg.Damaged(errReplaced)
	case held.Found:
		s.checkpoint, err = j.findCheckpoint(s.identity, held.First, s.end)
	}
	switch {
	case err != nil:
		return s, err
	case s.checkpoint.Next < held.First:
		return s, j.cfg.Damaged(errOutrun)
	case s.end < noted.End:
		return s, j.cfg.Damaged(errShortened)
	}
	// A term that went by an older salt than a record's would cut the newer one's records off.
	again, err := j.notes()
	if err == nil && again.Salt != s.salt {
		return j.survey(owner)
	}
	return s, err
}

func (j *Journal) create() error {
	_, err := j.cfg.Create(j.ctx, j.cluster)
	if !errors.Is(err, superstream.ErrAccessRefused) {
		return j.cfg.explain(err)
	}
	err = fmt.Errorf("%w, or have an account that may do so run: warren journal create %q %q", err, j.cfg.Stream, j.cfg.Group)
	if !j.cfg.Added {
		return err
	}
	if j.opening.Load() == nil {
		j.pool.Log().Warn("an added partition waits for its journal", "partition", j.cfg.Partition, "error", err)
	}
	return errs.Errorf(superstream.ErrUnavailable, "%v", err)
}

func (j *Journal) notes() (n note.Journal, err error) {
	err = j.pool.AtLeader(j.ctx, j.cfg.Partition, conn.Tracking, func(a *conn.Attachment) (err error) {
		n, err = note.ReadJournal(a, j.cfg.Group)
		return err
	})
	return n, err
}

// findCheckpoint takes the last part's, unless that is too old. A former owner may have written
// that part long after it was shut out, and then another has a later one.
func (j *Journal) findCheckpoint(identity, first, end int64) (latest position, err error) {
	for _, start := range []consumer.Position{consumer.AtOffset(end - 1), consumer.First()} {
		err = j.scan(j.ctx, consumer.Config{Stream: j.name, Start: start, StopAtEnd: true}, &j.reader, func(_ note.Input, h *header, _ []byte) error {
			if h.Identity == identity && h.Checkpoint.Next > latest.Next {
				latest = h.Checkpoint
			}
			return nil
		})
		if err != nil || latest.Next >= first {
			break
		}
	}
	return latest, err
}
