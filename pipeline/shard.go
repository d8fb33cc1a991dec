package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/keyed"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// closeGrace is how long a shard that is closing waits for user code whose context has ended.
const closeGrace = 5 * time.Second

// shard is the processor of one term of a partition, in a pipeline that has state or several
// sources. It restores the state from the journal, merges its inputs, and fires timers. Each run
// of a handler appends its outputs, its changes and the inputs' places to the journal at once.
type shard struct {
	*journalled
	*stateful
	index int
	term  access.Term
	main  *input // the partition that the group has given it
	merge merge

	life       context.Context // ends with the term
	end        context.CancelFunc
	intake     context.Context // ends when no more runs are wanted
	stopIntake context.CancelFunc
	ready      chan struct{} // closed when the state is restored
	workers    sync.WaitGroup
	closing    sync.Once

	// These belong to the turn.
	store         *keyed.Store
	clock, marked clock             // and as the journal has it
	counts        [][]int           // for each source, as in a layout
	joined        []bool            // for each source: the shard has begun to read it
	unread        map[string][]byte // the marks that no input has taken
	changes       []byte
	lastSync      time.Time
	rebuilds      bool // the group has been reset

	alarms          alarms
	layouts         atomic.Pointer[[]layout]
	published       atomic.Pointer[keyed.Store] // the store, while it may be looked at
	size, lateCount atomic.Int64
	blind           atomic.Pointer[error] // why the sources cannot be reached
	reporter        reporter
}

func newShard(ctx context.Context, j *journalled, index int) *shard {
	s := &shard{journalled: j, stateful: j.state.Load(), index: index, ready: make(chan struct{}), store: new(keyed.Store)}
	s.life, s.end = context.WithCancel(ctx)
	s.main = s.newInput(&s.sources[0], s.partition, index)
	s.merge.wanted, s.merge.choreWake, s.alarms.wake = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	s.merge.inputs = []*input{s.main}
	return s
}

// Begin implements access.Watcher.
func (s *shard) Begin(t access.Term) {
	s.term = t
	s.intake, s.stopIntake = conn.Either(s.life, t.Intake)
	s.followPauses()
	t.Unnoted = false
	s.journalled.Begin(t)
	start := t.Handled() + 1
	s.spawn(func() error { return s.restore(start) })
	select { // Until then the group must not move, even over messages that it leaves out.
	case <-s.ready:
	case <-s.intake.Done():
	}
}

// spawn runs work whose error ends the term.
func (s *shard) spawn(work func() error) {
	s.workers.Go(func() {
		if err := errs.Guard(work); err != nil && s.intake.Err() == nil {
			s.term.Fail(fmt.Errorf("partition %q: %w", s.partition, err))
		}
	})
}

// Epoch implements access.Watcher.
func (*shard) Epoch(int64, uint64) {}

// Barrier implements access.Watcher.
func (s *shard) Barrier(offset int64, barrier []byte) { s.main.Barrier(offset, barrier) }

// Handle implements consumer.Processor.
func (s *shard) Handle(ctx context.Context, d *superstream.Delivery) error {
	return s.take(ctx, s.main, d, nil)
}

// SendDeadLetter implements access.DeadLetterSender.
func (s *shard) SendDeadLetter(ctx context.Context, d *superstream.Delivery, letter superstream.Message) error {
	return s.main.SendDeadLetter(ctx, d, letter)
}

func (s *shard) isReady() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}

