package brokertest

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

// holder is a test that has, or waits for, a broker.
type holder struct {
	test      string
	shared    bool
	goroutine string // as in a stack trace: "goroutine 7"
}

var holders sync.Map // of *holder

// excludes reports whether one of the two must wait for the other.
func (h *holder) excludes(other *holder) bool {
	return h != other && (!h.shared || !other.shared)
}

func stacks(all bool) string {
	buf := make([]byte, 64)
	if all {
		buf = make([]byte, 4<<20)
	}
	return string(buf[:runtime.Stack(buf, all)])
}

// reserve records that tb is about to wait for a broker. The context ends when
// the wait could never succeed, or the test binary is about to time out.
func reserve(tb testing.TB, shared bool) (context.Context, func()) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("needs a broker")
	}
	h := &holder{test: tb.Name(), shared: shared}
	h.goroutine, _, _ = strings.Cut(stacks(false), " [")
	if other := findHolder(func(other *holder) bool {
		return h.excludes(other) && strings.HasPrefix(h.test+"/", other.test+"/")
	}); other != nil {
		tb.Fatalf("brokertest: %s already holds a broker, and only one set runs at a time; "+
			"use separate tests, or one Config with Nodes and Standalone", other.test)
	}
	holders.Store(h, nil)
	tb.Cleanup(func() { holders.Delete(h) })

	var timeout <-chan time.Time
	if t, ok := tb.(interface{ Deadline() (time.Time, bool) }); ok {
		if deadline, ok := t.Deadline(); ok {
			timeout = time.After(time.Until(deadline) - time.Second)
		}
	}
	ctx, cancel := context.WithCancelCause(tb.Context())
	var watcher sync.WaitGroup
	watcher.Go(func() { cancel(h.watch(ctx, timeout)) })
	return ctx, func() {
		cancel(nil)
		watcher.Wait()
	}
}

func findHolder(match func(*holder) bool) *holder {
	for key := range holders.Range {
		if h := key.(*holder); match(h) {
			return h
		}
	}
	return nil
}

// watch returns the reason to give up waiting.
func (h *holder) watch(ctx context.Context, timeout <-chan time.Time) error {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-timeout:
			return errors.New("the test binary's -timeout is about to pass")
		case <-tick.C:
		}
		// A test that is parked in t.Parallel may not run until this one ends.
		if parked := findHolder(func(other *holder) bool {
			return h.excludes(other) &&
				regexp.MustCompile(`(?m)^`+other.goroutine+` \[.*\n(.+\n)*testing\.\(\*T\)\.Parallel`).MatchString(stacks(true))
		}); parked != nil {
			return fmt.Errorf("%s holds a broker while it waits in t.Parallel; call t.Parallel first", parked.test)
		}
	}
}
