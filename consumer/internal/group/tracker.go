package group

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/sac"
)

// writeDelay is how long an errand that stores something may wait for the leader.
// After that, the record that it was decided on is too old.
const writeDelay = 200 * time.Millisecond

// Tracker is a group's way to what the broker stores for it in one partition: its
// offset, beacon and claim. It has a lease on the leader, which alone knows when
// those would outlive it.
type Tracker struct {
	group, partition      string
	beaconName, claimName string
	inStore               bool // the group's offset is not the broker's

	mu      sync.Mutex
	leader  *conn.Lease   // the latest
	changed chan struct{} // closed when that is replaced, or none will follow
	closed  bool

	// What errands have read, and the statistics before that. Every store changes
	// those, so while they stay the same an errand is one request.
	seenOn *conn.Lease
	seenAt wire.Stats
	peeked bool
	seen   sac.Record
	newest wire.Chunk // at the last peek
}

func newTracker(group, partition string, inStore bool) *Tracker {
	return &Tracker{
		group: group, partition: partition, inStore: inStore, changed: make(chan struct{}),
		beaconName: note.Beacon(group), claimName: note.Claim(group),
	}
}

// watch makes a first request, after which the broker ends the lease if the leader stops.
func (t *Tracker) watch(l *conn.Lease) error {
	if err := l.Serving(); err != nil {
		return err
	}
	_, _, err := l.QueryOffset(l.Context(), t.beaconName, t.partition)
	return err
}

// serve offers a lease until it or ctx ends.
func (t *Tracker) serve(ctx context.Context, l *conn.Lease) error {
	t.mu.Lock()
	close(t.changed)
	t.leader, t.changed = l, make(chan struct{})
	t.mu.Unlock()
	return l.Wait(ctx)
}

func (t *Tracker) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	close(t.changed)
}

var errLeaderGone = errs.Errorf(ErrOwnershipLost, "the partition's leader cannot be reached any more")

// await returns a lease that has not ended.
func (t *Tracker) await(ctx context.Context) (*conn.Lease, error) {
	for {
		t.mu.Lock()
		leader, changed, closed := t.leader, t.changed, t.closed
		t.mu.Unlock()
		switch {
		case closed:
			return nil, errLeaderGone
		case leader != nil && leader.Context().Err() == nil:
			return leader, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// visit calls use once, on the leader. A failure costs the lease, and whether it
// lasts is found out by attaching again.
func (t *Tracker) visit(ctx context.Context, use func(context.Context, *conn.Lease) error) error {
	leader, err := t.await(ctx)
	if err != nil {
		return err
	}
	bound, cancel := leader.Bind(ctx)
	defer cancel()
	if err = use(bound, leader); err != nil && ctx.Err() == nil {
		leader.Fail(err)
	}
	return err
}

// Insist calls use on the leader until it succeeds, ctx ends, or no lease will follow.
func (t *Tracker) Insist(ctx context.Context, use func(context.Context, *conn.Lease) error) error {
	for {
		err := t.visit(ctx, use)
		if err == nil || errors.Is(err, errLeaderGone) {
			return err
		}
		if ctx.Err() != nil {
			return errs.Interrupted(ctx, err)
		}
	}
}

func (t *Tracker) beacon(ctx context.Context) (b sac.Beacon, err error) {
	err = t.Insist(ctx, func(ctx context.Context, l *conn.Lease) error {
		n, _, err := l.QueryOffset(ctx, t.beaconName, t.partition)
		b = sac.Beacon(n)
		return err
	})
	return b, err
}

// run runs an errand's part with the broker. There is one at a time.
func (t *Tracker) run(ctx context.Context, e sac.Errand) (r sac.Record, err error) {
	asked, stale := time.Now(), false
	err = t.visit(ctx, func(ctx context.Context, l *conn.Lease) error {
		stale = (e.Claim != 0 || e.Beacon != 0) && time.Since(asked) > writeDelay
		if stale {
			return nil
		}
		if err := t.write(ctx, l, e); err != nil {
			return err
		}
		return t.read(ctx, l, e)
	})
	if stale {
		return r, errs.ErrUnavailable
	}
	return t.seen, err
}

func (t *Tracker) write(ctx context.Context, l *conn.Lease, e sac.Errand) error {
	name, value := t.claimName, int64(e.Claim)
	if e.Beacon != 0 {
		name, value = t.beaconName, int64(e.Beacon)
	}
	if value == 0 {
		return nil
	}
	if _, _, err := l.PutOffset(ctx, name, t.partition, value); err != nil {
		return err
	}
	return l.AwaitCommit(ctx)
}

// read asks for the statistics first if the errand is likely to find nothing new.
func (t *Tracker) read(ctx context.Context, l *conn.Lease, e sac.Errand) (err error) {
	var stats wire.Stats
	if e.Routine {
		if stats, err = l.Stats(ctx, t.partition); err != nil {
			return err
		}
	}
	if !e.Routine || l != t.seenOn || stats != t.seenAt {
		t.seenOn, t.peeked = nil, false
		stored, err := l.QueryOffsets(ctx, t.partition, t.claimName, t.beaconName, t.group)
		if err != nil {
			return err
		}
		if e.Routine {
			t.seenOn, t.seenAt = l, stats
		}
		t.seen = sac.Record{Claim: sac.Claim(stored[0].Offset), Beacon: sac.Beacon(stored[1].Offset)}
		if !t.inStore {
			t.seen.Offset, t.seen.Stored = stored[2].Offset, stored[2].Found
		}
	}
	if e.Peek && !t.peeked {
		last, _, err := l.Peek(ctx, wire.OffsetSpec{Type: wire.OffsetLast})
		t.seen.Last, t.newest, t.peeked = last.End()-1, last, err == nil
		return err
	}
	return nil
}
