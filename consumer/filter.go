package consumer

import (
	"context"
	"strconv"
	"time"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// filter removes what the broker's Bloom filters, which select whole chunks,
// let through. A nil one wants everything.
type filter struct {
	cfg    *Config
	values map[string]bool
}

func newFilter(cfg *Config) *filter {
	if len(cfg.Filter) == 0 {
		return nil
	}
	f := &filter{cfg: cfg, values: map[string]bool{"": cfg.MatchUnfiltered}}
	for _, value := range cfg.Filter {
		f.values[value] = true
	}
	return f
}

// properties are the filter's part of a subscription.
func (f *filter) properties() map[string]string {
	properties := map[string]string{}
	if f != nil {
		for i, value := range f.cfg.Filter {
			properties["filter."+strconv.Itoa(i)] = value
		}
		properties["match-unfiltered"] = strconv.FormatBool(f.cfg.MatchUnfiltered)
	}
	return properties
}

// match reports whether d is wanted, and whether it has a filter value at all.
func (f *filter) match(d *superstream.Delivery) (wanted, labelled bool) {
	if f.cfg.FilterValueOf != nil {
		return f.values[f.cfg.FilterValueOf(d)], true
	}
	value, _ := amqp10.Label(d.Raw, amqp10.FilterAnnotation)
	return f.values[string(value)], len(value) > 0 || f.cfg.MatchUnfiltered
}

var errUnlabelled = invalid("FilterValueOf is not set, and the producer of these messages gave the broker filter values without putting them in the messages: set it")

func probeInterval(cfg *Config) time.Duration {
	if cfg.StopAtEnd {
		return 50 * time.Millisecond
	}
	return time.Second
}

// skipProbe finds out how far the broker has skipped, which it does not say.
// Without it, offsets and the end of a run would wait for the next match.
type skipProbe struct {
	received int        // by the flow, at the last look
	done     wire.Stats // the statistics at the last look that came up to date
}

func (p *skipProbe) run(ctx context.Context, f *feed, lease *conn.Lease) error {
	f.mu.Lock()
	fl, idle := f.flow, f.flow != nil && f.flow.received == p.received && f.flow.granted > f.flow.received
	if fl != nil {
		p.received = fl.received
	}
	f.mu.Unlock()
	if !idle {
		return nil
	}
	stats, err := lease.Stats(ctx, f.t.w.name)
	if err != nil || stats == p.done && !f.t.r.cfg.StopAtEnd {
		return err
	}
	last, found, err := lease.Peek(ctx, wire.OffsetSpec{Type: wire.OffsetLast})
	if err != nil || !found {
		return err
	}

	// If credit is left after the broker has sent all it can, then it has been
	// through the chunk that was just seen.
	f.mu.Lock()
	granted := fl.granted
	f.mu.Unlock()
	fl.sub.Credit(0)
	if err := lease.Sync(ctx); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.flow != fl || fl.received >= granted {
		return nil
	}
	if last.End() > f.next {
		f.push(item{chunk: wire.Chunk{First: f.next, Records: last.End() - f.next}})
		f.mark = last
	} else if stats.Committed == stats.Last { // A replica may be behind, so it takes a look that finds nothing new.
		p.done = stats
	}
	return nil
}
