package consumer

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/progress"
)

// mirrorLimit bounds one try to copy a Store's offset to the broker.
const mirrorLimit = 2 * time.Second

// mirror is a term's state in keeping the group's bookmark, and a Store's origin. A commit
// to the broker stores the bookmark itself. One to a Store does not wait for the broker,
// so the bookmark follows it.
type mirror struct {
	loaded atomic.Int64 // the Store's offset when last read, which a handler can move without a commit

	mu         sync.Mutex
	bookmark   progress.Place // the latest that is stored
	provenance progress.Provenance
}

func (t *term) origin() progress.Origin { return t.cfg.stored(t.cluster).Origin(t.p.name) }

// checkOrigin fails if the offset in the Store is of a former stream.
func (t *term) checkOrigin(ctx context.Context, offset int64, stored bool) error {
	origin := t.origin()
	return untilAvailable(ctx, t.run, t.p, t, func() error {
		found, err := origin.Check(ctx)
		switch {
		case err != nil:
			return err
		case found == progress.OtherStream && stored && offset >= 0:
			return errOtherStream(t.p.name, offset)
		case found == progress.OtherStream || found == progress.Unmarked && stored:
			found, err = origin.Adopt(ctx)
		}
		t.noteProvenance(found)
		return err
	})
}

func errOtherStream(partition string, offset int64) error {
	return errs.Errorf(ErrOffsetOutOfRange,
		"partition %q was deleted and created again, and the Store's offset %d is of the former stream: call consumer.Reset with the Store, and run again", partition, offset)
}

func (t *term) noteProvenance(found progress.Provenance) {
	t.mirror.provenance = found
	if found == progress.Unmarkable {
		t.unmarkable.Do(func() {
			t.log.Warn("the Store cannot keep a number under a second group's name, so a stream that is created again may not be noticed", "group", t.cfg.Group)
		})
	}
}

// checkBookmark finds out whether the group's offset is past the bookmark, which a commit stores first.
func (t *term) checkBookmark(ctx context.Context, offset int64) error {
	var bookmark int64
	err := t.p.tracker.Insist(ctx, func(ctx context.Context, a *conn.Attachment) (err error) {
		bookmark, _, err = a.QueryOffset(ctx, note.Bookmark(t.cfg.Group), t.p.name)
		return err
	})
	place := progress.Parse(bookmark)
	t.unnoted = place.Exists && place.Offset < offset
	return err
}

// revive reports whether the group was deleted, and then stores where it starts.
func (t *term) revive(ctx context.Context) (revived bool, err error) {
	start := func(deletedAt int64) int64 {
		switch {
		case t.retriesOf != "": // The earlier retries are the deleted group's.
			return deletedAt
		case t.bounds.ahead: // An offset that the partition has not reached cannot be stored.
			return t.bounds.mark.End()
		}
		return t.bounds.start
	}
	err = t.p.tracker.Insist(ctx, func(ctx context.Context, a *conn.Attachment) (err error) {
		revived, err = progress.Revive(ctx, a, t.cfg.Group, start)
		return err
	})
	return revived, err
}

// openBookmark stores where the term starts.
func (t *term) openBookmark(ctx context.Context, stored bool) error {
	b := progress.Place{Exists: true, InStore: t.cfg.Store != nil, Stored: stored, Offset: t.committed.Load()}
	t.mirror.bookmark = b
	t.mirror.loaded.Store(minOffset)
	return t.p.tracker.Insist(ctx, func(ctx context.Context, a *conn.Attachment) error { return b.Put(ctx, a, t.cfg.Group) })
}

// followStore brings the bookmark up to the Store's offset. The next call makes up for one that fails.
func (t *term) followStore(ctx context.Context) {
	if t.cfg.Store == nil {
		return
	}
	m := &t.mirror
	m.mu.Lock()
	defer m.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, mirrorLimit)
	defer cancel()
	b := m.bookmark
	if offset := max(t.committed.Load(), m.loaded.Load()); offset > b.Offset {
		b.Offset, b.Stored = offset, true
	}
	if b != m.bookmark && t.p.tracker.Insist(ctx, func(ctx context.Context, a *conn.Attachment) error { return b.Put(ctx, a, t.cfg.Group) }) == nil {
		m.bookmark = b
	}
	if b.Stored && m.provenance == progress.Unmarked {
		if found, err := t.origin().Adopt(ctx); err == nil {
			t.noteProvenance(found)
		}
	}
}
