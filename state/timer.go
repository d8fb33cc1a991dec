package state

import (
	"context"
	"errors"
	"time"

	"github.com/warren/warren/internal/keyed"
	"github.com/warren/warren/pipeline"
)

// Timer is at most one time for each key, at which a function is called.
type Timer struct{ hiddenSpec } //nolint:unused // keyed.Of reaches it.

// EventTimer calls fire once event time gets to a key's time, before any message of that time or later.
//
// A call is a run as a handler's is: it can send, change the key's state and set the timer again,
// and exactly one call for each setting takes effect. Its error ends the pipeline's run, and leaves
// the timer set, unless it is a [consumer.Outage], which is retried.
func EventTimer(name string, fire func(ctx context.Context, out *pipeline.Output) error) *Timer {
	return newTimer(name, keyed.EventTimer, fire)
}

// ClockTimer is [EventTimer] by the clock of the member that has the key.
func ClockTimer(name string, fire func(ctx context.Context, out *pipeline.Output) error) *Timer {
	return newTimer(name, keyed.ClockTimer, fire)
}

func newTimer(name string, kind keyed.Kind, fire func(context.Context, *pipeline.Output) error) *Timer {
	t := new(Timer)
	spec := keyed.Of(t)
	spec.Name, spec.Kind = name, kind
	spec.Fire = func(ctx context.Context, run keyed.Holder[keyed.Tx]) error {
		out, _ := run.(*pipeline.Output)
		t.Cancel(out)
		return fire(ctx, out)
	}
	if fire == nil {
		spec.Err = errors.New("whose function is nil: give it one")
	}
	return t
}

func (t *Timer) slot(out *pipeline.Output) *keyed.Slot { return keyed.Of(out).Slot(keyed.Of(t)) }

// Set has the key's timer fire at a time, in place of any that it had. The time is rounded up to
// a millisecond. One that has passed fires at once.
func (t *Timer) Set(out *pipeline.Output, at time.Time) {
	slot := t.slot(out)
	slot.Set(slot.Buffer(), at.Add(time.Millisecond-1).UnixMilli())
}

// When gives the time that the key's timer is set for, if it is.
func (t *Timer) When(out *pipeline.Output) (at time.Time, set bool) {
	if slot := t.slot(out); slot.Found {
		return time.UnixMilli(slot.Due), true
	}
	return time.Time{}, false
}

// Cancel keeps the key's timer from firing.
func (t *Timer) Cancel(out *pipeline.Output) { t.slot(out).Delete() }
