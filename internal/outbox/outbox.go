// Package outbox has what packages pgoutbox and telemetry share, so that neither links the
// other's dependencies.
package outbox

import "time"

// Status is pgoutbox.Status.
type Status struct {
	Stream  string
	Waiting int64
	Age     time.Duration
	Active  bool
}