// take gives a message its turn, and then handles it or sends its dead letter.
func (s *shard) take(ctx context.Context, in *input, d *superstream.Delivery, letter *superstream.Message) error {
	at, malformed := in.source.timeOf(d)
	isNew, err := s.merge.await(ctx, in, offer{d.Offset, at, in.barrierOf(d.Offset)})
	if err != nil && !errors.Is(err, s.term.Stopped) {
		return consumer.Outage(err)
	}
	if !isNew {
		return err
	}
	defer s.release(in)
	reached := place{d.Offset + 1, d.Offset, d.Timestamp.UnixMilli()}
	switch mine, err := s.owns(in, d); {
	case err != nil:
		return s.excuse(ctx, err)
	case !mine:
		in.place, in.moved, in.begun = reached, true, true
		return nil
	case letter != nil:
		s.tx().Begin(s.store, "", false, 0, 0)
		return s.step(ctx, in, reached, nil, func(ctx context.Context, _ *superstream.Delivery, _ *Output) error {
			return s.draft.add(ctx, s.outlets[len(s.outlets)-1], 0, letter)
		})
	case malformed != nil:
		return malformed
	case at == atOnce:
		at = reached.millis
	case !in.source.isTable:
		if err := s.reach(ctx, at, reached.millis); err != nil {
			return err
		}
	}
	key, isKeyed := in.source.keyOf(d)
	s.tx().Begin(s.store, key, isKeyed, at, s.clock.now)
	if isKeyed && !s.prepartitioned && !s.isRoutedBy(key, d) {
		s.tx().Stray = func() error {
			return errs.Invalid("offset %d of %q was not routed by its key, so other partitions could each keep a part of that key's state: first send the stream through a pipeline that gives each message that key, or set pipeline.Config.Prepartitioned if a key is always in one partition",
				d.Offset, in.name)
		}
	}
	s.out.source = in.source.Stream
	handle := in.source.Handle
	if handle == nil {
		handle = s.handle
	}
	return s.step(ctx, in, reached, d, handle)
}

func (s *shard) tx() *keyed.Tx { return keyed.Of(&s.out) }

// step is one run, of a message or else of a timer, and makes it take effect if it succeeds.
func (s *shard) step(ctx context.Context, in *input, reached place, d *superstream.Delivery, handle Handler) error {
	tx := s.tx()
	defer tx.End()
	defer s.draft.reset()
	err := s.call(ctx, d, handle)
	late := tx.Late
	if err == nil && late && d != nil && s.late != nil {
		err = s.callAgain(ctx, d, s.late)
	}
	if err != nil {
		return err
	}
	changes, more := tx.Changes(s.changes[:0])
	if size := len(changes) + len(s.draft.entries); size > journal.MaxStatefulRun {
		return consumer.BadMessage(errs.Errorf(producer.ErrTooLarge, "one run's outputs and changes of state have %d bytes, and a journal takes %d MiB of them: keep less for each key", size, journal.MaxStatefulRun>>20))
	}
	if more > 0 {
		if err := s.admit(more); err != nil {
			return s.excuse(ctx, err)
		}
	}
	var former place
	before := s.clock
	if in != nil {
		former, in.place, in.moved, in.begun = in.place, reached, true, true
	}
	if late {
		s.clock.late++
	}
	if len(changes)+len(s.draft.entries) > 0 {
		if err := s.record(ctx, s.appendMarks(changes, false)); err != nil {
			if s.clock = before; in != nil {
				in.place = place{max(former.next, reached.last), former.last, former.millis}
			}
			return s.excuse(ctx, err)
		}
		tx.Commit()
		s.charge()
	}
	if late {
		s.noteLate(in, reached.last)
	}
	if err := s.journal.SaveIfDue(s.life, s.store.Live(), s.snapshot); err != nil {
		return s.excuse(ctx, err)
	}
	return nil
}

// record gives the journal the draft, with some changes that end with the marks which have moved.
func (s *shard) record(ctx context.Context, changes []byte) error {
	s.draft.entries = journal.AppendChanges(s.draft.entries, changes)
	if cap(changes) <= maxScratch {
		s.changes = changes
	}
	if err := s.commit(ctx); err != nil {
		return err
	}
	s.marked = s.clock
	for _, in := range s.merge.inputs {
		in.moved = false
	}
	return nil
}

func (s *shard) snapshot(whole bool, emit func([]byte) error) error {
	return s.store.Snapshot(s.appendMarks(nil, true), whole, emit)
}

// charge brings the run's memory up to date.
func (s *shard) charge() {
	if memory := s.store.Memory(); memory != s.size.Load() {
		s.memory.Add(memory - s.size.Swap(memory))
	}
}

// noteLate warns of the 1st, 2nd, 4th and so on, unless the user has a function for them.
func (s *shard) noteLate(in *input, offset int64) {
	if n := s.clock.late; s.late == nil && in != nil && n&(n-1) == 0 {
		access.Pool(s.cluster).Log().Warn("a message has come after its window was closed: raise the window's Grace, or set Config.Late", "partition", in.name, "offset", offset, "count", n)
	}
	s.lateCount.Store(s.clock.late)
}

// release ends a turn, which may have been an input's.
func (s *shard) release(in *input) {
	s.setAlarms()
	var next int64
	if in != nil {
		next = in.place.next
	}
	s.merge.release(in, next)
}

