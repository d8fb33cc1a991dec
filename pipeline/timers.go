package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/keyed"
	"github.com/warren/warren/superstream"
)

const (
	// idleCheck is the least time between two looks for idleness.
	idleCheck = 100 * time.Millisecond
	// timersPerTurn keeps many timers that are due from holding up commits and messages.
	timersPerTurn = 256
	// farOff bounds a wait, whatever the time that it is for.
	farOff = time.Hour
)

// alarms says when timers are due, in milliseconds by the clock, for those who do not have the turn.
type alarms struct {
	wake  chan struct{} // has keepTime look at clock again
	clock atomic.Int64  // when keepTime has a timer to fire
	idle  atomic.Int64  // when event time gets to the next timer, if no message comes
}

// setAlarms has the turn.
func (s *shard) setAlarms() {
	event, byClock := s.store.Due()
	idle := int64(keyed.Never)
	if event <= s.clock.now { // It was set for a time that has passed.
		byClock = 0
	} else if event != keyed.Never && s.idle > 0 {
		idle = event - s.clock.latest + s.clock.stored + s.idle.Milliseconds()
	}
	if was := s.alarms.clock.Load(); byClock != was {
		if s.alarms.clock.Store(byClock); byClock < was {
			signal(s.alarms.wake)
		}
	}
	if was := s.alarms.idle.Load(); idle != was {
		if s.alarms.idle.Store(idle); idle < was {
			signal(s.merge.wanted)
		}
	}
}

// clockAt gives the time of an alarm, but none that is far off.
func clockAt(millis int64) time.Time {
	return time.UnixMilli(min(millis, time.Now().Add(farOff).UnixMilli()))
}

// idleAt is when to look for idleness, after the last message and the last look.
func (s *shard) idleAt(active, looked time.Time) time.Time {
	return slices.MaxFunc([]time.Time{clockAt(s.alarms.idle.Load()), active.Add(s.idle), looked.Add(idleCheck)}, time.Time.Compare)
}

// reach moves event time on to a message's, and fires the timers on the way.
func (s *shard) reach(ctx context.Context, at, stored int64) error {
	if err := s.fireUntil(ctx, max(at, s.clock.now)); err != nil {
		return err
	}
	c := &s.clock
	if c.stored == 0 || at > c.latest {
		c.latest = at
	}
	c.now, c.stored = max(c.now, at), max(c.stored, stored)
	return nil
}

// fireUntil fires the timers up to an event time.
func (s *shard) fireUntil(ctx context.Context, until int64) error {
	for due, _ := s.store.Due(); due <= until; due, _ = s.store.Due() {
		if s.intake.Err() != nil {
			return s.term.Stopped
		}
		if err := s.fire(ctx, false); err != nil {
			return err
		}
	}
	return nil
}

// fire runs the timer that is due first. No message is at fault if it fails, so an error that
// will not pass ends the run.
func (s *shard) fire(ctx context.Context, byClock bool) error {
	tx := s.tx()
	if due, _ := s.store.Due(); !byClock {
		s.clock.now = max(s.clock.now, due)
	}
	spec := tx.BeginDue(s.store, byClock, s.clock.now)
	s.out.source = ""
	err := errs.Guard(func() error {
		return s.step(ctx, nil, place{}, nil, func(ctx context.Context, _ *superstream.Delivery, out *Output) error {
			if spec.Fire == nil {
				tx.Slot(spec).Delete()
				return nil
			}
			return spec.Fire(ctx, out)
		})
	})
	if err == nil || errors.Is(err, errs.ErrOutage) {
		return err
	}
	return s.excuse(ctx, fmt.Errorf("%v %q of the key %q: %w", spec.Kind, spec.Name, tx.Key, err))
}

// fireSome takes turns to fire timers, for as long as next says that one is due, and by which time.
func (s *shard) fireSome(next func() (byClock, due bool)) error {
	for backoff, due := journal.Backoff(), true; due && s.intake.Err() == nil; {
		err := s.chore(s.intake, func() error {
			for range timersPerTurn {
				var byClock bool
				if byClock, due = next(); !due || s.intake.Err() != nil {
					return nil
				}
				if err := s.fire(s.life, byClock); err != nil {
					return err
				}
			}
			return nil
		})
		if errors.Is(err, consumer.ErrOwnershipLost) {
			return err
		}
		if err != nil && s.intake.Err() == nil {
			access.Pool(s.cluster).Log().Warn("retrying a timer", "partition", s.partition, "error", err)
			backoff.Wait(s.intake)
		}
	}
	return nil
}

// fireIdle moves event time on with the clock, if a look that began at a time has found nothing unread.
func (s *shard) fireIdle(looked time.Time) error {
	return s.fireSome(func() (byClock, due bool) {
		event, _ := s.store.Due()
		s.merge.update(func() {
			due = !s.merge.paused && !slices.ContainsFunc(s.merge.inputs, func(in *input) bool { return !in.drained() })
		})
		return false, due && event <= s.clock.latest+looked.Add(-s.idle).UnixMilli()-s.clock.stored
	})
}

// keepTime fires the timers that go by the clock, and those that were set for an event time which has passed.
func (s *shard) keepTime() error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-s.alarms.wake:
		case <-s.intake.Done():
			return nil
		}
		if wait := time.Until(clockAt(s.alarms.clock.Load())); wait > 0 {
			timer.Reset(wait)
			continue
		}
		err := s.fireSome(func() (byClock, due bool) {
			event, clock := s.store.Due()
			return event > s.clock.now, (event <= s.clock.now || clock <= time.Now().UnixMilli()) && !s.merge.isPaused()
		})
		if err != nil {
			return err
		}
		if timer.Reset(0); s.merge.isPaused() {
			timer.Reset(idleCheck)
		}
	}
}
