package consumer_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// buffering logs its messages only when it is flushed. It has no lock, so the race detector
// finds calls that overlap.
type buffering struct {
	t       *testing.T
	log     *streamtest.Log
	closes  *testutil.List[error] // the context's error at each Close
	during  func(context.Context) error
	pending []*superstream.Delivery
	closed  bool
}

func (b *buffering) Handle(ctx context.Context, d *superstream.Delivery) error {
	if b.closed {
		b.t.Error("a message came after Close")
	}
	if err := b.during(ctx); err != nil {
		return err
	}
	b.pending = append(b.pending, d)
	return nil
}

func (b *buffering) Flush(ctx context.Context, offset int64) error {
	for _, d := range b.pending {
		if d.Offset > offset || b.closed {
			b.t.Errorf("offset %d is flushed with %d in hand; closed: %t", offset, d.Offset, b.closed)
		}
		_ = b.log.Handle(ctx, d)
	}
	b.pending = nil
	return nil
}

func (b *buffering) Close(ctx context.Context) {
	b.closed = true
	b.closes.Add(ctx.Err())
}

func (b buffering) run(ctx context.Context, c *consumer.Consumer) error {
	return c.RunProcessor(ctx, func(context.Context, superstream.PartitionEvent) (consumer.Processor, error) {
		term := b
		return &term, nil
	})
}

func TestProcessorsFlushExactlyWhatIsCommittedThroughHandOvers(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 4)
	b := buffering{t: t, log: new(streamtest.Log), closes: new(testutil.List[error]), during: func(context.Context) error { return nil }}
	cfg := consumer.Config{Stream: "s", Group: "g", CommitInterval: 2 * time.Millisecond}
	stop := e.Flow(e.Producer(producer.Config{Stream: "s"}), 5000)
	first := e.Go(cfg, b.run)
	b.log.Await(t, 500)
	second := e.With(superstream.Config{}).Go(cfg, b.run)
	second.AwaitOwned(2)
	first.Stop()
	second.AwaitOwned(4)
	n := stop()
	b.log.Await(t, n)
	second.Stop()
	b.log.Exactly(t, 0, n)
	if closes := b.closes.All(); len(closes) < 8 || errors.Join(closes...) != nil {
		t.Errorf("the processors were closed with %v", closes)
	}
}

func TestAProcessorThatIgnoresItsContextIsClosedOnlyWhenItReturns(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Fill("s", 0, 1)
		busy, release := make(chan struct{}), make(chan struct{})
		b := buffering{t: e.T, log: new(streamtest.Log), closes: new(testutil.List[error]), during: func(context.Context) error {
			close(busy)
			<-release
			return nil
		}}
		ctx, stop := context.WithCancel(e.Ctx)
		go func() { <-busy; stop() }()
		streamtest.Fails(e.T, b.run(ctx, e.Consumer(consumer.Config{Stream: "s", Group: "g"})), consumer.ErrDrainTimeout)
		testutil.Equal(e.T, b.closes.All())
		close(release)
		if closes := b.closes.Wait(e.T, 1); closes[0] == nil || b.log.Len() > 0 {
			e.T.Errorf("it was closed with %v, and flushed %d messages", closes, b.log.Len())
		}
	})
}

func TestWhatWouldWaitForItsOwnProcessorIsRefused(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Fill("s", 0, 2)
		c := e.Consumer(consumer.Config{Stream: "s", Group: "g"})
		b := buffering{t: e.T, log: new(streamtest.Log), closes: new(testutil.List[error])}
		b.during = func(context.Context) error { return c.Commit(e.Ctx) } // Any context will do.
		streamtest.Fails(e.T, b.run(e.Ctx, c), superstream.ErrConfig, "cannot commit")
		for _, cfg := range []consumer.Config{{Stream: "s", Group: "g", ManualCommit: true}, {Stream: "s", Concurrency: 2}} {
			streamtest.Fails(e.T, b.run(e.Ctx, e.Consumer(cfg)), superstream.ErrConfig)
		}
	})
}

func TestAProcessorThatWouldNeverBeFlushedIsRefused(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 1)
		streamtest.Fails(e.T, buffering{}.run(e.Ctx, e.Consumer(consumer.Config{Stream: "s", StopAtEnd: true})), superstream.ErrConfig, "Group")
	})
}
