package pipeline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/superstream"
)

// frozenAfter is less than a member waits before it takes a partition from a silent owner.
// After such a gap, a successor may have moved on to partitions that were added meanwhile.
const frozenAfter = time.Second

// maxScratch bounds the memory that a stage keeps for encoding values.
const maxScratch = 64 << 10

// stage is the processor of one term of a source partition.
type stage struct {
	*run
	partition string
	outlets   []*outlet // one for each target
	unnoted   bool      // the last owner sent its outputs without noting their epochs

	// The handler's own.
	pass     int64        // the group's epoch note
	began    int64        // the first input's offset
	input    note.Input   // the one being handled
	epochs   []note.Input // where the leaders' epochs begin that are yet to be handled
	stored   time.Time    // of the latest input
	lastSeen time.Time    // when that changed
	cut      []byte       // the latest that a message has carried
	afterCut []int64      // where the cuts are that are yet to be handled
	out      Output
	scratch  []byte   // for encoding values
	audience audience // for Redrive

	closing sync.Mutex
	closed  bool
}

func newStage(r *run, partition string) *stage {
	s := &stage{run: r, partition: partition}
	s.out.stage = s
	for _, t := range r.targets {
		s.outlets = append(s.outlets, &outlet{target: t, stage: s})
	}
	return s
}

// Unnoted implements access.Watcher.
func (s *stage) Unnoted() { s.unnoted = true }

// Epoch implements access.Watcher.
func (s *stage) Epoch(offset int64, epoch uint64) {
	s.epochs = append(s.epochs, note.Input{Offset: offset, Epoch: epoch})
}

// Barrier implements access.Watcher.
func (s *stage) Barrier(offset int64, cut []byte) {
	if !bytes.Equal(cut, s.cut) {
		s.cut = bytes.Clone(cut)
		s.afterCut = append(s.afterCut, offset)
	}
}

// Handle implements consumer.Processor.
func (s *stage) Handle(ctx context.Context, d *superstream.Delivery) error {
	if err := s.meet(ctx, d); err != nil {
		return s.excuse(ctx, err)
	}
	for _, o := range s.outlets {
		o.next = firstSequence(d.Offset)
	}
	out := &s.out
	out.err, out.open = nil, true
	defer func() { out.open = false }()
	err := s.handle(ctx, d, out)
	switch {
	case out.err == nil:
		return err
	case !refused(out.err):
		return s.excuse(ctx, out.err)
	case err == nil:
		err = out.err
	}
	return consumer.BadMessage(err)
}

func firstSequence(offset int64) uint64 { return uint64(offset+1) << indexBits }

// excuse keeps the failure policy from blaming an input for trouble with a stream.
func (s *stage) excuse(ctx context.Context, err error) error {
	if !errs.Retryable(err) && ctx.Err() == nil && !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) {
		s.fail(fmt.Errorf("partition %q: %w", s.partition, err))
	}
	if errs.Retryable(err) && slices.ContainsFunc(s.outlets, (*outlet).failed) { // Only a new stage can send its messages again.
		return errs.Errorf(consumer.ErrOwnershipLost, "outputs have failed, so their inputs are read again: %v", err)
	}
	return consumer.Outage(err)
}

// meet does what must come before an input's outputs.
func (s *stage) meet(ctx context.Context, d *superstream.Delivery) error {
	if s.pass == 0 {
		s.began = d.Offset
		if err := s.findPass(ctx, d); err != nil {
			return err
		}
	}
	for len(s.epochs) > 0 && s.epochs[0].Offset <= d.Offset {
		s.input.Epoch, s.epochs = s.epochs[0].Epoch, s.epochs[1:]
	}
	s.input.Offset, s.input.Millis = d.Offset, d.Timestamp.UnixMilli()
	// A key that has moved in the source came through another stage until now.
	moved := false
	for len(s.afterCut) > 0 && s.afterCut[0] <= d.Offset {
		s.afterCut, moved = s.afterCut[1:], true
	}
	if !moved && d.Timestamp.Equal(s.stored) {
		return nil
	}
	if moved || time.Since(s.lastSeen) > frozenAfter {
		for _, o := range s.outlets {
			o.stale, o.recut = true, o.recut || moved
		}
	}
	s.stored, s.lastSeen = d.Timestamp, time.Now()
	return nil
}

// findPass reads the number that tells this partition, and this pass of the group over it,
// from any other. It goes with the partition, and a reset changes it. The first is made from
// the first input, so that two owners who race to store it agree.
func (s *stage) findPass(ctx context.Context, d *superstream.Delivery) error {
	h := fnv.New64a()
	fmt.Fprintf(h, "%q %q %d %d ", s.from.Group, s.partition, d.Offset, d.Timestamp.UnixMilli())
	h.Write(d.Raw)
	return access.Pool(s.cluster).AtLeader(ctx, s.partition, conn.Tracking, func(l *conn.Attachment) error {
		pass, err := note.KeepSalt(l, s.from.Group, h.Sum64())
		if err == nil {
			s.pass = pass
		}
		return err
	})
}

// Flush implements consumer.Processor.
func (s *stage) Flush(ctx context.Context, _ int64) error {
	for _, o := range s.outlets {
		if p := o.producer.Load(); p != nil {
			if err := p.Flush(ctx); err != nil {
				return fmt.Errorf("destination %q: %w", o.Name, err)
			}
		}
	}
	return nil
}

// Close implements consumer.Processor.
func (s *stage) Close(ctx context.Context) {
	s.closing.Lock()
	defer s.closing.Unlock()
	if !s.closed {
		s.closed = true
		for _, o := range s.outlets {
			o.close(ctx)
		}
	}
}

// abandon is Close without waiting for what is unconfirmed, which the next owner sends again.
func (s *stage) abandon() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	s.Close(ctx)
}

func (s *stage) trouble() error {
	for _, o := range s.outlets {
		if p := o.producer.Load(); p != nil {
			for _, status := range p.Status() {
				if status.Err != nil {
					return fmt.Errorf("destination partition %q: %w", status.Partition, status.Err)
				}
			}
		}
	}
	return nil
}