// chore takes a turn for some work.
func (s *shard) chore(ctx context.Context, work func() error) error {
	if err := s.merge.awaitChore(ctx); err != nil {
		return err
	}
	defer s.release(nil)
	return work()
}

// followReaders has the turn. It moves the places to where the readers have started, or past what
// they have left out. It reports whether all inputs then have a place, or have ended without.
func (s *shard) followReaders() (placed bool) {
	s.merge.update(func() {
		placed = true
		for _, in := range s.merge.inputs {
			if in.term != nil && (in.next > in.place.next || !in.begun) {
				in.place.next, in.moved, in.begun = in.next, true, true
			}
			placed = placed && (in.begun || in.ended)
		}
	})
	return placed
}

// sync has the turn. It returns once the journal has all places, and all outputs are stored.
func (s *shard) sync(ctx context.Context) error {
	s.followReaders()
	defer s.draft.reset()
	if marks := s.appendMarks(s.changes[:0], false); len(marks) > 0 {
		if err := s.record(ctx, marks); err != nil {
			return err
		}
	}
	if err := cmp.Or(s.journal.SaveIfDue(s.life, s.store.Live(), s.snapshot), s.journal.Sync(ctx)); err != nil {
		return err
	}
	for _, in := range s.merge.inputs {
		if in.begun {
			in.synced.Store(in.place.next)
		}
	}
	s.lastSync = time.Now()
	return nil
}

// Flush implements consumer.Processor.
func (s *shard) Flush(ctx context.Context, offset int64) error {
	s.merge.update(func() { s.main.pass(offset + 1) })
	return s.chore(ctx, func() error { return s.sync(ctx) })
}

// Finish implements access.Finisher.
func (s *shard) Finish(ctx context.Context) error {
	for backoff, ended := (retry.Backoff{First: time.Millisecond, Max: 100 * time.Millisecond}), false; !ended; {
		if !backoff.Wait(s.intake) {
			return s.term.Stopped
		}
		s.merge.update(func() {
			s.main.ended = true
			ended = !slices.ContainsFunc(s.merge.inputs, func(in *input) bool { return !in.ended })
		})
	}
	return s.chore(ctx, func() error { return cmp.Or(s.fireUntil(ctx, s.clock.now), s.sync(ctx)) })
}

// handOver has the turn.
func (s *shard) handOver(ctx context.Context) error {
	if err := s.sync(ctx); err != nil {
		return err
	}
	if err := s.journal.SaveIfCheap(ctx, s.store.Live(), s.snapshot); err != nil {
		return err
	}
	return s.journal.Sync(ctx)
}

// Close implements consumer.Processor.
func (s *shard) Close(ctx context.Context) {
	s.closing.Do(func() {
		if s.stopIntake != nil {
			s.stopIntake()
		}
		stopped := make(chan struct{})
		go func() { s.workers.Wait(); close(stopped) }()
		select {
		case <-stopped:
			if s.isReady() && ctx.Err() == nil && s.chore(ctx, func() error { return s.handOver(ctx) }) == nil {
				_ = s.report(ctx) // The next owner does what is left of both.
			}
		case <-ctx.Done():
		}
		s.published.Store(nil)
		s.end()
		s.journalled.Close(ctx)
		select {
		case <-stopped:
			if s.merge.awaitChore(journal.Ended()) == nil { // The run keeps a closed shard, and need not keep its state.
				s.store = new(keyed.Store)
				*s.tx() = keyed.Tx{}
			}
		case <-time.After(closeGrace):
		}
		s.memory.Add(-s.size.Swap(0))
	})
}

func (s *shard) trouble() error {
	if err := s.blind.Load(); err != nil {
		return *err
	}
	for _, r := range s.merge.status() {
		if !r.Connected && r.Err != nil {
			return fmt.Errorf("source partition %q: %w", r.Partition, r.Err)
		}
	}
	return s.journalled.trouble()
}

// describe adds to the status of the shard's own partition.
func (s *shard) describe(status *consumer.PartitionStatus) {
	status.State = consumer.PartitionState{Restoring: !s.isReady(), Bytes: s.size.Load(), Late: s.lateCount.Load()}
	for _, r := range s.merge.status() {
		status.Parked, status.Err = status.Parked || r.Parked, cmp.Or(status.Err, r.Err)
		status.Retries, status.BufferedBytes = status.Retries+r.Retries, status.BufferedBytes+r.BufferedBytes
	}
}
