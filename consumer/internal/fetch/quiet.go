package fetch

import (
	"context"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
)

const (
	checkEvery = 500 * time.Millisecond
	// checkToEnd is for a filtered feed with an end, which only a check may find.
	checkToEnd = 50 * time.Millisecond
	// checkIdle is how far apart checks get while the stream itself is idle.
	checkIdle = 4 * time.Second
	// maxRenewals is how many new subscriptions may bring nothing before the
	// node is given up.
	maxRenewals = 3
)

// quietCheck finds out why a subscription that has credit brings nothing. The
// stream may be idle. With a filter, the broker may be skipping chunks, which it
// does not say. Or the replica has been restarted, and the broker has not said
// that either.
type quietCheck struct {
	f    *Feed
	node Node

	pause    time.Duration
	next     int64       // the feed's, at the last look
	renewals int         // since the feed last moved
	done     *wire.Stats // with a filter, the statistics at the last look that came up to date
}

func (q *quietCheck) interval() time.Duration {
	if q.f.cfg.End != NoEnd && q.f.cfg.Filter != nil {
		return checkToEnd
	}
	if q.pause == checkIdle {
		return max(retry.OnGrid(checkIdle, checkIdle), checkEvery)
	}
	return max(q.pause, checkEvery)
}

// stuck reports whether the feed has credit out, and has not moved since the last call.
func (q *quietCheck) stuck() bool {
	f := q.f
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.at.Next != q.next || f.flow == nil || f.flow.granted <= f.flow.received {
		q.next, q.pause, q.renewals = f.at.Next, 0, 0
		return false
	}
	return true
}

func (q *quietCheck) run(ctx context.Context) error {
	if !q.stuck() {
		return nil
	}
	stats, err := q.node.Stats(ctx)
	switch {
	case err != nil:
		return err
	case stats.Committed < q.next || q.done != nil && stats == *q.done && q.f.cfg.End == NoEnd:
		q.pause = min(2*q.interval(), checkIdle)
		return nil
	case q.f.cfg.Filter != nil:
		return q.skip(ctx, stats)
	}
	if err := q.node.Sync(ctx); err != nil || !q.stuck() { // The chunk may just have been on its way.
		return err
	}
	q.pause, q.renewals = 0, q.renewals+1
	if q.renewals > maxRenewals {
		return errs.Errorf(errs.ErrUnavailable, "the node has stopped delivering at offset %d, though it has more", q.next)
	}
	return q.f.renew(ctx, q.node)
}

// skip moves a filtered feed past the chunks that the broker has skipped, so
// that offsets and the end of a run do not wait for the next match. It goes by a
// new subscription, since a dead one would seem to have skipped everything.
func (q *quietCheck) skip(ctx context.Context, stats wire.Stats) error {
	f := q.f
	if err := f.renew(ctx, q.node); err != nil {
		return err
	}
	last, found, err := q.node.Peek(ctx, wire.OffsetSpec{Type: wire.OffsetLast})
	if err != nil || !found {
		return err
	}

	// If credit is left after the broker has sent all it can, then it has been
	// through the chunk that was just seen.
	f.mu.Lock()
	fl := f.flow
	if fl == nil {
		f.mu.Unlock()
		return nil
	}
	granted := fl.granted
	f.mu.Unlock()
	fl.sub.Credit(0)
	if err := q.node.Sync(ctx); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.flow != fl || fl.received >= granted {
		return nil
	}
	if last.End() > f.at.Next {
		f.push(item{chunk: wire.Chunk{First: f.at.Next, Records: last.End() - f.at.Next}})
		f.mark, q.next, q.pause = last, f.at.Next, 0
	} else if stats.Committed == stats.Last { // A replica may be behind, so it takes a look that finds nothing new.
		q.done = &stats
	}
	return nil
}
