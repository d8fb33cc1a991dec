package pipeline

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
)

// lookBack allows for the nodes' clocks. A look came after a shard's last message, so a growth that
// is new to the shard has routed nothing to it that was stored before that one.
const lookBack = time.Minute

// insist calls try again while the broker is unavailable.
func (s *shard) insist(try func() error) error {
	defer s.blind.Store(nil)
	for backoff := journal.Backoff(); ; backoff.Wait(s.intake) {
		err := try()
		if !journal.Passing(err) || s.intake.Err() != nil {
			return err
		}
		s.blind.Store(&err)
	}
}

func (s *shard) atLeader(ctx context.Context, partition string, use func(*conn.Attachment) error) error {
	return access.Pool(s.cluster).AtLeader(ctx, partition, conn.Tracking, use)
}

func (s *shard) seek(partition string, at wire.OffsetSpec) (b conn.Bounds, err error) {
	err = s.insist(func() (err error) { b, err = access.Pool(s.cluster).Seek(s.intake, partition, at); return err })
	return b, err
}

// restore reads the state back, and starts the shard's work. The group reads from start.
func (s *shard) restore(start int64) error {
	head, err := s.journal.Found(s.intake)
	if err != nil {
		return err
	}
	var noted note.State
	if err := s.insist(func() error { return s.bind(&head, &noted) }); err != nil {
		return err
	}
	if err := s.journal.Restore(s.intake, s.restoreChanges); err != nil {
		return err
	}
	s.unread = s.store.TakeMarks()
	defined, err := s.store.Bind(s.specs)
	if err != nil {
		return err
	}
	if s.charge(); s.size.Load() > 0 {
		if err := s.admit(0); err != nil {
			return err
		}
	}
	s.takeMarks()
	if err := s.placeMain(head, start, noted.Role == note.Shard); err != nil {
		return err
	}
	s.rebuilds = !head.Stateful && noted.Role == note.Shard
	return s.chore(s.intake, func() error { return s.start(defined) })
}

// bind finds the salt and what the partition has noted, and has that say that restoring has begun.
func (s *shard) bind(head *journal.Head, noted *note.State) error {
	err := s.atLeader(s.intake, s.partition, func(a *conn.Attachment) (err error) {
		if head.Salt == 0 {
			if head.Salt, err = note.KeepSalt(a, s.from.Group, rand.Uint64()); err != nil {
				return err
			}
		}
		if *noted, err = note.ReadState(a, s.from.Group); err != nil || !head.Stateful {
			return err
		}
		return note.PutState(a, s.from.Group, note.State{Role: note.Shard, Restoring: true, Bytes: noted.Bytes, Late: noted.Late}, *noted)
	})
	if err != nil {
		return err
	}
	return s.journal.Bind(s.intake, head.Salt)
}

func (s *shard) restoreChanges(changes []byte) error {
	if err := s.store.Restore(changes); err != nil {
		return s.journalOf().Damaged(err)
	}
	s.charge()
	// On the way, the state may be as large as it once was, and have what is to be dropped.
	if s.memory.Load() > 2*s.limit {
		return s.admit(0)
	}
	return nil
}

func (s *shard) takeMarks() {
	s.clock = parseClock(s.unread[clockMark])
	s.marked, s.counts, s.joined = s.clock, make([][]int, len(s.sources)), make([]bool, len(s.sources))
	s.lateCount.Store(s.clock.late)
	delete(s.unread, clockMark)
	for i, source := range s.sources {
		for _, count := range numbersOf(s.unread[countsMark+source.Stream], 0) {
			s.counts[i] = append(s.counts[i], max(int(count), 1))
		}
		_, s.joined[i] = s.unread[countsMark+source.Stream]
		delete(s.unread, countsMark+source.Stream)
	}
}

// placeMain checks that the group is not ahead of the state, as it would be after a reset by an
// older Warren or the loss of a journal.
func (s *shard) placeMain(head journal.Head, start int64, hadState bool) error {
	in := s.main
	if err := s.resume(in); err != nil {
		return err
	}
	if !in.begun && !hadState { // A pipeline that had no state goes on with an empty one.
		in.place.next = max(start, head.Reached.Offset+1)
	}
	if start > in.place.next {
		missed, err := s.seek(in.name, wire.OffsetSpec{Type: wire.OffsetAt, Value: in.place.next})
		if err != nil {
			return err
		}
		if missed.Found && missed.Chunk.First < start && missed.First < start {
			return errs.Errorf(ErrJournalDamaged, "the group is at offset %d, and its journal has the state only as of offset %d. To build the state afresh, and store all outputs again, stop the group and reset it to first", start, in.place.next)
		}
	}
	in.place.next, in.begun = max(in.place.next, start), true
	s.merge.update(func() { in.next, in.term = in.place.next, &s.term })
	return nil
}

