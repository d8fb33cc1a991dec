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
	var retries testutil.List[error]
	r.conn.Hooks.Retrying = retries.Add // A second ack of one tag would close the channel.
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
	testutil.Equal(t, []int32{saves.Load()}, 1)

	r.Put("q", "c")
	j.expect("a", "b", "c")
	testutil.Fails(t, j.Checkpoint(t.Context()), errBoom)
	testutil.Fails(t, j.Wait(), errBoom, "checkpoint")
	r.WaitReady("q", 1)
	testutil.Equal(t, r.Drain("q"), "c")
	testutil.Equal(t, retries.All())
}

func TestCheckpointTriggers(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	var pending int
	var batches testutil.List[int]
	cfg := checkpointing(4, func(context.Context) error {
		batches.Add(pending)
		pending = 0
		return nil
	})
	var reader atomic.Pointer[job]
	handler := func(ctx context.Context, d *queue.Delivery) error {
		pending++
		if string(d.Body) == "5" {
			return reader.Load().Checkpoint(ctx)
		}
		return nil
	}
	j := r.read(cfg, handler)
	reader.Store(j)
	r.Put("q", amqptest.Numbers(7)...)
	j.seen.Wait(t, 7)
	j.stop()
	testutil.Equal(t, batches.All(), 4, 2, 1) // The prefetch, the handler, the end.

	cfg.CheckpointInterval = 20 * time.Millisecond
	r.Put("q", "a")
	r.read(cfg, handler)
	testutil.Equal(t, batches.Wait(t, 4), 4, 2, 1, 1)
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
	testutil.Fails(t, r.read(cfg, func(_ context.Context, d *queue.Delivery) error {
		if d.CorrelationID == "fail" {
			return errBoom
		}
		return nil
	}).Wait(), errBoom)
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
	testutil.Equal(t, []int64{j.Stats().Duplicates, int64(r.Ready("q"))}, 6, 0)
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
	j.Cancel()
	testutil.Fails(t, j.Wait(), errBoom)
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
	testutil.Fails(t, j.Wait(), nil, `queue "two"`, "no message-id")
}
