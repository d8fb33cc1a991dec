package consumer

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/warren/warren/internal/wire"
)

// When members come or go while an owner is stepping down, the broker can pick
// that same member again and not tell it, and the partition is left with no
// owner. The protocol cannot ask who is active. So each new owner stores a
// beacon beside the group's offset, and a member that has stepped down looks
// for a sign of its successor: a new beacon or, from another client, a commit.
// If there is none and messages are waiting, it leaves and joins again.
//
// A member that has lost the partition keeps the same look-out, but can only
// report: the broker then waits for the members of a node that has failed, and
// joining again does not hurry it.

const (
	firstPatience = 2 * time.Second
	maxPatience   = time.Minute
	// rejoinPause lets all of a consumer's partitions leave before any joins. The
	// broker balances by the order of joining, which must be the same in each.
	rejoinPause = 500 * time.Millisecond
)

var (
	errNoOwner = errors.New("a partition was left without an owner, so the consumer is joining its group again")
	errStalled = errors.New("no member has taken the partition since it was lost: " +
		"after a node fails, the broker waits for its members until stream_sac_disconnected_timeout (60 s by default)")
)

func beaconName(group string) string {
	h := fnv.New64a()
	h.Write([]byte(group))
	return fmt.Sprintf("warren-owner-%016x", h.Sum64())
}

// rejoins has all of a run's partitions leave the group and join again.
type rejoins struct {
	mu       sync.Mutex
	signal   chan struct{}
	patience time.Duration
	last     time.Time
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

// wait is how long a successor gets. It grows while rejoins follow each other,
// since they do not help against another client that commits seldom.
func (j *rejoins) wait() time.Duration {
	j.mu.Lock()
	defer j.mu.Unlock()
	if time.Since(j.last) > 3*j.patience {
		j.patience = firstPatience
	}
	return j.patience + rand.N(j.patience/2)
}

func (j *rejoins) start() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.signal != nil {
		close(j.signal)
		j.signal, j.patience, j.last = nil, min(2*j.patience, maxPatience), time.Now()
	}
}

// watchSuccessor starts the look-out for whoever follows one of the worker's terms.
func (m *member) watchSuccessor(t *term) *poll {
	w, r, beacon, committed := m.w, m.w.r, t.beacon, t.committed.Load()
	var (
		waiting bool       // messages were waiting at the last look
		idleAt  wire.Stats // the statistics when none were
		hurry   = true     // the first look comes early, as there is mostly a successor by then
		stalled bool
	)
	every := func() time.Duration {
		if hurry {
			return rejoinPause
		}
		return r.rejoins.wait()
	}
	return startPoll(r.ctx, every, func(ctx context.Context) (over bool) {
		defer func() {
			if over && stalled {
				w.setLink(true, nil)
			}
		}()
		hurry = false
		seen, _, err := m.lease.QueryOffset(ctx, beaconName(r.cfg.Group), w.name)
		if err != nil || seen != beacon {
			return err == nil
		}
		stored, ok, err := r.cfg.storeOn(m.lease.Conn).Load(ctx, r.cfg.Group, w.name)
		if err != nil || ok && stored > committed {
			return err == nil
		}
		if waiting && t.lease != m.lease {
			if w.setLink(true, errStalled); !stalled {
				r.pool.Log().Warn("the partition has no owner", "partition", w.name, "group", r.cfg.Group, "cause", errStalled)
			}
			stalled = true
			return false
		}
		if waiting {
			r.pool.Log().Warn("no member took the partition over; joining the group again", "partition", w.name, "group", r.cfg.Group)
			r.rejoins.start()
			return true
		}
		if stats, err := m.lease.Stats(ctx, w.name); err == nil && stats != idleAt {
			if last, found, err := m.lease.Peek(ctx, wire.OffsetSpec{Type: wire.OffsetLast}); err == nil {
				waiting, idleAt = found && last.End()-1 > committed, stats
			}
		}
		return false
	})
}
