package journal

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// read applies the records from the checkpoint on, for as long as the journal is open.
func (j *Journal) read() error {
	var start survey
	if err := j.insist(func() (err error) { start, err = j.survey(); return err }); err != nil {
		return err
	}
	j.chain, j.identity, j.bound, j.found.Salt = chainAt(start.checkpoint), start.identity, start.bound, start.salt
	j.chain.keep = 2 * j.cfg.Share
	j.mu.Lock()
	j.whole, j.checkpoint = start.checkpoint, start.checkpoint
	j.mu.Unlock()
	next, opened := start.checkpoint.Next, false
	catchUp := func() error {
		if opened || next < start.end {
			return nil
		}
		opened = true
		return j.finishOpening()
	}
	if err := catchUp(); err != nil {
		return err
	}
	return j.insist(func() error {
		return j.scan(consumer.Config{Start: consumer.AtOffset(next)}, func(offset int64, h *header, data []byte) error {
			if err := j.take(offset, h, data, opened); err != nil {
				return err
			}
			next = offset + 1
			return catchUp()
		})
	})
}

// insist calls try again while the broker is unavailable.
func (j *Journal) insist(try func() error) error {
	for backoff := (retry.Backoff{First: 50 * time.Millisecond, Max: time.Second}); ; backoff.Wait(j.ctx) {
		err := try()
		if !errs.Retryable(err) || errors.Is(err, consumer.ErrOwnershipLost) || j.ctx.Err() != nil {
			j.opening.Store(nil)
			return err
		}
		j.opening.Store(&err)
	}
}

// scan visits parts, until visit fails or the journal closes, or as far as cfg says.
func (j *Journal) scan(cfg consumer.Config, visit func(offset int64, h *header, data []byte) error) error {
	ctx, stop := context.WithCancelCause(j.ctx)
	defer stop(nil)
	cfg.Stream, cfg.BufferBytes, cfg.ReuseBuffers = j.name, j.cfg.Share, true
	cfg.OnAssigned = func(context.Context, superstream.PartitionEvent) error { j.opening.Store(nil); return nil }
	// Only a reader that has stood still is overtaken. The next finds out whether that matters.
	cfg.OnGap = func(context.Context, consumer.Gap) { stop(errOvertook) }
	c, err := consumer.New(j.cluster, cfg)
	if err != nil {
		return err
	}
	j.reader.Store(c)
	err = c.Run(ctx, func(_ context.Context, d *superstream.Delivery) error {
		if ctx.Err() != nil {
			return nil
		}
		h, data, err := parsePart(d.Body)
		if err != nil {
			err = j.cfg.damaged(err)
		} else {
			err = errs.Guard(func() error { return visit(d.Offset, &h, data) })
		}
		if errs.Retryable(err) { // The part may be half applied.
			err = restart(err)
		}
		if err != nil {
			stop(err)
		}
		return nil
	})
	var malformed *consumer.HandlerError
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.As(err, &malformed) || errors.Is(err, wire.ErrCorrupt):
		return j.cfg.damaged(err)
	case errors.Is(err, consumer.ErrOffsetOutOfRange):
		return j.cfg.damaged(errShortened)
	}
	return j.cfg.explain(err)
}

// take applies the record that a part ends, if it counts.
func (j *Journal) take(offset int64, h *header, data []byte, opened bool) error {
	if h.Identity != j.identity {
		return nil
	}
	j.unsettled += len(data) + partOverhead
	if h.Packed {
		var err error
		if j.unpacked, err = unpack(j.unpacked, data); err != nil {
			return j.cfg.damaged(err)
		}
		data = j.unpacked
	}
	counts, entries, err := j.chain.add(offset, h, data)
	if err != nil {
		return j.cfg.damaged(err)
	}
	j.mu.Lock()
	own, salt := j.firstID < h.ID && h.ID <= j.written, cmp.Or(j.head.Salt, j.found.Salt)
	if own && counts {
		j.seen, j.applying = h.ID, h.Last
		j.wake()
	}
	overtaken := own && h.ID > j.seen || !own && counts && opened
	j.mu.Unlock()
	if overtaken {
		return errOvertook
	}
	if !counts || !h.Last {
		return nil
	}
	if h.Salt == salt { // A reset has given the others up.
		if err := j.apply(salt, entries, own); err != nil {
			return err
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	defer j.announce()
	j.whole, j.dirty = j.chain.whole, j.dirty || h.Salt == salt && len(entries) > 0
	if j.unsettled >= maxUnsettled {
		j.unsettled, err = 0, j.settle(j.ctx)
	}
	if own {
		j.applied, j.applying, j.pending = h.ID, false, j.pending-len(entries)
	}
	return err
}

func (j *Journal) apply(salt int64, entries []byte, own bool) (err error) {
	var e Entry
	for len(entries) > 0 {
		if entries, err = e.Parse(entries); err != nil {
			return j.cfg.damaged(err)
		}
		if err := j.cfg.Apply(j.ctx, salt, &e, own); err != nil {
			return err
		}
	}
	return nil
}

// finishOpening lets the term append, once all that it found is stored.
func (j *Journal) finishOpening() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.settle(j.ctx); err != nil {
		return err
	}
	if j.found.Reached.Offset = -1; j.whole.Salt == j.found.Salt && j.found.Salt != 0 {
		j.found = j.whole.Head
	}
	j.head, j.follows, j.abandoned = j.found, j.chain.last, j.chain.unfinished()
	j.spawn(j.write)
	close(j.opened)
	return nil
}
