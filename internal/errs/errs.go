// Package errs holds the kinds of error, the helpers that make them, and the
// rule for when a refusal is final.
package errs

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
)

// The kinds of error, which package superstream exports and documents.
var (
	ErrConfig        = errors.New("invalid configuration")
	ErrClosed        = errors.New("closed")
	ErrUnavailable   = errors.New("unavailable")
	ErrAuth          = errors.New("authentication failed")
	ErrAccessRefused = errors.New("access refused")
	ErrNotFound      = errors.New("not found")
	ErrUnsupported   = errors.New("not supported by the broker")
)

// ErrOutage marks a handler's error that is retried for as long as it lasts.
var ErrOutage = errors.New("outage")

// kindError is of a kind without repeating the kind's text.
type kindError struct{ kind, err error }

func (e *kindError) Error() string   { return e.err.Error() }
func (e *kindError) Unwrap() []error { return []error{e.kind, e.err} }

// Errorf is fmt.Errorf for an error that also matches kind.
func Errorf(kind error, format string, args ...any) error {
	return &kindError{kind, fmt.Errorf(format, args...)}
}

// Invalid is the error for a setting that cannot be used.
func Invalid(format string, args ...any) error { return Errorf(ErrConfig, format, args...) }

// Join keeps several errors on one line.
func Join(all []error) error {
	if len(all) == 1 {
		return all[0]
	}
	texts := make([]string, len(all))
	for i, err := range all {
		texts[i] = err.Error()
	}
	return Errorf(errors.Join(all...), "%s", strings.Join(texts, "; "))
}

// Interrupted is the error of a wait that ctx ended. It matches the context's
// own error, and says what else was wrong, if anything was.
func Interrupted(ctx context.Context, last error) error {
	switch cause := context.Cause(ctx); {
	case last == nil:
		return cause
	case errors.Is(last, cause):
		return last
	default:
		return fmt.Errorf("%w: %w", cause, last)
	}
}

// Guard calls user code, with a panic as its error.
func Guard(f func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = Panic(v)
		}
	}()
	return f()
}

// Panic describes a recovered value, with the stack that raised it.
func Panic(v any) error {
	if err, ok := v.(error); ok {
		return fmt.Errorf("panic: %w\n%s", err, debug.Stack())
	}
	return fmt.Errorf("panic: %v\n%s", v, debug.Stack())
}
