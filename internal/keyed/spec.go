// Package keyed holds a pipeline's state for the keys of one partition, in memory. It knows
// values as bytes, each with the time at which something is due for it, and it does no I/O.
// Package state gives them their meaning, and package pipeline writes their changes to a journal.
package keyed

import (
	"context"
	"math"

	"github.com/warren/warren/superstream"
)

// Kind says what a table is for. It is stored.
type Kind uint8

// The kinds. A Dropped spec is never stored: it empties the table of its name.
const (
	Dropped Kind = iota
	Value
	EventTimer
	ClockTimer
	Window
)

func (k Kind) String() string {
	if names := []string{"dropped", "value", "event timer", "clock timer", "window"}; int(k) < len(names) {
		return names[k]
	}
	return "unknown"
}

// Never is the time of what is not due. Times are in milliseconds since the epoch.
const Never = math.MaxInt64

// Spec describes a table.
type Spec struct {
	Name string
	Kind Kind
	// Err is what is wrong with the user's arguments.
	Err error
	// Fire is called when a key is due, and must write it or delete it. Without it the key is deleted.
	Fire func(ctx context.Context, out Holder[Tx]) error
	// Load makes a message the value of its key, if the table can be kept from a source.
	Load func(tx *Tx, d *superstream.Delivery) error
}

// Hidden is a part of a public type that its users do not see. The type embeds it under an unexported name.
type Hidden[T any] struct{ v T } //nolint:unused // Of reaches it through Holder.

func (h *Hidden[T]) hidden() *T { return &h.v } //nolint:unused // It makes a Holder.

// Holder is a type that embeds a [Hidden].
type Holder[T any] interface{ hidden() *T }

// Of gives what is hidden.
func Of[T any](h Holder[T]) *T { return h.hidden() }

// Lookup gives a copy of a key's value, for any goroutine, once that would outlive the process.
type Lookup func(ctx context.Context, spec *Spec, key string) (value []byte, found bool, err error)
