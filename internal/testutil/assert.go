package testutil

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Equal fails the test unless got holds exactly want.
func Equal[T comparable](tb testing.TB, got []T, want ...T) {
	tb.Helper()
	if !slices.Equal(got, want) {
		tb.Fatalf("got %.2000s (%d), want %.2000s (%d)", fmt.Sprint(got), len(got), fmt.Sprint(want), len(want))
	}
}

// Fails checks an error's kind, if one is given, and its text.
func Fails(tb testing.TB, err, kind error, mentions ...string) {
	tb.Helper()
	if err == nil || (kind != nil && !errors.Is(err, kind)) {
		tb.Fatalf("got %v, want an error of the kind %v", err, kind)
	}
	for _, m := range mentions {
		if !strings.Contains(err.Error(), m) {
			tb.Errorf("%q does not mention %q", err, m)
		}
	}
}

// A List is a slice that is safe for concurrent use.
type List[T any] struct {
	mu    sync.Mutex
	items []T
}

// Add appends an item.
func (l *List[T]) Add(v T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, v)
}

// All returns a copy of the items.
func (l *List[T]) All() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

// Wait returns the items once there are n or more.
func (l *List[T]) Wait(tb testing.TB, n int) []T {
	tb.Helper()
	Eventually(tb, "events", func() bool { return len(l.All()) >= n })
	return l.All()
}

// A Task is a call that runs beside its test, and ends with it.
type Task struct {
	// Cancel ends the call's context.
	Cancel context.CancelFunc
	// Done is closed when the call has returned.
	Done chan struct{}

	tb  testing.TB
	err error
}

// Go starts a task.
func Go(tb testing.TB, run func(context.Context) error) *Task {
	ctx, cancel := context.WithCancel(tb.Context())
	task := &Task{Cancel: cancel, Done: make(chan struct{}), tb: tb}
	go func() {
		defer close(task.Done)
		task.err = run(ctx)
	}()
	tb.Cleanup(func() { <-task.Done })
	return task
}

// Wait returns the call's result, and fails the test after Patience.
func (t *Task) Wait() error {
	t.tb.Helper()
	select {
	case <-t.Done:
	case <-time.After(Patience):
		t.tb.Fatal("it is still running")
	}
	return t.err
}
