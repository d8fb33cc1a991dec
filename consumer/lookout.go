package consumer

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/warren/warren/internal/buildinfo"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
)

// The broker can leave a partition without an owner. When members come or go
// while an owner is stepping down, it can pick that member again and not tell
// it; and when a node fails, its coordinator can lose track of a member. The
// protocol cannot ask who is active, so standby members keep a look-out. An
// owner shows itself by its commits and by a beacon, which it stores beside the
// group's offset as it starts, and again while it is behind and not committing.
// A standby that sees messages waiting and neither sign leaves and joins again.

const (
	lookEvery = time.Second
	// ownPatience is how long a member that has stepped down waits for a
	// successor's sign. Others wait longer than the official client's 5 s between
	// commits, since it stores no beacon.
	ownPatience   = 2 * time.Second
	otherPatience = 7 * time.Second
	// lastResort is when a stall has outlasted the broker's own wait for the
	// members of a failed node, so that the broker must be holding on to a former
	// membership. That ends only with its connection.
	lastResort = 70 * time.Second
	// earlyResort takes its place before RabbitMQ 4.1, which has no such wait.
	earlyResort = 10 * time.Second
	// rejoinPause lets all of a consumer's partitions leave before any joins. The
	// broker balances by the order of joining, which must be the same in each.
	rejoinPause = 500 * time.Millisecond
	// maxBeaconStep makes an owner that stays behind store a beacon every 64 s.
	maxBeaconStep = 5
)

var errNoOwner = errors.New("the partition seems to have no owner, so the consumer is joining its group again " +
	"(after a node fails, the broker waits for that node's members until stream_sac_disconnected_timeout, 60 s by default)")

func beaconName(group string) string { return noteName("owner", group) }

// beacon is a number that differs each time. Its low three bits say how soon the
// next sign of life is due.
type beacon int64

func newBeacon(step int) beacon { return beacon(rand.Int64()&^7 | int64(step)) }

func (b beacon) due() time.Duration { return 2 * time.Second << min(b&7, maxBeaconStep) }

func (t *term) storeBeacon(step int) error {
	b := newBeacon(step)
	t.beacon.Store(int64(b))
	return t.lease.StoreOffset(t.owned, beaconName(t.r.cfg.Group), t.w.name, int64(b))
}

// showLife stores beacons, ever more seldom, while the term is behind and
// commits nothing. A term that is caught up stores none.
func (t *term) showLife() {
	for step, last := 0, t.committed.Load(); retry.Sleep(t.owned, beacon(step).due()); {
		committed := t.committed.Load()
		if committed == last && (t.handled.Load() > committed || t.feed.buffered() > 0) {
			step = min(step+1, maxBeaconStep)
			_ = t.storeBeacon(step) // A failure shows where it matters, at the next commit.
		} else if step > 0 && committed != last {
			step = 0
			_ = t.storeBeacon(step) // As above.
		}
		last = committed
	}
}

// rejoins has all of a run's partitions leave the group and join again.
type rejoins struct {
	mu     sync.Mutex
	signal chan struct{}
	last   time.Time
}

// next is closed at the next rejoin.
func (j *rejoins) next() <-chan struct{} {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.signal == nil {
		j.signal = make(chan struct{})
	}
	return j.signal
}

// recent reports whether one has just been tried. Another would then do no better.
func (j *rejoins) recent() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return time.Since(j.last) < 2*otherPatience
}

func (j *rejoins) start() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.signal != nil {
		close(j.signal)
		j.signal, j.last = nil, time.Now()
	}
}

// signs are what a standby can see of the owner.
type signs struct {
	beacon beacon
	stored int64
}

// lookout is a worker's watch on its partition's owner, through all its memberships.
type lookout struct {
	seen    signs
	behind  time.Time   // since when messages have waited with no new sign; zero if none do
	stalled time.Time   // the same, but not cleared by joining again
	idleAt  *wire.Stats // the statistics when no message was waiting
	former  *conn.Conn  // of the last membership that the broker ended
}

// watchOwner starts the look-out. The poll is done when the member should rejoin.
func (m *member) watchOwner() *poll {
	w, l := m.w, &m.w.lookout
	l.behind = time.Time{}
	every := func() time.Duration { return lookEvery/2 + rand.N(lookEvery) }
	return startPoll(w.r.ctx, every, func(ctx context.Context) bool {
		if m.look(ctx) != nil || l.behind.IsZero() {
			return false
		}
		patience := max(otherPatience, l.seen.beacon.due()+otherPatience/2)
		own := m.term != nil && l.seen == signs{beacon(m.term.beacon.Load()), m.term.committed.Load()} && !w.r.rejoins.recent()
		if own {
			patience = ownPatience
		}
		if time.Since(l.behind) < patience {
			return false
		}
		w.r.pool.Log().Warn("rejoining", "partition", w.name, "group", w.r.cfg.Group, "cause", errNoOwner)
		if own { // No node has failed, so all partitions can rejoin and stay balanced.
			w.r.rejoins.start()
		}
		limit := lastResort
		if buildinfo.Older(m.lease.Version(), 4, 1) {
			limit = earlyResort
		}
		if l.former != nil && time.Since(l.stalled) > limit {
			l.former.Break(errNoOwner)
			l.former = nil
		}
		return true
	})
}

// look brings the look-out up to date.
func (m *member) look(ctx context.Context) error {
	w, l, cfg := m.w, &m.w.lookout, m.w.r.cfg
	b, _, err := m.lease.QueryOffset(ctx, beaconName(cfg.Group), w.name)
	if err != nil {
		return err
	}
	stored, ok, err := cfg.storeOn(m.lease.Conn).Load(ctx, cfg.Group, w.name)
	if err != nil {
		return err
	}
	if !ok {
		stored = w.start - 1
	}
	if now := (signs{beacon(b), stored}); now != l.seen {
		l.seen, l.behind, l.stalled, l.idleAt = now, time.Time{}, time.Time{}, nil
		return nil
	}
	stats, err := m.lease.Stats(ctx, w.name)
	if err != nil || !l.behind.IsZero() || l.idleAt != nil && stats == *l.idleAt {
		return err
	}
	last, found, err := m.lease.Peek(ctx, wire.OffsetSpec{Type: wire.OffsetLast})
	switch {
	case err != nil:
	case found && last.End()-1 > stored:
		if l.behind = time.Now(); l.stalled.IsZero() {
			l.stalled = l.behind
		}
	case stats.Committed == stats.Last:
		l.idleAt = &stats
	}
	return err
}
