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

// writeDelay is how long a poll that stores something may wait for the leader.
// After that, the observation that it was decided on is too old.
const writeDelay = 200 * time.Millisecond

// Tracker is a group's way to what the broker stores for it in one partition: its
// offset, heartbeat and claim. It has an attachment on the leader, which alone knows when
// those would outlive it.
type Tracker struct {
	group, partition         string
	heartbeatName, claimName string
	inStore                  bool // the group's offset is not the broker's

	mu      sync.Mutex
	leader  *conn.Attachment // the latest
	changed chan struct{}    // closed when that is replaced, or none will follow
	closed  bool

	// What polls have read, and the statistics before that. Every store changes
	// those, so while they stay the same a poll is one request.
	seenOn *conn.Attachment
	seenAt wire.Stats
	peeked bool
	seen   sac.Observation
	newest wire.Chunk // at the last peek
}

func newTracker(group, partition string, inStore bool) *Tracker {
	return &Tracker{
		group: group, partition: partition, inStore: inStore, changed: make(chan struct{}),
		heartbeatName: note.Heartbeat(group), claimName: note.Claim(group),
	}
}

// watch makes a first request, after which the broker ends the attachment if the leader stops.
func (t *Tracker) watch(a *conn.Attachment) error {
	if err := a.Serving(); err != nil {
		return err
	}
	_, _, err := a.QueryOffset(a.Context(), t.heartbeatName, t.partition)
	return err
}

// serve offers an attachment until it or ctx ends.
func (t *Tracker) serve(ctx context.Context, a *conn.Attachment) error {
	t.mu.Lock()
	close(t.changed)
	t.leader, t.changed = a, make(chan struct{})
	t.mu.Unlock()
	return a.Wait(ctx)
}

func (t *Tracker) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	close(t.changed)
}

var errLeaderGone = errs.Errorf(ErrOwnershipLost, "the partition's leader cannot be reached any more")

// await returns an attachment that has not ended.
func (t *Tracker) await(ctx context.Context) (*conn.Attachment, error) {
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

// visit calls use once, on the leader. A failure costs the attachment, and whether it
// lasts is found out by attaching again.
func (t *Tracker) visit(ctx context.Context, use func(context.Context, *conn.Attachment) error) error {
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

// Insist calls use on the leader until it succeeds, ctx ends, or no attachment will follow.
func (t *Tracker) Insist(ctx context.Context, use func(context.Context, *conn.Attachment) error) error {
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

// heartbeat reads it, unless the leader is out of reach.
func (t *Tracker) heartbeat(ctx context.Context) (b sac.Heartbeat, ok bool) {
	t.mu.Lock()
	leader := t.leader
	t.mu.Unlock()
	if leader == nil {
		return 0, false
	}
	ctx, cancel := leader.Bind(ctx)
	defer cancel()
	n, _, err := leader.QueryOffset(ctx, t.heartbeatName, t.partition)
	return sac.Heartbeat(n), err == nil
}

// run runs a poll's part with the broker. There is one at a time.
func (t *Tracker) run(ctx context.Context, e sac.Poll) (r sac.Observation, err error) {
	asked, stale := time.Now(), false
	err = t.visit(ctx, func(ctx context.Context, a *conn.Attachment) error {
		stale = (e.Claim != 0 || e.Heartbeat != 0) && time.Since(asked) > writeDelay
		if stale {
			return nil
		}
		if err := t.write(ctx, a, e); err != nil {
			return err
		}
		return t.read(ctx, a, e)
	})
	if stale {
		return r, errs.ErrUnavailable
	}
	return t.seen, err
}

func (t *Tracker) write(ctx context.Context, a *conn.Attachment, e sac.Poll) error {
	name, value := t.claimName, int64(e.Claim)
	if e.Heartbeat != 0 {
		name, value = t.heartbeatName, int64(e.Heartbeat)
	}
	if value == 0 {
		return nil
	}
	if _, _, err := a.PutOffset(ctx, name, t.partition, value); err != nil {
		return err
	}
	return a.AwaitCommit(ctx)
}

// read asks for the statistics first if the poll is likely to find nothing new.
func (t *Tracker) read(ctx context.Context, a *conn.Attachment, e sac.Poll) (err error) {
	var stats wire.Stats
	if e.Routine {
		if stats, err = a.Stats(ctx, t.partition); err != nil {
			return err
		}
	}
	if !e.Routine || a != t.seenOn || stats != t.seenAt {
		t.seenOn, t.peeked = nil, false
		stored, err := a.QueryOffsets(ctx, t.partition, t.claimName, t.heartbeatName, t.group)
		if err != nil {
			return err
		}
		if e.Routine {
			t.seenOn, t.seenAt = a, stats
		}
		t.seen = sac.Observation{Claim: sac.Claim(stored[0].Offset), Heartbeat: sac.Heartbeat(stored[1].Offset)}
		if !t.inStore {
			t.seen.Offset, t.seen.Stored = stored[2].Offset, stored[2].Found
		}
	}
	if e.Peek && !t.peeked {
		last, _, err := a.Peek(ctx, wire.OffsetSpec{Type: wire.OffsetLast})
		t.seen.Last, t.newest, t.peeked = last.End()-1, last, err == nil
		return err
	}
	return nil
}
