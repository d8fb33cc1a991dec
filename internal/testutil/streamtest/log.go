package streamtest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/superstream"
)

// Log records deliveries. Its zero value is ready, and it is safe for concurrent use.
type Log struct {
	mu       sync.Mutex
	all      []*superstream.Delivery
	distinct map[int]bool
}

// Handle is a handler that records d.
func (l *Log) Handle(_ context.Context, d *superstream.Delivery) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.distinct == nil {
		l.distinct = map[int]bool{}
	}
	l.all, l.distinct[Number(d)] = append(l.all, d), true
	return nil
}

// All returns the deliveries, in the order that they were handled.
func (l *Log) All() []*superstream.Delivery {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.all)
}

// Len counts the deliveries.
func (l *Log) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.all)
}

// Numbers returns the deliveries' numbers, in the order that they were handled.
func (l *Log) Numbers() []int {
	var numbers []int
	for _, d := range l.All() {
		numbers = append(numbers, Number(d))
	}
	return numbers
}

// Await waits until n different numbers have been seen.
func (l *Log) Await(tb testing.TB, n int) {
	tb.Helper()
	testutil.Eventually(tb, fmt.Sprintf("%d messages", n), func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.distinct) >= n
	})
}

// Exactly checks that the log has each number from from to before to once, with
// each key in order, and nothing else.
func (l *Log) Exactly(tb testing.TB, from, to int) {
	tb.Helper()
	next := map[int]int{}
	for n := from; n < from+Keys; n++ {
		next[n%Keys] = n
	}
	all := l.All()
	for _, d := range all {
		n := Number(d)
		if want := next[n%Keys]; n != want || n >= to {
			tb.Fatalf("offset %d of %s has message %d; its key's next is %d, and the end %d", d.Offset, d.Partition, n, want, to)
		}
		next[n%Keys] += Keys
	}
	if len(all) != to-from {
		tb.Fatalf("got %d messages, want %d", len(all), to-from)
	}
}
