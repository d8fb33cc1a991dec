package journal

import (
	"cmp"
	"context"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
)

// read applies the records from the checkpoint on, for as long as the journal is open.
func (j *Journal) read() error {
	var start survey
	if err := j.insist(j.ctx, func() (err error) { start, err = j.survey(true); return err }); err != nil {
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
	return j.insist(j.ctx, func() error {
		return j.scan(j.ctx, consumer.Config{Stream: j.name, Start: consumer.AtOffset(next)}, &j.reader, func(at note.Input, h *header, data []byte) error {
			if err := j.take(at, h, data, opened); err != nil {
				return err
			}
			next = at.Offset + 1
			return catchUp()
		})
	})
}

// insist calls try again while the broker is unavailable.
func (j *Journal) insist(ctx context.Context, try func() error) error {
	for backoff := Backoff(); ; backoff.Wait(ctx) {
		err := try()
		if !Passing(err) || ctx.Err() != nil {
			j.opening.Store(nil)
			return err
		}
		j.opening.Store(&err)
	}
}

// take applies the record that a part ends, if it counts.
func (j *Journal) take(at note.Input, h *header, data []byte, opened bool) error {
	if h.Identity != j.identity {
		return nil
	}
	j.unsettled += len(data) + partOverhead
	if h.Packed {
		var err error
		if j.unpacked, err = unpack(j.unpacked, data); err != nil {
			return j.cfg.Damaged(err)
		}
		data = j.unpacked
	}
	counts, entries, err := j.chain.add(at.Offset, h, data)
	if err != nil {
		return j.cfg.Damaged(err)
	}
	j.mu.Lock()
	own, salt := j.firstID < h.ID && h.ID <= j.written, cmp.Or(j.head.Salt, j.found.Salt)
	if own && counts {
		j.seen, j.applying, j.recorded = h.ID, h.Last, j.recorded+int64(len(entries))
		j.wake()
		j.announce()
	}
	if opened {
		j.grown.Add(int64(len(data) + partOverhead))
	}
	overtaken := own && h.ID > j.seen || !own && counts && opened
	j.mu.Unlock()
	if overtaken {
		return errOvertook
	}
	if !counts || !h.Last {
		return nil
	}
	if h.Salt == salt && len(entries) > 0 { // A reset has given the others up.
		if err := j.apply(at, h.Head, entries, own); err != nil {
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

var (
	errHasState = errs.Invalid("the group's journal has state, and this pipeline has none: give it its State and With again, reset the group to first, or use another group")
	errUnclean  = errs.Invalid("the group's pipeline had no state, and was not stopped cleanly: run it once more as it was, and stop it before you add State or With")
)

func (j *Journal) apply(at note.Input, h Head, entries []byte, own bool) (err error) {
	e := Entry{Kind: Input, Input: at}
	switch {
	case h.Stateful && j.cfg.Stateful:
		err = j.cfg.Apply(j.ctx, h.Salt, &e, own)
	case h.Stateful:
		return errHasState
	case j.cfg.Stateful:
		return errUnclean
	}
	for err == nil && len(entries) > 0 {
		if entries, err = e.Parse(entries); err != nil {
			return j.cfg.Damaged(err)
		}
		if e.Kind != Changes {
			err = j.cfg.Apply(j.ctx, h.Salt, &e, own)
		}
	}
	return err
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
	if j.found.Stateful && !j.cfg.Stateful {
		return errHasState
	}
	j.head, j.follows, j.abandoned = j.found, j.chain.last, j.chain.unfinished()
	j.spawn(j.write)
	close(j.opened)
	return nil
}
