// Package logging holds the logger of a configuration that names none.
package logging

import (
	"context"
	"log/slog"
)

// Default passes warnings and errors to whichever logger is [slog.Default] when they
// happen, so a program may set that after it has connected.
func Default() *slog.Logger {
	return slog.New(warnings(func() slog.Handler { return slog.Default().Handler() }))
}

// warnings gives the handler that gets them now.
type warnings func() slog.Handler

func (w warnings) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && w().Enabled(ctx, level)
}

func (w warnings) Handle(ctx context.Context, r slog.Record) error { return w().Handle(ctx, r) }

func (w warnings) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warnings(func() slog.Handler { return w().WithAttrs(attrs) })
}

func (w warnings) WithGroup(name string) slog.Handler {
	return warnings(func() slog.Handler { return w().WithGroup(name) })
}
