package queue_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/queue"
)

func checkpointing(prefetch int, save func(context.Context) error) queue.ReaderConfig {
	return queue.ReaderConfig{
		Sources: []queue.Source{{Queue: "q", Prefetch: prefetch}}, Ack: queue.AckAtCheckpoint, Checkpoint: save, CheckpointInterval: time.Hour,
	}
}

func TestCheckpointAcknowledgesEachDeliveryOnce(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	var saves atomic.Int32
	var retries list[error]
	r.conn.Hooks.Retrying = retries.add // A second ack of one tag would close the channel.
	j := r.read(checkpointing(10, func(context.Context) error {
		if saves.Add(1) == 2 {
			return errBoom
		}
		return nil
	}), nil)
	r.WaitConsumers("q", 1)
	r.Must(j.Checkpoint(t.Context()))
	r.Put("q", "a", "b")
	j.expect("a", "b")
	r.Must(j.Checkpoint(t.Context()))
	r.Must(j.Checkpoint(t.Context()))
	equal(t, []int32{saves.Load()}, 1)

	r.Put("q", "c")
	j.expect("a", "b", "c")
	fails(t, j.Checkpoint(t.Context()), errBoom)
	fails(t, j.wait(), errBoom, "checkpoint")
	r.WaitReady("q", 1)
	equal(t, r.Drain("q"), "c")
	equal(t, retries.all())
}

func TestCheckpointTriggers(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	var pending int
	var batches list[int]
	cfg := checkpointing(4, func(context.Context) error {
		batches.add(pending)
		pending = 0
		return nil
	})
	var reader atomic.Pointer[job]
	handler := func(ctx context.Context, d *queue.Delivery) error {
		if pending++; string(d.Body) == "5" {
			return reader.Load().Checkpoint(ctx)
		}
		return nil
	}
	j := r.read(cfg, handler)
	reader.Store(j)
	r.Put("q", amqptest.Numbers(7)...)
	j.seen.wait(t, 7)
	j.stop()
	equal(t, batches.all(), 4, 2, 1) // The prefetch, the handler, the end.

	cfg.CheckpointInterval = 20 * time.Millisecond
	r.Put("q", "a")
	r.read(cfg, handler)
	equal(t, batches.wait(t, 4), 4, 2, 1, 1)
}

func TestWindowIsSavedWithTheCheckpoint(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	ids := func(ids ...string) {
		for _, id := range ids {
			r.Publish("", "q", amqp.Publishing{Body: []byte(id), CorrelationId: id})
		}
	}
	window := queue.NewWindow(100)
	var saved []byte
	cfg := checkpointing(2, func(context.Context) (err error) {
		saved, err = window.MarshalBinary()
		return err
	})
	cfg.Deduplicate, cfg.Window = queue.ByCorrelationID, window
	ids("a", "b", "c", "fail")
	fails(t, r.read(cfg, func(_ context.Context, d *queue.Delivery) error {
		if d.CorrelationID == "fail" {
			return errBoom
		}
		return nil
	}).wait(), errBoom)
	if window.Contains("q", "c") {
		t.Error("the window keeps an id that no checkpoint saved")
	}

	cfg.Window = queue.NewWindow(100)
	r.Must(cfg.Window.UnmarshalBinary(saved))
	r.WaitReady("q", 2)
	ids("a", "b", "a", "b", "a", "c", "d") // More duplicates than the prefetch.
	j := r.read(cfg, nil)
	j.expect("c", "fail", "d")
	j.stop()
	equal(t, []int64{j.Stats().Duplicates, int64(r.Ready("q"))}, 6, 0)
}

func TestDuplicateOfAnUnsavedMessageWaitsForTheCheckpoint(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	r.Put("q", "a")
	p := r.proxied()
	cfg := checkpointing(10, func(context.Context) error { return errBoom })
	cfg.Deduplicate = queue.ByMessageID
	j := r.read(cfg, nil)
	j.expect("a")
	p.Cut()
	testutil.Eventually(t, "the redelivery", func() bool { return j.Stats().Duplicates == 1 })
	j.cancel()
	fails(t, j.wait(), errBoom)
	r.WaitReady("q", 1)
}

func TestDeduplicationIsPerQueueAndNeedsAnID(t *testing.T) {
	r := shared(t)
	r.Queue("one", nil)
	r.Queue("two", nil)
	r.Put("one", "a")
	r.Put("two", "a")
	j := r.read(queue.ReaderConfig{Sources: []queue.Source{{Queue: "one"}, {Queue: "two"}}, Deduplicate: queue.ByMessageID}, nil)
	j.expect("a", "a")
	r.Put("two", "")
	fails(t, j.wait(), nil, `queue "two"`, "no message-id")
}
