package producer

import (
	"fmt"

	"github.com/warren/warren/internal/engine"
)

// Why a message was refused or failed, for [errors.Is].
var (
	// ErrTooLarge is a message that does not fit the broker's frame size or the buffer.
	ErrTooLarge = engine.ErrTooLarge
	// ErrBufferFull is TrySend finding no room.
	ErrBufferFull = engine.ErrBufferFull
	// ErrSequence is a message's Sequence that cannot be used.
	ErrSequence = engine.ErrSequence
	// ErrInvalidMessage is a property or filter value that cannot be sent.
	ErrInvalidMessage = engine.ErrInvalidMessage
	// ErrTimeout is a message that was not confirmed within the delivery timeout.
	ErrTimeout = engine.ErrTimeout
)

// Result is what became of a message.
type Result = struct {
	// Partition is where it went. For a message routed to several, it is one
	// that failed, or else the last to confirm.
	Partition string
	// Sequence is its number in that partition's deduplication.
	Sequence uint64
	// Duplicate says that a named producer had stored it before, and skipped it.
	Duplicate bool
	// Err is nil if the message is stored, and otherwise a [*SendError].
	Err error
}

// SendError is a message that was accepted and then not confirmed.
type SendError struct {
	// Partition is empty if it is not known.
	Partition string
	// MaybeStored is false if the message is certainly not in the stream, so
	// that sending it again cannot repeat it.
	MaybeStored bool
	// Err is the cause.
	Err error
}

// Error gives the cause, and says whether the message may be stored.
func (e *SendError) Error() string {
	fate := "was not stored"
	if e.MaybeStored {
		fate = "may or may not be stored"
	}
	if e.Partition == "" {
		return fmt.Sprintf("the message %s: %v", fate, e.Err)
	}
	return fmt.Sprintf("a message for %q %s: %v", e.Partition, fate, e.Err)
}

// Unwrap gives the cause.
func (e *SendError) Unwrap() error { return e.Err }
