package journal

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// scanner is the processor that reads a stream of parts.
type scanner struct {
	epochs access.Epochs
	handle func(at note.Input, body []byte)
}

func (s *scanner) Handle(_ context.Context, d *superstream.Delivery) error {
	s.handle(s.epochs.Place(d), d.Body)
	return nil
}

func (s *scanner) Epoch(offset int64, epoch uint64) { s.epochs.Add(offset, epoch) }
func (*scanner) Begin(access.Term)                  {}
func (*scanner) Barrier(int64, []byte)              {}
func (*scanner) Flush(context.Context, int64) error { return nil }
func (*scanner) Close(context.Context)              {}

// scan visits parts, until visit fails or ctx ends, or as far as cfg says. It shows its consumer in reader.
func (j *Journal) scan(ctx context.Context, cfg consumer.Config, reader *atomic.Pointer[consumer.Consumer], visit func(at note.Input, h *header, data []byte) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	cfg.BufferBytes, cfg.ReuseBuffers = j.cfg.Share, true
	// Only a reader that has stood still is overtaken. The next finds out whether that matters.
	cfg.OnGap = func(context.Context, consumer.Gap) { stop(errOvertook) }
	c, err := consumer.New(j.cluster, cfg)
	if err != nil {
		return err
	}
	reader.Store(c)
	s := &scanner{handle: func(at note.Input, body []byte) {
		if ctx.Err() != nil {
			return
		}
		h, data, err := parsePart(body)
		if err != nil {
			err = j.cfg.Damaged(err)
		} else {
			err = errs.Guard(func() error { return visit(at, &h, data) })
		}
		if Passing(err) { // The part may be half applied.
			err = restart(err)
		}
		if err != nil {
			stop(err)
		}
	}}
	err = c.RunProcessor(ctx, func(context.Context, superstream.PartitionEvent) (consumer.Processor, error) {
		j.opening.Store(nil)
		return s, nil
	})
	var malformed *consumer.HandlerError
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.As(err, &malformed) || errors.Is(err, wire.ErrCorrupt):
		return j.cfg.Damaged(err)
	case errors.Is(err, consumer.ErrOffsetOutOfRange):
		return j.cfg.Damaged(errShortened)
	}
	return j.cfg.explain(err)
}
