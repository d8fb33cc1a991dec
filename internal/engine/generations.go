package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/superstream"
)

// advance installs the layout for a sequence that is past the current one's.
func (p *Producer) advance(ctx context.Context, sequence uint64) error {
	return p.exclusively(ctx, func(ctx context.Context) error {
		for {
			err := p.enterGeneration(ctx, sequence)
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

func (p *Producer) enterGeneration(ctx context.Context, sequence uint64) error {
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
	generations, err := p.findGenerations(ctx)
	if err != nil {
		return fmt.Errorf("look up how %q has routed its sequences: %w", p.cfg.Name, err)
	}
	r = p.layout.Load().routing
	generation := p.growth.Enter(generations, sequence, len(r.names))
	if r.count, r.until = generation.Count, generation.Until; generation.NeedsBarrier {
		return p.switchTo(ctx, r, generation.After)
	}
	r.injector, p.owesBarrier = nil, false
	p.install(r)
	return nil
}

// findGenerations gives generations that end with one for the partitions that the stream has once it is
// stored. Whoever has seen more partitions has then seen that generation too.
func (p *Producer) findGenerations(ctx context.Context) (generations []growth.Generation, err error) {
	if err := p.awaitLanes(ctx); err != nil {
		return nil, err
	}
	for {
		r := p.layout.Load().routing
		err := p.pool.AtLeader(ctx, r.names[0], p.growth.Role, func(a *conn.Attachment) (err error) {
			if err = p.recognise(a); err == nil {
				generations, err = p.growth.SettleGenerations(a, len(r.names), r.usage)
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
		case generations == nil || p.outlet != nil && !slices.Equal(names, r.names):
			return nil, p.remade()
		default:
			return generations, nil
		}
	}
}

// usage has a place for each of the names. A partition that is listed twice counts in its first.
func (r *routing) usage() []growth.Usage {
	usage := make([]growth.Usage, len(r.lanes))
	for _, l := range r.all {
		l.mu.Lock()
		usage[slices.Index(r.lanes, l)] = growth.Usage{Reported: max(l.reported, l.resumed), Sent: l.lastID}
		l.mu.Unlock()
	}
	return usage
}

// recognise fails if the first partition, which the attachment is on, is not the one whose notes
// the producer has routed by. A successor would route by the new one's, and so differently.
func (p *Producer) recognise(a *conn.Attachment) error {
	identity, err := note.IdentityAt(a)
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
	return p.pool.AtLeader(ctx, p.layout.Load().names[0], p.growth.Role, p.recognise)
}

func (p *Producer) remade() error {
	return errs.Final(errs.Errorf(superstream.ErrNotFound, "stream %q was deleted and created again, so its sequences must be routed anew: start again", p.cfg.Stream))
}
