package consumer

import (
	"context"
	"sync/atomic"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// Processor does the work of one term, which is one stretch of owning a partition. Its
// methods never run beside each other, so it needs no lock for state of its own.
type Processor interface {
	// Handle is a [Handler].
	Handle(ctx context.Context, d *superstream.Delivery) error
	// Flush is called before an offset is stored, when the messages up to it are handled and no
	// later one is. Its error is treated as that of [Config.BeforeCommit].
	Flush(ctx context.Context, offset int64) error
	// Close is the last call. If the partition was taken away, its context has ended, and
	// nothing since the last Flush is committed.
	Close(ctx context.Context)
}

// Opener gives the processor for a term, whose first message comes after the event's offset.
// Its error is treated as that of [Config.OnAssigned].
type Opener func(ctx context.Context, e superstream.PartitionEvent) (Processor, error)

// RunProcessor is Run for work that has state in each partition. It opens a processor whenever
// it gets a partition, and closes that when it gives the partition up. The consumer alone
// commits, so [Consumer.Commit] and [Consumer.CommitOffset] return an error.
func (c *Consumer) RunProcessor(ctx context.Context, open Opener) error {
	switch {
	case open == nil:
		return errNoHandler
	case c.delayed != nil:
		return invalid("OnFailure.Delay does not work with a processor or a pipeline, whose work belongs to one partition and its order: use Retries with a long Backoff")
	case c.cfg.ManualCommit:
		return invalid("ManualCommit does not work with RunProcessor, which commits what it has flushed")
	}
	return c.runWith(ctx, dispatch.Handler{}, open)
}

// processing keeps the calls of a term's processor apart.
type processing struct {
	gate      chan struct{}  // is held through a call
	processor Processor      // nil until it is open
	watcher   access.Watcher // the processor, if it is one
	handled   int64          // the last message that Handle has finished; guarded by gate
	finished  atomic.Bool    // one of the dispatcher and the term's close has
}

func newProcessing() *processing { return &processing{gate: make(chan struct{}, 1), handled: -1} }

func (p *processing) enter(ctx context.Context) error {
	select {
	case p.gate <- struct{}{}:
		return nil
	default:
	}
	select {
	case p.gate <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (p *processing) leave() { <-p.gate }

func (p *processing) open(ctx context.Context, open Opener, e superstream.PartitionEvent) error {
	if err := p.enter(ctx); err != nil {
		return err
	}
	defer p.leave()
	processor, err := open(ctx, e)
	if err == nil && processor == nil {
		err = errs.Invalid("the opener has given no processor and no error")
	}
	if err == nil {
		p.processor = processor
		p.watcher, _ = processor.(access.Watcher)
	}
	return err
}

func (p *processing) handle(ctx context.Context, d *superstream.Delivery) error {
	if err := p.enter(ctx); err != nil {
		return err
	}
	defer p.leave()
	offset := d.Offset
	err := p.processor.Handle(ctx, d)
	if err == nil {
		p.handled = offset
	}
	return err
}

// deadLetter gives a dead letter to a processor that sends them itself.
func (p *processing) deadLetter(ctx context.Context, d *superstream.Delivery, letter superstream.Message) (taken bool, err error) {
	if err := p.enter(ctx); err != nil {
		return true, err
	}
	defer p.leave()
	sender, ok := p.processor.(access.DeadLetterSender)
	if !ok {
		return false, nil
	}
	return true, sender.SendDeadLetter(ctx, d, letter)
}

// flush follows enter, and leaves. It gives the offset to store, which takes in what was handled meanwhile.
func (p *processing) flush(ctx context.Context, offset int64) (int64, error) {
	defer p.leave()
	if p.processor == nil {
		return offset, nil
	}
	offset = max(offset, p.handled)
	return offset, p.processor.Flush(ctx, offset)
}

// finish is called when the dispatcher has returned, and when the term has closed. The second
// closes the processor. That is the dispatcher only if Handle has ignored its context.
func (p *processing) finish(ctx context.Context) error {
	if !p.finished.Swap(true) {
		return nil
	}
	p.gate <- struct{}{} // A flush that is under way has a context that has ended.
	defer p.leave()
	processor := p.processor
	if p.processor, p.watcher = nil, nil; processor == nil {
		return nil
	}
	return errs.Guard(func() error { processor.Close(ctx); return nil })
}

// Epoch implements access.Watcher for a processor that does.
func (p *processing) Epoch(offset int64, epoch uint64) {
	if p.watcher != nil {
		p.watcher.Epoch(offset, epoch)
	}
}

// Begin implements access.Watcher likewise.
func (p *processing) Begin(t access.Term) {
	if p.watcher != nil {
		p.watcher.Begin(t)
	}
}

// Barrier implements access.Watcher likewise.
func (p *processing) Barrier(offset int64, barrier []byte) {
	if p.watcher != nil {
		p.watcher.Barrier(offset, barrier)
	}
}
