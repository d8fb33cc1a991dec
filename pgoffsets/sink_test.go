//go:build unix

package pgoffsets_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pgoffsets"
	"github.com/warren/warren/superstream"
)

// newSinkBank has a real database, and three partitions on the fake cluster.
func newSinkBank(t *testing.T) *bank {
	if testing.Short() {
		t.Skip("it needs PostgreSQL")
	}
	t.Parallel()
	b := bankOn(streamtest.OnFake(t, fakecluster.New(t, fakecluster.Config{Nodes: 1})), pgoffsets.Config{})
	b.Must(b.store.CreateTable(b.Ctx))
	b.Declare("s", 3)
	return b
}

func (b *bank) sink(policy consumer.FailurePolicy, messages int, write consumer.BatchHandler) *streamtest.Running {
	cfg := consumer.Config{Stream: "s", Group: "g", Store: b.store, OnFailure: policy, CommitInterval: -1}
	r := b.Go(cfg, func(ctx context.Context, c *consumer.Consumer) error {
		return c.RunSink(ctx, consumer.Batching{Messages: messages, Wait: time.Hour}, write)
	})
	r.AwaitOwned(3)
	return r
}

func TestASinkOutlastsAStoppedDatabaseAndDeadLettersOneRowOf5000(t *testing.T) {
	b := newSinkBank(t)
	b.Declare("failed", 0)
	b.exec(`CREATE TABLE seen (n bigint CHECK (n <> 3333))`)
	write := b.store.Handler(func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error {
		_, err := tx.CopyFrom(ctx, pgx.Identifier{"seen"}, []string{"n"}, pgx.CopyFromSlice(len(batch), func(i int) ([]any, error) {
			return []any{streamtest.Number(&batch[i])}, nil
		}))
		return err
	})
	var calls atomic.Int64
	r := b.sink(consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "failed"}, 5000, func(ctx context.Context, batch []superstream.Delivery) error {
		calls.Add(1)
		return write(ctx, batch)
	})
	b.Must(b.server.Down(b.Ctx))
	b.Fill("s", 0, 5000)
	back := time.Now().Add(testutil.Scale(0, 30*time.Second))
	testutil.Eventually(t, "every partition to show the outage", func() bool {
		return time.Now().After(back) && !slices.ContainsFunc(r.Status(), func(s consumer.PartitionStatus) bool { return s.Err == nil || s.Retries < 2 })
	})
	b.Must(b.server.Up(b.Ctx))
	b.pool.Reset()
	testutil.Eventually(t, "the good rows", func() bool { return b.number(`SELECT count(DISTINCT n) FROM seen`) == 4999 })
	r.Stop()
	testutil.Equal(t, b.Stored("failed").Numbers(), 3333)
	if rows, extra := b.number(`SELECT count(*) FROM seen`), calls.Load()-1; rows != 4999 || extra >= 30 {
		t.Errorf("%d rows, in %d extra calls", rows, extra)
	}
	t.Logf("%d extra calls", calls.Load()-1)
}

func TestASinkStoresAllOffsetsWithItsRowsOnce(t *testing.T) {
	b := newSinkBank(t)
	write, answers := b.store.Handler(credit), 0
	r := b.sink(consumer.FailurePolicy{Retries: 1}, 300, func(ctx context.Context, batch []superstream.Delivery) error {
		answers++
		if answers == 1 { // Some of it takes effect, and the consumer is not told.
			return errors.Join(write(ctx, batch[:150]), errors.New("the answer was lost"))
		}
		return write(ctx, batch)
	})
	b.Fill("s", 0, 300)
	testutil.Eventually(t, "every update", func() bool { return b.updates() >= 300 })
	last := map[string]int{}
	for _, d := range b.Stored("s").All() {
		last[d.Partition] = int(d.Offset)
	}
	testutil.Equal(t, []int{b.number(`SELECT sum(last_offset)::bigint FROM warren_offsets WHERE group_name = 'g'`)}, last["s-0"]+last["s-1"]+last["s-2"])
	r.Stop()
	b.exact(300)
}

func TestASinkThatIsFencedOutOfOnePartitionKeepsTheOthers(t *testing.T) {
	b := newSinkBank(t)
	write := b.store.Handler(credit)
	fence := sync.OnceFunc(func() {
		if _, err := b.store.Claim(b.Ctx, "g", "s-1"); err != nil {
			t.Error(err)
		}
	})
	b.Fill("s", 0, 300)
	r := b.Go(consumer.Config{Stream: "s", Group: "g", Store: b.store}, func(ctx context.Context, c *consumer.Consumer) error {
		return c.RunSink(ctx, consumer.Batching{Wait: 200 * time.Millisecond}, func(ctx context.Context, batch []superstream.Delivery) error {
			if slices.ContainsFunc(batch, func(d superstream.Delivery) bool { return d.Partition == "s-1" }) {
				fence()
			}
			return write(ctx, batch)
		})
	})
	testutil.Eventually(t, "every update", func() bool { return b.updates() >= 300 })
	r.Stop()
	b.exact(300)
	testutil.Equal(t, []int{b.number(`SELECT string_agg(fence::text, '' ORDER BY partition_name)::int FROM warren_offsets WHERE group_name = 'g'`)}, 131)
}
