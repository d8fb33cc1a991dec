package consumer

import (
	"errors"
	"fmt"

	"github.com/warren/warren/internal/errs"
)

var (
	// ErrOwnershipLost is a commit for a partition that the consumer does not own,
	// and the cause of a handler's context when it has lost one. When a handler
	// or a [Store] returns it, the consumer lets go and joins the group again.
	ErrOwnershipLost = errors.New("the partition is not owned")
	// ErrOffsetOutOfRange is a partition that no longer has the offset that was
	// reached, as when it has been deleted and created again.
	ErrOffsetOutOfRange = errors.New("offset out of range")
	// ErrDrainTimeout is the cause of a handler's context when the drain timeout
	// has run out. Run returns it if the handler still does not return.
	ErrDrainTimeout = errors.New("the drain timeout ran out")
)

// errStopped is work that was left undone because the term is ending.
var errStopped = errors.New("stopped")

func notOwned(partition string) error {
	return errs.Errorf(ErrOwnershipLost, "this consumer does not own partition %q", partition)
}

func outOfRange(partition string, offset int64) error {
	return errs.Final(errs.Errorf(ErrOffsetOutOfRange,
		"partition %q no longer has offset %d, so it was deleted and created again, or the stored offset is wrong: reset the group's offsets if it has any, and run again",
		partition, offset))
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

func (e *HandlerError) Error() string {
	return fmt.Sprintf("handle offset %d of partition %q: %v", e.Offset, e.Partition, e.Err)
}

// Unwrap gives the cause.
func (e *HandlerError) Unwrap() error { return e.Err }
