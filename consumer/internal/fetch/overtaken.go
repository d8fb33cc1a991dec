package fetch

import (
	"context"

	"github.com/warren/warren/internal/wire"
)

// Under a filter the broker skips chunks without a word, so a jump in offsets is no sign of
// a gap. But retention can only overtake a subscription that is held up for credit. The
// broker then sends the rest of the segment that it has open, and goes on at the stream's start.

// watchRetention notes where the stream starts, if the subscription is held up.
func (f *Feed) watchRetention(ctx context.Context, node Node) error {
	if f.cfg.Filter == nil {
		return nil
	}
	f.mu.Lock()
	heldUp := f.flow != nil && f.flow.granted <= f.flow.received
	f.mu.Unlock()
	if !heldUp {
		return nil
	}
	stats, err := node.Stats(ctx)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.removed = stats.First
	return nil
}

// findGap passes over the offsets before a chunk that retention has removed. The lock is held.
func (f *Feed) findGap(c wire.Chunk) {
	switch {
	case f.cfg.Filter == nil:
		f.jumpTo(c.First)
	case c.First >= f.removed:
		f.jumpTo(f.removed)
	}
}
