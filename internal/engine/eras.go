package engine

import (
	"context"
	"fmt"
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

// advanceSoon is advance for a sender that cannot wait, and will try again.
func (p *Producer) advanceSoon(sequence uint64) error {
	if p.ctx.Err() != nil {
		return context.Cause(p.ctx)
	}
	if !p.advancing.Swap(true) {
		p.pool.Go(func() {
			defer p.advancing.Store(false)
			if err := p.advance(p.ctx, sequence); err != nil {
				p.stop(err)
			}
		})
	}
	return errs.Errorf(ErrBufferFull, "the producer is not ready for sequence %d yet: try again", sequence)
}

func (p *Producer) enterEra(ctx context.Context, sequence uint64) error {
	if p.contested {
		if err := p.awaitName(ctx); err != nil {
			return err
		}
		p.contested = false
	}
	r := p.layout.Load().routing
	if sequence <= r.until {
		return nil
	}
	if r.plain {
		r.until = anySequence
		p.install(r)
		return nil
	}
	eras, err := p.findEras(ctx)
	if err != nil {
		return fmt.Errorf("look up how %q has routed its sequences: %w", p.cfg.Name, err)
	}
	var current era
	r = p.layout.Load().routing
	r.until = anySequence
	for _, e := range eras {
		p.noteCount(e.count)
		if e.after < sequence {
			current = e
		} else {
			r.until = min(r.until, e.after)
		}
	}
	switch r.count = current.count; {
	case !p.grown(&r) || r.count <= p.firstCount && p.outlet == nil:
		r.herald, p.owesCut = nil, false
		p.install(r)
		return nil
	case current.after == 0 && p.outlet == nil: // An outlet's peers route a backlog by the old count, however long after the growth.
		return p.switchTo(ctx, r, firstEra)
	default: // A predecessor may have died in the middle of its switch, however long after the growth.
		return p.switchTo(ctx, r, earlierEras)
	}
}

// findEras gives eras that end with one for the partitions that the stream has once it is
// stored. Whoever has seen more partitions has then seen that era too.
func (p *Producer) findEras(ctx context.Context) (eras []era, err error) {
	for {
		r := p.layout.Load().routing
		err := p.pool.AtLeader(ctx, r.names[0], p.noteRole(), func(l *conn.Lease) (err error) {
			if err = p.recognise(l); err == nil {
				eras, err = p.settleEras(l, &r)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		names, err := p.partitions(ctx)
		switch {
		case err != nil:
			return nil, err
		case extends(names, r.names):
			if err := p.addLanes(ctx, names); err != nil {
				return nil, err
			}
		case eras == nil || p.outlet != nil && !slices.Equal(names, r.names):
			return nil, p.remade()
		default:
			return eras, nil
		}
	}
}

// settleEras reads the name's eras, and stores one for the partitions that there are now.
// The first starts at the first sequence. It gives none if the next has more partitions.
func (p *Producer) settleEras(l *conn.Lease, r *routing) (eras []era, err error) {
	count := len(r.names)
	if p.firstCount, err = note.KeepFirstCount(l, count); err != nil {
		return nil, err
	}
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
			eras = append(eras, era{i + 1, note.Narrow(s.Offset)})
		}
	}
	// A pipeline's names store their first era too, since their horizon does not show that
	// they have sent nothing yet.
	if len(eras) == 0 && p.outlet != nil {
		after, err := note.Once(l, p.eraName(count), note.Wide(0))
		if err != nil {
			return nil, err
		}
		if note.Narrow(after) > 0 { // Another owner has stored an earlier one meanwhile.
			return p.settleEras(l, r)
		}
		eras = []era{{count: count}}
	}
	if len(eras) == 0 || eras[0].after > 0 {
		eras = slices.Insert(eras, 0, era{count: min(p.firstCount, count)})
	}
	for last := eras[len(eras)-1]; last.count < count; last = eras[len(eras)-1] {
		// Owners who have seen different counts agree on the next, and then on where it begins.
		next, err := note.Once(l, note.Name("next", p.eraName(last.count)), note.Wide(uint64(count)))
		if err != nil || note.Narrow(next) > uint64(count) {
			return nil, err
		}
		end, err := p.endOf(l.Context(), last, r)
		if err != nil {
			return nil, err
		}
		after, err := note.Once(l, p.eraName(int(note.Narrow(next))), note.Wide(end))
		if err != nil {
			return nil, err
		}
		eras = append(eras, era{int(note.Narrow(next)), note.Narrow(after)})
	}
	return eras, l.AwaitCommit(l.Context())
}

// endOf gives the highest sequence that may have been sent in an era.
func (p *Producer) endOf(ctx context.Context, e era, r *routing) (end uint64, err error) {
	if p.horizon != nil {
		end, err = p.horizon(ctx)
	}
	for _, l := range r.lanes {
		l.mu.Lock()
		claimed, sent := max(l.claimed, l.resumed), l.lastID
		l.mu.Unlock()
		if claimed > 0 && slices.Index(r.lanes, l) >= e.count {
			return e.after, err // A producer that stores no eras has used the added partitions already.
		}
		end = max(end, claimed, sent)
	}
	return max(end, e.after), err
}

// recognise fails if the first partition, which the lease is on, is not the one whose notes
// the producer has routed by. A successor would route by the new one's, and so differently.
func (p *Producer) recognise(l *conn.Lease) error {
	identity, err := note.IdentityAt(l)
	if err == nil && !p.identity.CompareAndSwap(0, identity) && p.identity.Load() != identity {
		return p.remade()
	}
	return err
}

// checkIdentity is recognise for a lane whose partition has nothing under the name.
func (p *Producer) checkIdentity(ctx context.Context) error {
	if p.identity.Load() == 0 {
		return nil
	}
	return p.pool.AtLeader(ctx, p.layout.Load().names[0], p.noteRole(), p.recognise)
}

func (p *Producer) remade() error {
	return errs.Final(errs.Errorf(superstream.ErrNotFound, "stream %q was deleted and created again, so its sequences must be routed anew: start again", p.cfg.Stream))
}
