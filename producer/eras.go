package producer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/superstream"
)

// era says that a name's sequences above after are routed over count partitions, up to the
// next era. The broker knows a sequence only in the partition that it went to, so a replay
// must route it as the first run did. An era is stored before any message goes by it.
type era struct {
	count int
	after uint64
}

func (p *Producer) eraName(count int) string {
	return fmt.Sprintf("%s-%d", note.Name("era", p.cfg.Name), count)
}

// advance installs the layout for a sequence that is past the current one's.
func (p *Producer) advance(ctx context.Context, sequence uint64) error {
	return p.exclusively(ctx, func(ctx context.Context) error {
		for {
			err := p.enterEra(ctx, sequence)
			if err == nil || !errs.Retryable(err) || ctx.Err() != nil {
				return err
			}
			p.pool.Log().Warn("cannot find out how to route yet", "stream", p.cfg.Stream, "sequence", sequence, "error", err)
		}
	})
}

func (p *Producer) enterEra(ctx context.Context, sequence uint64) error {
	r := p.layout.Load().routing
	if sequence <= r.until {
		return nil
	}
	var eras []era
	err := p.pool.AtLeader(ctx, r.names[0], p.noteRole(), func(l *conn.Lease) (err error) {
		eras, err = p.settleEras(l, &r)
		return err
	})
	if errors.Is(err, superstream.ErrAccessRefused) {
		eras, err = []era{{count: len(r.names)}}, nil
	}
	if err != nil {
		return fmt.Errorf("look up how %q has routed its sequences: %w", p.cfg.Name, err)
	}
	var current era
	r.until = anySequence
	for _, e := range eras {
		if e.after < sequence {
			current = e
		} else {
			r.until = min(r.until, e.after)
		}
	}
	// A predecessor may have died in the middle of its switch, however long after the growth.
	if current.count == r.count && current.after == 0 {
		p.install(r)
		return nil
	}
	r.count = current.count
	return p.switchTo(ctx, r)
}

// settleEras reads the name's eras, and stores one for the partitions that there are now.
// The first starts at the first sequence.
func (p *Producer) settleEras(l *conn.Lease, r *routing) (eras []era, err error) {
	count := len(r.names)
	if p.firstCount, err = note.KeepFirstCount(l, count); err != nil {
		return nil, err
	}
	first := min(p.firstCount, count)
	names := make([]string, count)
	for i := range names {
		names[i] = p.eraName(i + 1)
	}
	stored, err := l.QueryOffsets(l.Context(), l.Stream(), names...)
	if err != nil {
		return nil, err
	}
	for i, s := range stored {
		if s.Found {
			eras = append(eras, era{i + 1, uint64(s.Offset & math.MaxInt64)})
		}
	}
	// A pipeline's names store their first era too, since their horizon does not show that
	// they have sent nothing yet.
	var after uint64
	if len(eras) > 0 && eras[0].after > 0 || len(eras) == 0 && p.outlet == nil {
		eras = slices.Insert(eras, 0, era{count: first})
	}
	if len(eras) > 0 {
		last := eras[len(eras)-1]
		if last.count == count {
			return eras, l.AwaitCommit(l.Context())
		}
		if after, err = p.endOf(l.Context(), last, r); err != nil {
			return nil, err
		}
	}
	value, err := note.Once(l, p.eraName(count), int64(after)|math.MinInt64)
	return append(eras, era{count, uint64(value & math.MaxInt64)}), err
}

// endOf gives the highest sequence that may have been sent in an era.
func (p *Producer) endOf(ctx context.Context, e era, r *routing) (end uint64, err error) {
	if p.horizon != nil {
		end, err = p.horizon(ctx)
	}
	for _, l := range r.lanes {
		l.mu.Lock()
		resumed, sent := l.resumed, l.lastID
		l.mu.Unlock()
		if resumed > 0 && slices.Index(r.lanes, l) >= e.count {
			return e.after, err // A producer that stores no eras has used the added partitions already.
		}
		end = max(end, resumed, sent)
	}
	return max(end, e.after), err
}
