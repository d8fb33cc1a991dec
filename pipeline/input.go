package pipeline

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/superstream"
)

// minReadBuffer is the least that an input's reader has of the buffer.
const minReadBuffer = 256 << 10

// input is one partition that a shard reads, and the processor of its reader. The group's
// consumer reads the shard's own, and a consumer without a group each other.
type input struct {
	shard  *shard
	source *source
	name   string
	mark   string // the name of its place
	index  int    // in its stream
	wake   chan struct{}
	standing

	// These belong to the turn.
	place place
	moved bool // the journal has an earlier place
	begun bool // it has a place at all

	// The reader's own.
	barriers []offer // those that are yet to be passed
	barrier  []byte  // the latest
	entered  int64   // the offset of its first message, plus 1

	synced atomic.Int64 // a place.next whose outputs are stored, or -1
	looked look         // the looker's own
}

func (s *shard) newInput(source *source, name string, index int) *input {
	in := &input{shard: s, source: source, name: name, mark: placeMark + name, index: index, wake: make(chan struct{}, 1)}
	in.end = math.MaxInt64
	in.synced.Store(-1)
	return in
}

// read runs the input's reader until the shard takes no more messages.
func (in *input) read(start consumer.Position, share int) {
	s := in.shard
	for backoff := journal.Backoff(); ; backoff.Wait(s.intake) {
		c, err := consumer.New(s.readerCluster(), in.config(start, share))
		if err == nil {
			s.merge.update(func() { in.reader = c })
			err = c.RunProcessor(s.intake, func(context.Context, superstream.PartitionEvent) (consumer.Processor, error) { return in, nil })
		}
		var failed *consumer.HandlerError
		switch {
		case s.intake.Err() != nil:
			return
		case err == nil:
			s.merge.update(func() { in.ended = true })
			return
		case errors.As(err, &failed) || !errs.Retryable(err):
			s.fail(err)
			return
		}
		s.merge.update(func() {
			if in.term != nil {
				start = consumer.AtOffset(in.next)
			}
		})
	}
}

func (in *input) config(start consumer.Position, share int) consumer.Config {
	from := &in.shard.reading
	cfg := consumer.Config{
		Stream: in.source.Stream, Partitions: []string{in.name}, Start: start, StopAt: from.StopAt,
		BufferBytes: max(share, minReadBuffer), ReuseBuffers: from.ReuseBuffers, KeyFrom: in.source.KeyFrom,
		OnGap: from.OnGap, OnFailure: from.OnFailure, Middleware: from.Middleware, DrainTimeout: from.DrainTimeout,
	}
	if in.source.number == 0 {
		cfg.Match = from.Match
	}
	return cfg
}

// readerCluster is a handle whose hooks hear of handling, as the group's, and not of owning.
func (s *shard) readerCluster() *superstream.Cluster {
	var hooks superstream.Hooks
	if handled := access.Hooks(s.cluster).Handled; handled != nil {
		hooks.Handled = func(e superstream.HandledEvent) { e.Group = s.from.Group; handled(e) }
	}
	if retrying := access.Hooks(s.cluster).Retrying; retrying != nil {
		hooks.Retrying = func(e superstream.RetryEvent) { e.Group = s.from.Group; retrying(e) }
	}
	return (*superstream.Cluster)(conn.NewHandle(access.Pool(s.cluster), hooks))
}

// Begin implements access.Watcher.
func (in *input) Begin(t access.Term) {
	t.ReadFor(in.shard.from.Group)
	context.AfterFunc(in.shard.life, func() { t.Cancel(context.Cause(in.shard.life)) })
	in.shard.merge.update(func() { in.term = &t; in.pass(t.Handled() + 1) })
}

// Epoch implements access.Watcher.
func (*input) Epoch(int64, uint64) {}

// Barrier implements access.Watcher.
func (in *input) Barrier(offset int64, barrier []byte) {
	if !bytes.Equal(barrier, in.barrier) {
		in.barrier = bytes.Clone(barrier)
		in.barriers = append(in.barriers, offer{offset: offset, barrier: growth.Parse(barrier, in.source.Stream)})
	}
}

// barrierOf gives what a message must wait for, again if it is offered again.
func (in *input) barrierOf(offset int64) (b growth.Barrier) {
	if in.entered == 0 { // The reader may have started past the messages that carry them.
		in.entered = offset + 1
		switches := (*in.shard.layouts.Load())[in.source.number].switches
		in.barriers = slices.Insert(in.barriers, 0, offer{offset: offset, barrier: growth.Before(switches, in.index, offset)})
	}
	for len(in.barriers) > 1 && in.barriers[1].offset <= offset {
		in.barriers[1].barrier = in.barriers[1].barrier.Max(in.barriers[0].barrier)
		in.barriers = in.barriers[1:]
	}
	return in.barriers[0].barrier
}

// Handle implements consumer.Processor.
func (in *input) Handle(ctx context.Context, d *superstream.Delivery) error {
	err := in.shard.take(ctx, in, d, nil)
	if errors.Is(err, consumer.ErrOwnershipLost) { // This reader's failure policy would blame the message.
		in.shard.term.Fail(err)
		<-in.shard.intake.Done()
		return in.shard.term.Stopped
	}
	return err
}

// SendDeadLetter implements access.DeadLetterSender.
func (in *input) SendDeadLetter(ctx context.Context, d *superstream.Delivery, letter superstream.Message) error {
	letter.Properties.Headers["x-failed-group"] = in.shard.from.Group
	err := in.shard.take(ctx, in, d, &letter)
	if errors.Is(err, in.shard.term.Stopped) {
		err = errs.Errorf(consumer.ErrOwnershipLost, "a dead letter is left to the next owner")
	}
	if errors.Is(err, consumer.ErrOwnershipLost) && in != in.shard.main {
		in.shard.term.Fail(err)
		<-in.shard.intake.Done()
	}
	return err
}

// Flush implements consumer.Processor. A reader without a group never calls it.
func (*input) Flush(context.Context, int64) error { return nil }

// Close implements consumer.Processor.
func (*input) Close(context.Context) {}
