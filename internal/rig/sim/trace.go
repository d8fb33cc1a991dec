package sim

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
)

// maxTrace is how many lines of a run's trace are kept.
const maxTrace = 4000

type line struct {
	at     time.Duration
	format string
	args   []any
}

// trace is what has happened in a run. It is formatted only if the run fails.
type trace struct {
	mu    sync.Mutex
	lines []line
}

func (t *trace) add(l line) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.lines) < maxTrace {
		t.lines = append(t.lines, l)
	}
}

func (t *trace) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var text strings.Builder
	for _, l := range t.lines {
		fmt.Fprintf(&text, "%8.3fs %s\n", l.at.Seconds(), fmt.Sprintf(l.format, l.args...))
	}
	return text.String()
}

// tracer puts a living process's log into the trace.
type tracer struct{ p *process }

func (t tracer) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo && !t.p.isDead()
}

func (t tracer) WithAttrs([]slog.Attr) slog.Handler { return t }
func (t tracer) WithGroup(string) slog.Handler      { return t }

func (t tracer) Handle(_ context.Context, r slog.Record) error {
	var attrs []slog.Attr
	for attr := range r.Attrs {
		attrs = append(attrs, attr)
	}
	t.p.world.tracef("%s: %s %v", t.p.name, r.Message, attrs)
	return nil
}
