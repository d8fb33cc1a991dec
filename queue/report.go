package queue

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"sync"
	"sync/atomic"
)

// A BatchError lists the messages that were not confirmed, in the order sent.
type BatchError struct {
	// Failures has at most 65535 entries, which is enough for any one batch.
	Failures []Failure
	// Omitted counts the failures past that limit.
	Omitted int
}

// A Failure is a message and why it failed.
type Failure struct {
	Message Message
	Err     error
}

// Error gives the count and the first cause.
func (e *BatchError) Error() string {
	return fmt.Sprintf("queue: %d messages were not confirmed; the first: %v", len(e.Failures)+e.Omitted, e.Failures[0].Err)
}

// Unwrap returns every failure's cause.
func (e *BatchError) Unwrap() []error {
	errs := make([]error, len(e.Failures))
	for i, f := range e.Failures {
		errs[i] = f.Err
	}
	return errs
}

// A report gathers the failures that no callback will see, until a Flush.
type report struct {
	published atomic.Int64

	mu     sync.Mutex
	failed BatchError
	lost   error // a channel that ended under unconfirmed messages
}

func (r *report) completesBatch(size int) bool { return r.published.Add(1)%int64(size) == 0 }

// track returns a callback that records the message if it fails.
func (r *report) track(m Message) func(error) {
	m.Body, m.Headers = bytes.Clone(m.Body), maps.Clone(m.Headers)
	return func(err error) {
		if err == nil {
			return
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.failed.Failures) < math.MaxUint16 {
			r.failed.Failures = append(r.failed.Failures, Failure{m, err})
		} else {
			r.failed.Omitted++
		}
	}
}

func (r *report) lose(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fallback(&r.lost, err)
}

// take returns what has failed, and starts a new batch.
func (r *report) take() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.published.Store(0)
	failed, lost := r.failed, r.lost
	r.failed, r.lost = BatchError{}, nil
	if len(failed.Failures) > 0 {
		return &failed
	}
	return lost
}
