package journal

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// Retention removes a journal's older records, so state is saved before it gets to them. A small
// state is saved by appending all of it again. A large one goes to a stream of snapshots, which
// only one term writes, and which counts only as far as a later record says. A snapshot adds the
// keys that have changed, until reading them would take much longer than reading the live state.

// MaxStatefulRun is [MaxRun] for a pipeline with state, since retention must leave more.
const MaxStatefulRun = 8 << 20

// SaveEvery is how many bytes of records follow a save before the next. A state of up to half of
// that stays in the journal. Only a simulation changes it, before anything runs.
var SaveEvery int64 = 16 << 20

// saved says where the state is: in some snapshots, and then in the records since a place.
type saved struct {
	Since Link
	// Stream is the number of the stream that has the snapshots, or 0. They are its parts from
	// From to the one with the ID Last.
	Stream uint64
	From   Link
	Last   uint64
	// Bytes is the size of the snapshots, even in the journal, and Held of all that their stream has.
	Bytes, Held int64
	// Spare is the number of a stream that may exist, and is not needed.
	Spare uint64
}

// Snapshot hands on changes that make the whole state, or else that bring the last snapshot up to date.
type Snapshot func(whole bool, emit func(changes []byte) error) error

func (o Of) snapshotStream(number uint64) string { return o.name(fmt.Sprintf(".state-%016x", number)) }

// SaveIfDue is called between appends, with about the size of the whole state. After an error the journal has stopped.
func (j *Journal) SaveIfDue(ctx context.Context, live int64, snapshot Snapshot) error {
	s := &j.head.Saved // Only this goroutine changes it.
	if s.Stream == 0 && j.grown.Load() < SaveEvery+s.Bytes || s.Stream != 0 && j.grown.Load() < SaveEvery && s.Held <= 3*live+4*SaveEvery {
		return nil
	}
	return j.saveOrStop(ctx, live, snapshot)
}

// SaveIfCheap is SaveIfDue for the end of a term. It spares the next owner the records since
// the last save, unless there are few or a large state would have to be written whole.
func (j *Journal) SaveIfCheap(ctx context.Context, live int64, snapshot Snapshot) error {
	s, tail := &j.head.Saved, j.grown.Load()
	if s.Stream == 0 {
		tail -= s.Bytes
	}
	if tail < SaveEvery/16 || live > SaveEvery/2 && (!j.mayAdd(s, live) || s.isStale(live)) {
		return nil
	}
	return j.saveOrStop(ctx, live, snapshot)
}

// mayAdd reports whether this term has a stream of snapshots that has room for another.
func (j *Journal) mayAdd(s *saved, live int64) bool {
	return s.Stream != 0 && s.Stream == j.ownStream && s.Held < 2*live+2*SaveEvery
}

// isStale reports whether the snapshots take much longer to read than a whole one would.
func (s *saved) isStale(live int64) bool { return s.Bytes > live+live/4 }

func (j *Journal) saveOrStop(ctx context.Context, live int64, snapshot Snapshot) error {
	err := j.save(ctx, live, snapshot)
	if err != nil && ctx.Err() != nil {
		err = restart(err)
	}
	if err != nil {
		j.fail(err)
		return context.Cause(j.ctx)
	}
	return nil
}

func (j *Journal) save(ctx context.Context, live int64, snapshot Snapshot) (err error) {
	j.mu.Lock()
	former := j.head.Saved
	next := saved{Since: j.whole.Link, Spare: former.Stream}
	j.grown.Store(0)
	j.mu.Unlock()
	switch {
	case live <= SaveEvery/2:
		var entries []byte
		err = snapshot(true, func(changes []byte) error {
			entries = AppendChanges(entries[:0], changes)
			next.Bytes += int64(len(entries))
			return j.Append(ctx, entries, note.Input{})
		})
	case j.mayAdd(&former, live):
		since := next.Since
		next = former
		next.Since, next.Spare = since, 0
		err = j.writeSnapshot(ctx, &next, former.isStale(live), snapshot)
	default:
		next.Stream = rand.Uint64() | 1
		if err = j.createSnapshots(ctx, former, next.Stream); err == nil {
			err = j.writeSnapshot(ctx, &next, true, snapshot)
		}
		if err != nil { // A successor may have removed it before it was there.
			brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_ = j.remove(brief, next.Stream)
		}
	}
	if err != nil {
		return err
	}
	if next.Spare == 0 {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.head.Saved, j.marks, j.dirty = next, true, true
		j.wake()
		return nil
	}
	if err := j.record(ctx, next); err != nil {
		return err
	}
	return j.remove(ctx, next.Spare)
}

// record returns once a record that says where the state is counts.
func (j *Journal) record(ctx context.Context, s saved) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.head.Saved, j.marks = s, true
	j.wake()
	return j.await(ctx, func() bool { return !j.marks && j.applied == j.written })
}

// createSnapshots records the stream first, so that a successor removes it if nothing comes of it.
func (j *Journal) createSnapshots(ctx context.Context, former saved, number uint64) error {
	former.Spare, j.ownStream = number, number
	if err := j.record(ctx, former); err != nil {
		return err
	}
	err := j.insist(ctx, func() error {
		return topology.Declare(ctx, j.cluster, topology.Spec{Name: j.cfg.snapshotStream(number), Plain: true})
	})
	if errors.Is(err, superstream.ErrAccessRefused) {
		return fmt.Errorf("a partition's state is over %d MiB, so it needs streams of its own: let the account configure ^warren-journal\\. and run again: %w", SaveEvery/2>>20, err)
	}
	return err
}

// writeSnapshot adds one to the stream, and changes s to take it in.
func (j *Journal) writeSnapshot(ctx context.Context, s *saved, whole bool, snapshot Snapshot) error {
	stream, base := j.cfg.snapshotStream(s.Stream), s.Last
	if whole {
		if err := j.insist(ctx, func() error {
			held, err := j.pool.Seek(ctx, stream, wire.OffsetSpec{Type: wire.OffsetLast})
			s.From, s.Bytes = Link{held.Chunk.End(), s.Last}, 0
			return err
		}); err != nil {
			return j.cfg.explain(err)
		}
	}
	var (
		out     outlet
		entries []byte
	)
	defer out.close()
	err := out.connect(ctx, j, stream)
	if err == nil {
		err = snapshot(whole, func(changes []byte) error {
			entries = AppendChanges(entries[:0], changes)
			h := header{Format: format, First: true, ID: s.Last + 1, Follows: s.Last, Head: Head{Salt: j.head.Salt}, Identity: j.identity}
			s.Last, s.Bytes, s.Held = s.Last+out.parts(entries), s.Bytes+int64(len(entries)), s.Held+int64(len(entries))
			return out.send(ctx, h, entries, base, nil)
		})
	}
	if err == nil {
		err = out.producer.Flush(ctx)
	}
	if errors.Is(err, superstream.ErrNotFound) { // A successor has removed it, or else the next term finds the damage.
		return restart(err)
	}
	return j.cfg.explain(err)
}

// remove deletes streams of snapshots.
func (j *Journal) remove(ctx context.Context, numbers ...uint64) error {
	for _, number := range numbers {
		if number == 0 {
			continue
		}
		err := j.insist(ctx, func() error { return topology.Delete(ctx, j.cluster, j.cfg.snapshotStream(number)) })
		if err != nil && !errors.Is(err, superstream.ErrNotFound) {
			return fmt.Errorf("delete a stream of old state: %w", err)
		}
	}
	return nil
}
