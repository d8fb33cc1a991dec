package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/keyed"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/superstream"
)

// maxScratch bounds the memory that a stage keeps for encoding values.
const maxScratch = 64 << 10

// stage is the processor of one term of a source partition. By itself it serves a pure handler,
// whose outputs it sends at once.
type stage struct {
	*sender

	// The handler's own.
	epochs   access.Epochs
	barrier  []byte  // the latest that a message has carried
	barriers []int64 // where those are that are yet to be handled
	out      Output
	scratch  []byte   // for encoding values
	audience audience // for Redrive
}

func newStage(r *run, partition string) *stage {
	s := &stage{sender: newSender(r, partition)}
	s.out.stage, s.out.counts = s, make([]int, len(s.outlets))
	keyed.Of(&s.out).Fail = func(err error) { _ = s.out.fail(err) }
	s.out.source = r.from.Stream
	return s
}

// Begin implements access.Watcher.
func (s *stage) Begin(t access.Term) { s.unnoted = t.Unnoted }

// Epoch implements access.Watcher.
func (s *stage) Epoch(offset int64, epoch uint64) { s.epochs.Add(offset, epoch) }

// Barrier implements access.Watcher.
func (s *stage) Barrier(offset int64, barrier []byte) {
	if !bytes.Equal(barrier, s.barrier) {
		s.barrier = bytes.Clone(barrier)
		s.barriers = append(s.barriers, offset)
	}
}

// meet gives a message's place in the source, and whether there was a barrier since the last.
func (s *stage) meet(d *superstream.Delivery) (in note.Input, moved bool) {
	for len(s.barriers) > 0 && s.barriers[0] <= d.Offset {
		s.barriers, moved = s.barriers[1:], true
	}
	return s.epochs.Place(d), moved
}

// Handle implements consumer.Processor.
func (s *stage) Handle(ctx context.Context, d *superstream.Delivery) (err error) {
	salt := s.salt
	if salt == 0 {
		if salt, err = s.findSalt(ctx, d); err != nil {
			return s.excuse(ctx, err)
		}
	}
	in, moved := s.meet(d)
	s.begin(salt, in, moved)
	return s.call(ctx, d, s.handle)
}

// call runs a handler, and gives the error that the failure policy is to see.
func (s *stage) call(ctx context.Context, d *superstream.Delivery, handle Handler) error {
	s.out.err = nil
	clear(s.out.counts)
	return s.callAgain(ctx, d, handle)
}

// callAgain runs another handler as a part of the same run.
func (s *stage) callAgain(ctx context.Context, d *superstream.Delivery, handle Handler) (err error) {
	out := &s.out
	out.open = true
	defer func() {
		if out.open = false; out.err == nil {
			return
		}
		if v := recover(); v != nil { // As over the zero value that a failed call has given.
			err = fmt.Errorf("%w, and then: %w", out.err, errs.Panic(v))
		}
		if refused(out.err) {
			err = consumer.BadMessage(cmp.Or(err, out.err))
		} else {
			err = s.excuse(ctx, out.err)
		}
	}()
	return handle(ctx, d, out)
}

// excuse keeps the failure policy from blaming an input for trouble with a stream.
func (s *stage) excuse(ctx context.Context, err error) error {
	if errors.Is(err, consumer.ErrOwnershipLost) {
		return err
	}
	if !errs.Retryable(err) && ctx.Err() == nil && !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) {
		s.fail(fmt.Errorf("partition %q: %w", s.partition, err))
	}
	if errs.Retryable(err) && s.hasGivenUp() {
		return errs.Errorf(consumer.ErrOwnershipLost, "outputs have failed, so their inputs are read again: %v", err)
	}
	return consumer.Outage(err)
}

// findSalt reads the number that tells this partition, and this pass of the group over it,
// from any other. It goes with the partition, and a reset changes it. The first is made from
// the first input, so that two owners who race to store it agree.
func (s *stage) findSalt(ctx context.Context, d *superstream.Delivery) (salt int64, err error) {
	h := fnv.New64a()
	fmt.Fprintf(h, "%q %q %d %d ", s.from.Group, s.partition, d.Offset, d.Timestamp.UnixMilli())
	h.Write(d.Raw)
	err = access.Pool(s.cluster).AtLeader(ctx, s.partition, conn.Tracking, func(a *conn.Attachment) (err error) {
		salt, err = note.KeepSalt(a, s.from.Group, h.Sum64())
		return err
	})
	return salt, err
}

// Flush implements consumer.Processor.
func (s *stage) Flush(ctx context.Context, _ int64) error { return s.flush(ctx) }

// Close implements consumer.Processor.
func (s *stage) Close(ctx context.Context) { s.close(ctx) }
