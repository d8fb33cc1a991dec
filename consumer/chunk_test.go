package consumer_test

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// walkInto records a chunk's messages, unless one of them is bad.
func walkInto(log *streamtest.Log, bad int) consumer.ChunkHandler {
	return func(ctx context.Context, chunk *consumer.Chunk) error {
		var all []delivery
		for chunk.Next() {
			d := chunk.Delivery()
			d.Body, d.Raw = bytes.Clone(chunk.Body()), nil
			if key, _ := chunk.Key(); string(key) != streamtest.Numbered(streamtest.Number(&d)).Key {
				return fmt.Errorf("message %s has the key %q", d.Body, key)
			}
			if streamtest.Number(&d) == bad {
				return errBad
			}
			all = append(all, d)
		}
		for i := range all {
			_ = log.Handle(ctx, &all[i])
		}
		return nil
	}
}

func TestChunksGiveWhatTheOtherWaysDo(t *testing.T) {
	for name, sending := range map[string]producer.Config{"plain": {}, "sub-entries": {SubEntrySize: 30}, "compressed": {Compression: producer.Zstd}} {
		t.Run(name, func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 0)
			sending.Stream = "s"
			p := e.Producer(sending)
			e.Send(p, 0, 2000)
			e.Must(p.SendWait(e.Ctx, superstream.Message{Key: streamtest.Numbered(2000).Key, Properties: &superstream.Properties{Value: "2000"}}))
			e.Send(p, 2001, 3000)
			e.Must(p.Flush(e.Ctx))
			var handled atomic.Int64
			e = e.With(superstream.Config{Hooks: superstream.Hooks{Handled: func(h superstream.HandledEvent) { handled.Add(int64(h.Messages)) }}})
			walk := func(cfg consumer.Config, bad int) (*streamtest.Log, error) {
				log := new(streamtest.Log)
				cfg.Stream, cfg.StopAtEnd, cfg.BatchSize = "s", true, 70
				return log, e.Consumer(cfg).RunChunks(e.Ctx, walkInto(log, bad))
			}
			log, err := walk(consumer.Config{Start: consumer.AtOffset(277)}, -1)
			e.Must(err)
			log.Exactly(t, 277, 3000)
			if last := log.All()[log.Len()-1]; last.Offset != 2999 || last.Partition != "s" || handled.Load() != 3000-277 {
				t.Errorf("the last is %+v, and the hook counted %d", last, handled.Load())
			}

			log, err = walk(consumer.Config{Group: "g", MaxMessages: 100}, -1)
			e.Must(err)
			log.Exactly(t, 0, 100)
			log, err = walk(consumer.Config{Group: "g"}, 1500)
			streamtest.Fails(t, err, errBad)
			rest, err := walk(consumer.Config{Group: "g", OnFailure: consumer.FailurePolicy{Then: consumer.Skip}}, 1500)
			e.Must(err)
			if log.Len()+rest.Len() != 3000-100-1 {
				t.Errorf("handled %d, and then %d", log.Len(), rest.Len())
			}
		})
	}
}

func TestADeferredMessageIsCommittedWhenItIsDone(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	var calls atomic.Int32
	cfg := consumer.Config{Stream: "s", Group: "g", StopAtEnd: true, Middleware: []consumer.Middleware{func(next consumer.BatchHandler) consumer.BatchHandler {
		return func(ctx context.Context, one []delivery) error { calls.Add(1); return next(ctx, one) }
	}}}
	started := make(chan func(error), 10)
	r := e.Go(cfg, func(ctx context.Context, c *consumer.Consumer) error {
		return c.RunDeferred(ctx, func(_ context.Context, _ *delivery, done func(error)) error {
			started <- done
			return nil
		})
	})
	var fourth func(error)
	for n := range 10 {
		if done := <-started; n == 4 {
			fourth = done
		} else {
			done(nil)
		}
	}
	e.Must(r.Commit(e.Ctx))
	wantCommitted(e, 3)
	fourth(consumer.Outage(errBad))
	(<-started)(nil)
	e.Must(r.Wait())
	wantCommitted(e, 9)
	if s := r.Status()[0]; calls.Load() != 11 || s.Retries != 1 {
		t.Errorf("%d calls, and status %+v", calls.Load(), s)
	}
}
