package consumer

import (
	"context"
	"slices"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/progress"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/topology"
)

// A step back covers this many offsets, which bounds the stretches that are held.
const minStep, maxStep = 64, 1 << 16

// stretch is the offsets from first up to, and without, end.
type stretch struct{ first, end int64 }

// countBack finds the first of the last n messages in a range. The broker's own
// entries take up offsets too, so it counts what the chunks' headers say.
func countBack(ctx context.Context, pool *conn.Pool, partition string, s topology.Range, n int64) (int64, error) {
	start := max(s.Last+1, s.First)
	for step := min(max(n, minStep), maxStep); n > 0 && start > s.First; step = min(2*step, maxStep) {
		window := stretch{max(start-step, s.First), start}
		var messages []stretch
		err := pool.AtLeader(ctx, partition, conn.Consuming, func(a *conn.Attachment) (err error) {
			messages, err = messagesIn(a, window)
			return err
		})
		if err != nil {
			return 0, err
		}
		for _, m := range slices.Backward(messages) {
			if m.end-m.first >= n {
				return m.end - n, nil
			}
			n -= m.end - m.first
		}
		start = window.first
	}
	return start, nil
}

// messagesIn lists the parts of a window that hold messages. The partition must have
// a message at the window's last offset or after it.
func messagesIn(a *conn.Attachment, window stretch) (messages []stretch, err error) {
	err = progress.Walk(a.Context(), a, window.first, func(c wire.Chunk) bool {
		if part := (stretch{max(c.First, window.first), min(c.End(), window.end)}); part.first < part.end {
			messages = append(messages, part)
		}
		return c.End() < window.end
	})
	return messages, err
}
