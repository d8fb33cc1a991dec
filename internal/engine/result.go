package engine

import (
	"errors"
	"fmt"
	"sync"

	"github.com/warren/warren/internal/errs"
)

// Why a message was refused or failed, as package producer documents.
var (
	ErrTooLarge       = errors.New("message too large")
	ErrBufferFull     = errors.New("the producer's buffer is full")
	ErrSequence       = errors.New("bad sequence number")
	ErrInvalidMessage = errors.New("invalid message")
	ErrTimeout        = errors.New("not confirmed in time")
)

// Result is the same type as producer.Result, since both name one struct literal. So a user's
// callback is stored and called as it is, with no adapter to allocate for each message.
type Result = struct {
	Partition string
	Sequence  uint64
	Duplicate bool
	Err       error
}

// failure is why a message that was accepted is not confirmed. It has the fields of
// producer.SendError, which users must get and this package cannot import.
type failure = struct {
	Partition   string
	MaybeStored bool
	Err         error
}

type failureFields interface{ ~failure }

type errorPointer[E any] interface {
	*E
	error
}

// sendErrors converts between a failure and the error that New's caller has named for it.
type sendErrors interface {
	wrap(failure) error
	unwrap(error) failure
}

type sendErrorsOf[E failureFields, P errorPointer[E]] struct{}

func (sendErrorsOf[E, P]) wrap(f failure) error { return P(new(E(f))) }

func (sendErrorsOf[E, P]) unwrap(err error) failure {
	return failure(*err.(P)) //nolint:errorlint // Results hold no other type.
}

// failures counts those of messages with no callback. None is ever forgotten:
// Flush cannot know which of the goroutines that share a producer must hear of it.
type failures struct {
	mu    sync.Mutex
	total uint64
	first error
}

func (f *failures) add(err error, messages int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.total += uint64(messages)
	if f.first == nil {
		f.first = errs.Final(err)
	}
}

func (f *failures) err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.total > 1 {
		return fmt.Errorf("%d messages failed, and the first: %w", f.total, f.first)
	}
	return f.first
}
