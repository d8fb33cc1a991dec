package shovel

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// A State is where a shovel is in its life.
type State string

// The states.
const (
	// Starting is connecting, or waiting to connect again.
	Starting State = "starting"
	// Running has both ends connected.
	Running State = "running"
	// Stopped was told to stop, or has moved all that it was asked to.
	Stopped State = "stopped"
	// Terminated has given up, for the reason in [Status.Error].
	Terminated State = "terminated"
)

// Status describes a shovel at one moment. Its JSON form uses the Shovel
// plugin's names where the plugin has one.
type Status struct {
	Name  string `json:"name"`
	VHost string `json:"vhost"`
	// Type is "static" for a shovel from [Manager.SetStatic], else "dynamic".
	Type  string `json:"type"`
	State State  `json:"state"`
	// Since is when the state was entered.
	Since time.Time `json:"since"`
	// Standby tells that a running shovel waits while a replica, or its own former
	// consumer, has the source queue.
	Standby bool `json:"standby,omitempty"`
	// Error is the last failure, which may be over: see ErrorTime and State.
	Error     string    `json:"reason,omitempty"`
	ErrorTime time.Time `json:"reason_time,omitzero"`

	// SrcURI and DestURI are the URIs in use, without credentials.
	SrcURI  string `json:"src_uri,omitempty"`
	DestURI string `json:"dest_uri,omitempty"`

	// Forwarded counts the messages that were moved, repeats included.
	Forwarded int64 `json:"forwarded"`
	// Pending counts those in transit. Held of them were refused or cut off, stay
	// unacknowledged at the source, and will be sent again.
	Pending int64 `json:"pending"`
	Held    int64 `json:"held"`
	// WaitingSince is how long messages have been in transit with none arriving. It
	// is zero while nothing is pending.
	WaitingSince time.Time `json:"waiting_since,omitzero"`
	// Duplicates counts the messages that deduplication skipped.
	Duplicates int64 `json:"duplicates"`
	// Reconnects counts the attempts to connect after the first.
	Reconnects int64 `json:"reconnects"`
}

// A tracker keeps a shovel's status.
type tracker struct {
	log     *slog.Logger
	onState func(Status)

	forwarded, pending, held, duplicates, reconnects atomic.Int64
	// progress is when, since made, a message last arrived or ended an idle spell.
	progress atomic.Int64
	made     time.Time

	mu        sync.Mutex
	status    Status // without its counts
	failures  int    // since the shovel last ran
	hasRun    bool
	refusals  int // in a row, with forwarded at refusedAt
	refusedAt int64
}

func newTracker(status Status, opts Options) *tracker {
	status.State, status.Since = Starting, time.Now()
	return &tracker{status: status, made: status.Since, log: opts.Logger.With("shovel", status.Name), onState: opts.OnState}
}

func (t *tracker) snapshot() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.status
	s.Forwarded, s.Pending, s.Held = t.forwarded.Load(), t.pending.Load(), t.held.Load()
	s.Duplicates, s.Reconnects = t.duplicates.Load(), t.reconnects.Load()
	if s.Pending > 0 {
		s.WaitingSince = t.made.Add(time.Duration(t.progress.Load()))
	}
	return s
}

func (t *tracker) progressed() { t.progress.Store(int64(time.Since(t.made))) }

func (t *tracker) update(change func(*Status)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.status)
}

// note records a failure without changing the state.
func (t *tracker) note(err error) {
	t.update(func(s *Status) { s.Error, s.ErrorTime = err.Error(), time.Now() })
}

func (t *tracker) enter(state State, err error) {
	if err != nil {
		t.note(err)
	}
	changed := false
	t.update(func(s *Status) {
		if state == Running {
			t.failures, t.hasRun = 0, true
		}
		changed = s.State != state
		if changed {
			s.State, s.Since = state, time.Now()
		}
	})
	if err != nil {
		t.log.Warn("shovel failed", "state", state, "error", err)
	} else if changed {
		t.log.Info("shovel changed state", "state", state)
	}
	if changed && t.onState != nil {
		t.onState(t.snapshot())
	}
}

// standBy begins or ends a wait for the source, during which the shovel counts as running.
func (t *tracker) standBy(on bool) {
	changed := false
	t.update(func(s *Status) { changed, s.Standby = s.Standby != on, on })
	if changed && on {
		t.log.Warn("standing by, since another consumer has the source queue")
		t.enter(Running, nil)
	}
}

// countFailure returns how many attempts in a row have now failed. An attempt that
// connects and is then refused, having moved nothing, does not break the row.
func (t *tracker) countFailure(refused bool) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failures++
	if forwarded := t.forwarded.Load(); !refused || forwarded != t.refusedAt {
		t.refusals, t.refusedAt = 0, forwarded
	}
	if refused {
		t.refusals++
	}
	return max(t.failures, t.refusals)
}

func (t *tracker) everRan() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.hasRun
}
