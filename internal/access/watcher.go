package access

import (
	"context"

	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/superstream"
)

// DeadLetterSender is a consumer's processor that stores its messages' dead letters itself, by
// its next Flush. It is never called beside the processor's other methods.
type DeadLetterSender interface {
	SendDeadLetter(ctx context.Context, d *superstream.Delivery, letter superstream.Message) error
}

// Watcher is a consumer's processor that is told what its partition has beside messages. It is
// told on the goroutine that handles them, somewhat ahead, and also of messages that are left out.
type Watcher interface {
	// Begin comes before any message.
	Begin(Term)
	// Epoch says where the messages of a new leader begin.
	Epoch(offset int64, epoch uint64)
	// Barrier says that a message carries a barrier. The bytes are valid during the call.
	Barrier(offset int64, barrier []byte)
}

// Term is what a [Watcher] is told as it begins.
type Term struct {
	// Unnoted says that the partition was last committed by a member that keeps no bookmark, and
	// so none of a pipeline's numbering either.
	Unnoted bool
	// Fail ends the term as a handler's error would, but past the failure policy. It is for work
	// that fails between the processor's calls.
	Fail func(error)
	// Cancel ends the context of the processor's calls.
	Cancel func(error)
	// Intake ends when no more messages are wanted. A Handle that has done nothing yet can then
	// return Stopped, and its message is left for the next term.
	Intake  context.Context
	Stopped error
	// Handled is the last offset that is done with, and Received the one after the last message that has arrived.
	Handled, Received func() int64
	// ReadFor has a consumer without a group take the messages that are addressed to one. It
	// may be called only in Begin.
	ReadFor func(group string)
}

// Finisher is a consumer's processor that has more to do once its partition is handled to the run's end.
type Finisher interface {
	// Finish is called beside Flush, but no other method.
	Finish(ctx context.Context) error
}

// Epochs keeps what a [Watcher] is told of them, until it gets to their messages.
type Epochs struct {
	ahead   []note.Input
	current uint64
}

// Add takes the arguments of [Watcher.Epoch].
func (e *Epochs) Add(offset int64, epoch uint64) {
	e.ahead = append(e.ahead, note.Input{Offset: offset, Epoch: epoch})
}

// Place gives that of the next message.
func (e *Epochs) Place(d *superstream.Delivery) note.Input {
	for len(e.ahead) > 0 && e.ahead[0].Offset <= d.Offset {
		e.current, e.ahead = e.ahead[0].Epoch, e.ahead[1:]
	}
	return note.Input{Offset: d.Offset, Epoch: e.current, Millis: d.Timestamp.UnixMilli()}
}