// resume gives an input the place that the journal has for it, if any.
func (s *shard) resume(in *input) error {
	mark, found := s.unread[in.mark]
	if !found {
		return nil
	}
	p := parsePlace(mark)
	if p.millis != 0 {
		b, err := s.seek(in.name, wire.OffsetSpec{Type: wire.OffsetAt, Value: p.last})
		if err == nil && b.First <= p.last && (!b.Found || b.Chunk.Timestamp != p.millis) {
			access.Pool(s.cluster).Log().Warn("a source has lost messages that were handled, so it is read on from their time", "partition", in.name, "offset", p.last)
			p, err = s.placeAfter(in.name, p.millis)
		}
		if err != nil {
			return err
		}
	}
	in.place, in.begun = p, true
	delete(s.unread, in.mark)
	return nil
}

// placeAfter is that of the first message which was stored after a time, or else the end.
func (s *shard) placeAfter(partition string, millis int64) (place, error) {
	last, err := s.seek(partition, wire.OffsetSpec{Type: wire.OffsetLast})
	if err != nil || last.Chunk.Timestamp <= millis {
		return place{next: last.Chunk.End()}, err
	}
	b, err := s.seek(partition, wire.OffsetSpec{Type: wire.OffsetTimestamp, Value: millis + 1})
	return place{next: b.Chunk.First}, err
}

// start has the turn. It records where the shard stands before it handles anything.
func (s *shard) start(defined []byte) error {
	var layouts []layout
	if err := s.insist(func() (err error) { layouts, err = s.surveyor.survey(s.intake); return err }); err != nil {
		return err
	}
	if err := s.widen(layouts, defined); err != nil {
		return err
	}
	// Terms that each added to a journal and failed to save would have retention remove the state.
	if err := cmp.Or(s.journal.SaveIfDue(s.life, s.store.Live(), s.snapshot), s.journal.Recorded(s.intake)); err != nil {
		return err
	}
	s.published.Store(s.store)
	close(s.ready)
	s.spawn(s.keepLooking)
	s.spawn(s.keepTime)
	s.spawn(s.keepReporting)
	return nil
}

// widen has the turn. It starts to read the partitions that can have the shard's keys, and records
// that after some other changes.
func (s *shard) widen(layouts []layout, changes []byte) error {
	var added []*input
	for i, l := range layouts {
		source, counts := &s.sources[i], union(s.counts[i], l.counts)
		for index, name := range l.names {
			if !mayHold(counts, index, s.index, s.surveyor.shards) || slices.ContainsFunc(s.merge.inputs, func(in *input) bool { return in.name == name }) {
				continue
			}
			in := s.newInput(source, name, index)
			err := s.resume(in)
			if err == nil && !in.begun {
				err = s.placeNew(in)
			}
			if err != nil {
				return err
			}
			in.next, added = in.place.next, append(added, in)
		}
		s.counts[i], s.joined[i] = counts, true
	}
	s.layouts.Store(&layouts)
	s.merge.update(func() {
		s.merge.inputs = slices.Concat(s.merge.inputs, added)
		slices.SortStableFunc(s.merge.inputs, func(a, b *input) int { return cmp.Compare(a.source.rank(), b.source.rank()) })
	})
	share := cmp.Or(s.from.BufferBytes, 32<<20) / s.surveyor.shards / len(s.merge.inputs)
	for _, in := range added {
		start := s.startOf(in)
		s.workers.Go(func() { in.read(start, share) })
	}
	// A start such as Next would be later for the next owner, so nothing is handled until it is recorded.
	for backoff := (retry.Backoff{First: time.Millisecond, Max: lastPoll}); !s.followReaders(); {
		if !backoff.Wait(s.intake) {
			return s.term.Stopped
		}
	}
	defer s.draft.reset()
	return s.record(s.intake, s.appendMarks(changes, true))
}

// placeNew gives an input that the journal has no place for one, unless the group's Start is to.
// A place before what retention has left makes its reader report the gap.
func (s *shard) placeNew(in *input) error {
	shards, joined := s.surveyor.shards, s.joined[in.source.number]
	origin, err := s.originOf(in)
	if err != nil {
		return err
	}
	switch {
	case joined && in.index >= shards: // It has been added since.
	case joined && in.index != s.index: // Only a recent growth has brought the shard's keys there.
		since := s.clock.stored - lookBack.Milliseconds()
		oldest, err := s.seek(in.name, wire.OffsetSpec{Type: wire.OffsetFirst})
		if err == nil && oldest.Found && oldest.Chunk.Timestamp <= since {
			in.place, err = s.placeAfter(in.name, since)
		}
		if err != nil {
			return err
		}
	case in.source.isTable || s.rebuilds || in.index >= shards || origin != noOrigin || s.startOf(in) == consumer.First():
		oldest, err := s.seek(in.name, wire.OffsetSpec{Type: wire.OffsetFirst})
		if in.place.next = max(oldest.First, origin); err != nil {
			return err
		}
	default:
		return nil
	}
	in.begun = true
	return nil
}

// startOf is where an input's reader begins.
func (s *shard) startOf(in *input) consumer.Position {
	if in.begun {
		return consumer.AtOffset(in.place.next)
	}
	if start, named := s.from.StartAt[in.name]; named {
		return start
	}
	return s.from.Start
}
