package consumer

import (
	"errors"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/consumer/internal/fetch"
	"github.com/warren/warren/consumer/internal/group"
	"github.com/warren/warren/internal/errs"
)

var (
	// ErrOwnershipLost is a commit for a partition that the consumer does not own,
	// and the cause of a handler's context when it has lost one. When a handler
	// or a [Store] returns it, the consumer lets go and joins the group again.
	ErrOwnershipLost = group.ErrOwnershipLost
	// ErrOffsetOutOfRange is a partition that no longer has the offset that was
	// reached, as when it has been deleted and created again.
	ErrOffsetOutOfRange = fetch.ErrOutOfRange
	// ErrDrainTimeout is the cause of a handler's context when the drain timeout
	// has run out. Run returns it if the handler still does not return.
	ErrDrainTimeout = errors.New("the drain timeout ran out")
)

// Outage marks a handler's error as trouble with something that the handler needs,
// such as its database. The message is tried again for as long as that lasts,
// whatever the failure policy, and is never skipped or dead-lettered. Outage(nil) is nil.
func Outage(err error) error { return mark(dispatch.ErrOutage, err) }

// BadMessage marks a handler's error as the message's own fault. It goes to the
// policy's Then at once, without retries. BadMessage(nil) is nil.
func BadMessage(err error) error { return mark(dispatch.ErrBadMessage, err) }

func mark(kind, err error) error {
	if err == nil {
		return nil
	}
	return errs.Errorf(kind, "%w", err)
}

func notOwned(partition string) error {
	return errs.Errorf(ErrOwnershipLost, "this consumer does not own partition %q", partition)
}

// HandlerError is a message that could not be handled.
type HandlerError struct {
	Partition string
	// Offset is the message's, or the first of a batch.
	Offset int64
	// Attempts counts the handler's calls.
	Attempts int
	// Err is what the last one returned, or describes its panic.
	Err error
}

// Error says which message failed, and why.
func (e *HandlerError) Error() string { return (*dispatch.Failure)(e).Error() }

// Unwrap gives the cause.
func (e *HandlerError) Unwrap() error { return e.Err }
