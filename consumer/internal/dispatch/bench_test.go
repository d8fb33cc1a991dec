package dispatch

import (
	"context"
	"testing"

	"github.com/warren/warren/consumer/internal/fetch"
)

// recycled is counted without the cost of making messages.
type recycled struct {
	counted
	slab [2 * readAhead]delivery
}

func (r *recycled) Next(limit int) (fetch.Batch, error) {
	messages := r.slab[r.next/readAhead%2*readAhead:][:min(int64(limit), r.n-r.next)]
	for i := range messages {
		messages[i].Offset = r.next
		r.next++
	}
	return fetch.Batch{Messages: messages, Through: r.next - 1}, nil
}

func BenchmarkDispatch(b *testing.B) {
	each := func(context.Context, *delivery) error { return nil }
	for name, cfg := range map[string]Config{
		"serial":   {Handler: Handler{Each: each}},
		"by key":   {Handler: Handler{Each: each}, Concurrency: 4, KeyOf: func(d *delivery) string { return "abcd"[d.Offset%4:][:1] }},
		"deferred": {Handler: Handler{Deferred: func(_ context.Context, _ *delivery, done func(error)) error { done(nil); return nil }}},
	} {
		b.Run(name, func(b *testing.B) {
			cfg.Source, cfg.Gate, cfg.After, cfg.Window = &recycled{counted: counted{n: int64(b.N)}}, new(Gate), -1, 64
			d := New(b.Context(), b.Context(), cfg)
			if err := d.Run(); err != nil || d.Handled() != int64(b.N)-1 {
				b.Fatalf("ended at %d with %v", d.Handled(), err)
			}
		})
	}
}
