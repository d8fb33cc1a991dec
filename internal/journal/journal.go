// Package journal keeps what a pipeline's handler has sent, in a stream for each source
// partition, so that every owner of the partition sends the same outputs.
//
// An owner appends a record, reads it back, and only then applies it, which sends its outputs.
// A successor applies the records after the last checkpoint in the same way. Each record names
// the one that it follows, and counts only if nothing else has followed that one first. So of
// two owners that overlap, one is shut out at its next record, and sends nothing of that.
package journal

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/engine"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/superstream"
)

// Config describes one term's use of a journal.
type Config struct {
	Of
	Cluster *superstream.Cluster
	// Added says that the partition is newer than the run, so nobody could create its journal
	// beforehand. It then waits for one that it may not create.
	Added bool
	// Share bounds the bytes that are appended and not yet applied. One run may pass it alone.
	Share int
	// Apply acts on an entry of a record that was written under the group's salt, and Settle
	// waits until all that was applied is stored. Only Settle can be called beside the other.
	// Own says that this term has appended the entry. With state, Apply is given no changes, and
	// each record starts with an input that is its own place in the journal.
	Apply  func(ctx context.Context, salt int64, e *Entry, own bool) error
	Settle func(context.Context) error
}

// ErrClosed is the error of what comes after a term's end.
var ErrClosed = errs.Errorf(superstream.ErrUnavailable, "the source partition has been given up")

var errOvertook = restart(errors.New("another owner has written to the journal"))

// Passing reports whether a term can try again after an error.
func Passing(err error) bool {
	return errs.Retryable(err) && !errors.Is(err, consumer.ErrOwnershipLost)
}

// Backoff is for those tries.
func Backoff() retry.Backoff { return retry.Backoff{First: 50 * time.Millisecond, Max: time.Second} }

// restart marks an error after which only a new term can go on.
func restart(err error) error {
	return errs.Errorf(errors.Join(consumer.ErrOwnershipLost, superstream.ErrUnavailable), "%v", err)
}

// Journal is one term's use of a journal. Of its methods, only Stop, Close, Trouble and Recorded
// may be called beside another.
//
// Invariant, under mu: pending is the size of all entries that are appended and not applied.
// They are in open, or in parts up to written.
type Journal struct {
	cfg        Config
	name       string
	cluster    *superstream.Cluster // without the user's hooks
	pool       *conn.Pool
	ctx        context.Context
	stop       context.CancelCauseFunc
	goroutines sync.WaitGroup
	failed     func(error)
	opened     chan struct{} // closed when what former owners left is applied and settled
	due        chan struct{} // wakes the writer
	opening    atomic.Pointer[error]
	reader     atomic.Pointer[consumer.Consumer]
	writer     atomic.Pointer[engine.Producer]

	// These are set before opened is closed.
	found    Head
	identity int64
	bound    bool // the source has noted the identity for this salt

	grown     atomic.Int64 // bytes since the state was saved, packed or not, whichever is more
	ownStream uint64       // the last stream of snapshots that this term has created

	chain     chain  // the reader's
	unpacked  []byte // the reader's
	unsettled int    // the reader's: bytes of the stream since it last moved the checkpoint

	mu         sync.Mutex
	changed    chan struct{} // if not nil, is closed when a part has been read
	head       Head          // with all that is appended
	dirty      bool          // no record says yet that all of that is stored
	open       []byte
	marks      bool // a record is due, even with no entries
	pending    int
	recorded   int64  // as much of appended as has been read back
	appended   int64  // all that has ever been pending
	firstID    uint64 // this term's parts have the IDs after it
	written    uint64 // the ID of the last of them
	seen       uint64 // of the last that has been read back
	applied    uint64 // of the last that ends a record which is applied
	applying   bool   // the reader is busy with a record that ends at seen
	follows    uint64 // what the next part follows
	whole      position
	checkpoint position
	abandoned  bool // a former owner has left a record unfinished
}

// New does not touch the broker.
func New(cfg Config) *Journal {
	id := rand.Uint64N(1<<63) + 1
	j := &Journal{
		cfg: cfg, name: cfg.Name(), cluster: access.Unhooked(cfg.Cluster), pool: access.Pool(cfg.Cluster),
		opened: make(chan struct{}), due: make(chan struct{}, 1), firstID: id, written: id, seen: id, applied: id,
	}
	j.ctx, j.stop = context.WithCancelCause(j.pool.Context())
	return j
}

// Start applies what former owners have left, and then what is appended. It does not wait. If the
// journal stops by itself, failed is told why. A new term can go on after [consumer.ErrOwnershipLost].
func (j *Journal) Start(failed func(error)) {
	j.failed = failed
	j.spawn(j.read)
}

func (j *Journal) spawn(work func() error) { j.goroutines.Go(func() { j.fail(work()) }) }

func (j *Journal) fail(err error) {
	if Passing(err) {
		err = restart(err)
	}
	if j.ctx.Err() == nil {
		j.stop(err)
		j.failed(err)
	}
}

// Found waits until what former owners have left is stored, and says how far they got. Its
// salt is the group's, or 0 if that has none yet.
func (j *Journal) Found(ctx context.Context) (Head, error) {
	select {
	case <-j.opened:
		return j.found, nil
	case <-j.ctx.Done():
		return Head{}, context.Cause(j.ctx)
	case <-ctx.Done():
		return Head{}, errs.Interrupted(ctx, j.Trouble())
	}
}

