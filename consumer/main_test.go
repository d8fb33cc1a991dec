package consumer_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/superstream"
)

func TestMain(m *testing.M) { testutil.Main(m) }

type delivery = superstream.Delivery

var errBad = errors.New("bad invoice")

func ignore(context.Context, *delivery) error { return nil }

func wantNumbers(t *testing.T, log *streamtest.Log, want ...int) {
	t.Helper()
	if got := log.Numbers(); !slices.Equal(got, want) {
		t.Fatalf("handled %v, want %v", got, want)
	}
}

// gate is a handler that blocks at one message until it is opened.
type gate struct {
	streamtest.Log
	at             int
	reached, open  chan struct{}
	reach, release func()
	cause          chan error // of the blocked handler's context
}

func newGate(at int) *gate {
	g := &gate{at: at, reached: make(chan struct{}), open: make(chan struct{}), cause: make(chan error, 16)}
	g.reach, g.release = sync.OnceFunc(func() { close(g.reached) }), sync.OnceFunc(func() { close(g.open) })
	return g
}

func (g *gate) handle(ctx context.Context, d *delivery) error {
	if streamtest.Number(d) == g.at {
		g.reach()
		select {
		case <-g.open:
		case <-ctx.Done():
			g.cause <- context.Cause(ctx)
			return ctx.Err()
		}
	}
	return g.Handle(ctx, d)
}

// events records callbacks, in order.
type events struct {
	mu   sync.Mutex
	list []string
}

func (e *events) note(what string) func(context.Context, superstream.PartitionEvent) {
	return func(context.Context, superstream.PartitionEvent) {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.list = append(e.list, what)
	}
}

// watch has cfg's callbacks recorded.
func (e *events) watch(cfg *consumer.Config) {
	cfg.OnAssigned = func(ctx context.Context, p superstream.PartitionEvent) error { e.note("assigned")(ctx, p); return nil }
	cfg.OnRevoked, cfg.OnLost = e.note("revoked"), e.note("lost")
}

func (e *events) await(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	testutil.Eventually(t, "callbacks", func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		got = slices.Clone(e.list)
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		t.Fatalf("callbacks were %v, want %v", got, want)
	}
}
