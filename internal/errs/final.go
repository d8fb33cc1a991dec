package errs

import (
	"errors"
	"time"
)

// finalAfter is how long a refusal must last to be believed, once the same
// request has worked. A node that is starting can deny a stream, a queue or a
// permission that it has not loaded yet.
const finalAfter = 3 * time.Second

var errFinal = errors.New("final")

// Final marks an error that no retry can mend, whatever else it matches.
func Final(err error) error { return &kindError{errFinal, err} }

// IsFinal reports whether err has the mark of Final.
func IsFinal(err error) bool { return errors.Is(err, errFinal) }

// Retryable reports whether trying again may succeed.
func Retryable(err error) bool { return errors.Is(err, ErrUnavailable) && !IsFinal(err) }

// Refusals is the rule for when to stop trying. Its zero value has seen nothing.
//
// An outage is never final. Any other refusal is final at once if the request
// has never worked, so that wrong settings show early, and otherwise when it has
// lasted. A refused login or connection counts as an outage for settings that
// have logged in before: the broker gives the same answer at a connection limit,
// for a virtual host that is down and when its authentication back end is.
type Refusals struct {
	// Worked says that the request has succeeded before.
	Worked bool

	since time.Time
}

// Final takes the latest failure, and reports whether to give up.
func (r *Refusals) Final(err error, outage bool) bool {
	switch {
	case IsFinal(err):
		return true
	case outage:
		r.since = time.Time{}
		return false
	case r.since.IsZero():
		r.since = time.Now()
	}
	return !r.Worked || time.Since(r.since) > finalAfter
}