// Bind follows Found, and comes before Append. It has the source partition note that the salt
// has this journal, so that no other, or none, is taken for it.
func (j *Journal) Bind(ctx context.Context, salt int64) error {
	if !j.bound {
		var noted int64
		err := j.pool.AtLeader(ctx, j.cfg.Partition, conn.Tracking, func(a *conn.Attachment) (err error) {
			noted, err = note.KeepJournal(a, salt, j.identity)
			return err
		})
		if err != nil {
			return err
		}
		if noted != j.identity {
			return j.cfg.Damaged(errReplaced)
		}
		j.bound = true
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.head.Salt = salt
	return nil
}

// Append adds the entries of one run of a handler, if it has any, and accounts for the inputs up
// to one. It copies them, and waits only for room.
func (j *Journal) Append(ctx context.Context, entries []byte, reached note.Input) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(entries) > MaxShare || j.abandoned && len(entries) > 0 {
		if err := j.checkpointAll(ctx); err != nil { // Retention has room for no more than that behind them.
			return err
		}
	}
	if err := j.await(ctx, func() bool { return j.pending == 0 || j.pending+len(entries) <= j.cfg.Share }); err != nil {
		return err
	}
	had := len(j.open)
	bufpool.Warm(j.open, len(entries))
	j.open, j.pending = append(j.open, entries...), j.pending+len(entries)
	j.head.Reached, j.dirty, j.appended = reached, true, j.appended+int64(len(entries))
	if full := j.fullRecord(); len(entries) > 0 && (had == 0 || had < full && len(j.open) >= full) {
		j.wake()
	}
	return nil
}

// Drain waits until all that is appended has been applied.
func (j *Journal) Drain(ctx context.Context) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.await(ctx, func() bool { return j.pending == 0 })
}

// Recorded waits until all that has been appended so far is in records that count.
func (j *Journal) Recorded(ctx context.Context) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	appended := j.appended
	return j.await(ctx, func() bool { return j.recorded >= appended })
}

// Sync waits until the outputs of all that is appended are stored, and the journal says so. It
// writes nothing if nothing was appended since the last.
func (j *Journal) Sync(ctx context.Context) error {
	j.mu.Lock()
	var err error
	idle := !j.dirty
	if !idle {
		err = j.checkpointAll(ctx)
	}
	salt, next := j.head.Salt, j.whole.Next
	j.mu.Unlock()
	if idle || err != nil {
		return err
	}
	return j.pool.AtLeader(ctx, j.cfg.Partition, conn.Tracking, func(a *conn.Attachment) error { return note.PutJournalEnd(a, salt, next) })
}

// checkpointAll moves the checkpoint to the end, and writes a record that has it. The lock is held.
func (j *Journal) checkpointAll(ctx context.Context) error {
	if err := j.await(ctx, func() bool { return j.pending == 0 }); err != nil {
		return err
	}
	if err := j.settle(ctx); err != nil {
		return err
	}
	j.marks = true
	j.wake()
	if err := j.await(ctx, func() bool { return !j.marks && j.applied == j.written }); err != nil {
		return err
	}
	j.checkpoint, j.dirty, j.abandoned = j.whole, false, false
	return nil
}

// settle moves the checkpoint over the records that are applied. It lets go of the lock meanwhile.
func (j *Journal) settle(ctx context.Context) error {
	applied := j.whole
	j.mu.Unlock()
	err := j.cfg.Settle(ctx)
	j.mu.Lock()
	if err == nil && applied.Next > j.checkpoint.Next {
		j.checkpoint = applied
	}
	return err
}

// await returns once done holds, unless the term cannot go on. It lets go of the lock meanwhile.
func (j *Journal) await(ctx context.Context, done func() bool) error {
	for {
		if j.ctx.Err() != nil {
			return context.Cause(j.ctx)
		}
		if done() {
			return nil
		}
		if j.changed == nil {
			j.changed = make(chan struct{})
		}
		changed := j.changed
		j.mu.Unlock()
		select {
		case <-changed:
		case <-j.ctx.Done():
		case <-ctx.Done():
			err := errs.Interrupted(ctx, j.Trouble())
			j.mu.Lock()
			return err
		}
		j.mu.Lock()
	}
}

// announce ends the waits in await. The lock is held.
func (j *Journal) announce() {
	if j.changed != nil {
		close(j.changed)
		j.changed = nil
	}
}

func (j *Journal) wake() {
	select {
	case j.due <- struct{}{}:
	default:
	}
}

// Trouble says why the journal's stream cannot be read or written for now, if it cannot.
func (j *Journal) Trouble() error {
	var cause error
	if err := j.opening.Load(); err != nil {
		cause = *err
	}
	if c := j.reader.Load(); c != nil {
		for _, s := range c.Status() {
			cause = cmp.Or(cause, s.Err)
		}
	}
	if p := j.writer.Load(); p != nil {
		for _, s := range p.Status() {
			cause = cmp.Or(cause, s.Err)
		}
	}
	if cause == nil || j.ctx.Err() != nil {
		return nil
	}
	return errs.Errorf(superstream.ErrUnavailable, "journal %q: %w", j.name, cause)
}

// Stop ends the context of Apply and Settle, and does not wait. The next owner applies what is left.
func (j *Journal) Stop() { j.stop(ErrClosed) }

// Close is Stop, and waits until those have returned.
func (j *Journal) Close() {
	j.Stop()
	j.goroutines.Wait()
}
