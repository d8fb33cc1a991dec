package state

import (
	"context"
	"fmt"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/inflate"
	"github.com/warren/warren/internal/keyed"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/superstream"
)

// Values is one value for each key.
type Values[T any] struct {
	typed[T]
	lifetime int64 // in milliseconds, or 0
}

// Value keeps a value for each key until it is deleted. It can also be a [pipeline.Source]'s Table.
func Value[T any](name string, c codec.Codec[T]) *Values[T] {
	v := new(Values[T])
	spec := v.define(name, keyed.Value, c)
	if spec.Err != nil {
		return v
	}
	decode := inflate.Decoder(c)
	spec.Load = func(tx *keyed.Tx, d *superstream.Delivery) error {
		if len(d.Body) == 0 {
			tx.Slot(spec).Delete()
			return nil
		}
		value, err := decode(d)
		if err == nil {
			v.set(tx, value)
		}
		return consumer.BadMessage(err)
	}
	return v
}

// Expiring is [Value] for values that are deleted once event time is a lifetime past their last Set.
func Expiring[T any](name string, c codec.Codec[T], lifetime time.Duration) *Values[T] {
	v := Value(name, c)
	if v.lifetime = lifetime.Milliseconds(); v.lifetime <= 0 {
		keyed.Of(v).Err = fmt.Errorf("whose lifetime is %v: use at least a millisecond", lifetime)
	}
	return v
}

// Get gives the key's value, or the zero value if it has none. Changing that changes nothing until Set.
func (v *Values[T]) Get(out *pipeline.Output) (value T) {
	if tx, slot := v.slot(out); slot.Found {
		var err error
		if value, err = v.decode(tx.Key, slot.Value); err != nil {
			tx.Fail(err)
		}
	}
	return value
}

// Has reports whether the key has a value.
func (v *Values[T]) Has(out *pipeline.Output) bool {
	_, slot := v.slot(out)
	return slot.Found
}

// Set gives the key a value.
func (v *Values[T]) Set(out *pipeline.Output, value T) { v.set(keyed.Of(out), value) }

func (v *Values[T]) set(tx *keyed.Tx, value T) {
	slot, due := tx.Slot(keyed.Of(v)), int64(keyed.Never)
	if v.lifetime > 0 {
		due = max(tx.Time, tx.Now) + v.lifetime
	}
	if data, ok := v.encode(tx, slot.Buffer(), value); ok {
		slot.Set(data, due)
	}
}

// Delete removes the key's value.
func (v *Values[T]) Delete(out *pipeline.Output) {
	_, slot := v.slot(out)
	slot.Delete()
}

// Lookup gives any key's value, from any goroutine. It waits until what it has read is in the
// journal, so a crash never takes that back. If the running pipeline does not have the key's
// partition, the error matches [pipeline.ErrNotOwned].
func (v *Values[T]) Lookup(ctx context.Context, p *pipeline.Pipeline, key string) (value T, found bool, err error) {
	data, found, err := (*keyed.Of(p))(ctx, keyed.Of(v), key)
	if found {
		value, err = v.decode(key, data)
	}
	return value, found && err == nil, err
}
