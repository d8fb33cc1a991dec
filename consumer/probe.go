package consumer

import (
	"context"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

const (
	probeEvery = 500 * time.Millisecond
	// probeToEnd is for a filtered run, whose end only a probe may find.
	probeToEnd = 50 * time.Millisecond
	// probeIdle is how far apart probes get while the stream itself is idle.
	probeIdle = 4 * time.Second
	// maxRenewals is how many new subscriptions may bring nothing before the
	// node is given up.
	maxRenewals = 3
)

// probe finds out why a subscription that has credit brings nothing. The stream
// may be idle. With a filter, the broker may be skipping chunks, which it does
// not say. Or the replica has been restarted, and the broker has not said that
// either.
type probe struct {
	f     *feed
	lease *conn.Lease

	pause    time.Duration
	next     int64       // the feed's, at the last look
	renewals int         // since the feed last moved
	done     *wire.Stats // with a filter, the statistics at the last look that came up to date
}

func (p *probe) interval() time.Duration {
	if cfg := p.f.t.r.cfg; cfg.StopAtEnd && len(cfg.Filter) > 0 {
		return probeToEnd
	}
	return max(p.pause, probeEvery)
}

// stuck reports whether the feed has credit out, and has not moved since the last call.
func (p *probe) stuck() bool {
	f := p.f
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.next != p.next || f.flow == nil || f.flow.granted <= f.flow.received {
		p.next, p.pause, p.renewals = f.next, 0, 0
		return false
	}
	return true
}

func (p *probe) run(ctx context.Context) error {
	if !p.stuck() {
		return nil
	}
	stats, err := p.lease.Stats(ctx, p.f.t.w.name)
	switch {
	case err != nil:
		return err
	case stats.Committed < p.next || p.done != nil && stats == *p.done && !p.f.t.r.cfg.StopAtEnd:
		p.pause = min(2*p.interval(), probeIdle)
		return nil
	case p.f.t.r.filter != nil:
		return p.skip(ctx, stats)
	}
	if err := p.lease.Sync(ctx); err != nil || !p.stuck() { // The chunk may just have been on its way.
		return err
	}
	if p.pause, p.renewals = 0, p.renewals+1; p.renewals > maxRenewals {
		return errs.Errorf(superstream.ErrUnavailable, "the node has stopped delivering at offset %d, though it has more", p.next)
	}
	return p.f.subscribe(ctx, p.lease)
}

// skip moves a filtered feed past the chunks that the broker has skipped, so
// that offsets and the end of a run do not wait for the next match. It goes by a
// new subscription, since a dead one would seem to have skipped everything.
func (p *probe) skip(ctx context.Context, stats wire.Stats) error {
	f := p.f
	if err := f.subscribe(ctx, p.lease); err != nil {
		return err
	}
	last, found, err := p.lease.Peek(ctx, wire.OffsetSpec{Type: wire.OffsetLast})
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
	if err := p.lease.Sync(ctx); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.flow != fl || fl.received >= granted {
		return nil
	}
	if last.End() > f.next {
		f.push(item{chunk: wire.Chunk{First: f.next, Records: last.End() - f.next}})
		f.mark, p.next, p.pause = last, f.next, 0
	} else if stats.Committed == stats.Last { // A replica may be behind, so it takes a look that finds nothing new.
		p.done = &stats
	}
	return nil
}
