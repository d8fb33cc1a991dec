//go:build unix

package pgoffsets_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pgoffsets"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// storeWith returns a store on a pool of its own, which has more connection settings.
func (b *bank) storeWith(settings string, cfg pgoffsets.Config) *pgoffsets.Store {
	pool, err := pgxpool.New(b.Ctx, b.url+" "+settings)
	b.Must(err)
	b.T.Cleanup(pool.Close)
	store, err := pgoffsets.New(pool, cfg)
	b.Must(err)
	return store
}

// member runs a group's member that skips a message at its first failure.
func (b *bank) member(stream string, store *pgoffsets.Store, handle func(context.Context, pgx.Tx, []superstream.Delivery) error) *streamtest.Running {
	cfg := consumer.Config{Stream: stream, Group: "g", Store: store, OnFailure: consumer.FailurePolicy{Then: consumer.Skip, MaxBackoff: 100 * time.Millisecond}}
	return b.Go(cfg, func(ctx context.Context, c *consumer.Consumer) error { return c.RunBatch(ctx, store.Handler(handle)) })
}

// await waits until a member has handled what a stream holds, or for something else.
func (b *bank) await(r *streamtest.Running, stream string, or func(consumer.PartitionStatus) bool) {
	b.T.Helper()
	all := b.Stored(stream).All()
	testutil.Eventually(b.T, "the messages", func() bool {
		if r.Ended() {
			b.T.Fatalf("the run has ended: %v", r.Wait())
		}
		status := r.Status()
		return len(status) > 0 && (status[0].Handled >= all[len(all)-1].Offset || or != nil && or(status[0]))
	})
}

func troubled(s consumer.PartitionStatus) bool { return s.Err != nil }

func TestAStatementTimeoutIsAnOutage(t *testing.T) {
	b := newBank(t, pgoffsets.Config{})
	b.prepare(4)
	lock, err := b.pool.Begin(b.Ctx)
	b.Must(err)
	defer func() { _ = lock.Rollback(b.Ctx) }()
	_, err = lock.Exec(b.Ctx, `LOCK accounts`)
	b.Must(err)
	r := b.member("s", b.storeWith("statement_timeout=100", pgoffsets.Config{}), credit)
	b.await(r, "s", troubled)
	b.Must(lock.Rollback(b.Ctx))
	b.await(r, "s", nil)
	r.Stop()
	b.exact(4)
}

func TestAColumnWidenedUnderPreparedStatementsCostsNoMessage(t *testing.T) {
	b := newBank(t, pgoffsets.Config{})
	b.Must(b.store.CreateTable(b.Ctx))
	store := b.storeWith("pool_max_conns=1", pgoffsets.Config{})
	for stream, returning := range map[string]string{"result": " RETURNING n", "parameter": ""} {
		b.exec(`CREATE TABLE ` + stream + ` (n integer)`)
		b.Declare(stream, 0)
		b.Fill(stream, 0, 1)
		r := b.member(stream, store, func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error {
			n := int64(streamtest.Number(&batch[0]))
			if returning == "" {
				n <<= 40
			}
			_, err := tx.Exec(ctx, `INSERT INTO `+stream+` VALUES ($1)`+returning, n)
			return err
		})
		b.await(r, stream, nil)
		b.exec(`ALTER TABLE ` + stream + ` ALTER n TYPE bigint`)
		b.Fill(stream, 1, 2)
		b.await(r, stream, nil)
		r.Stop()
		if rows := b.number(`SELECT count(*) FROM ` + stream); rows != 2 {
			t.Errorf("with a wider %s there are %d rows of 2", stream, rows)
		}
	}
}

func TestASwitchoverIsAnOutage(t *testing.T) {
	b := newBank(t, pgoffsets.Config{})
	b.prepare(5)
	readOnly := func(on bool) {
		b.exec(fmt.Sprintf(`ALTER SYSTEM SET default_transaction_read_only = %t`, on))
		b.exec(`SELECT pg_reload_conf()`)
		testutil.Eventually(t, "the setting", func() bool {
			return b.number(`SELECT current_setting('default_transaction_read_only')::bool::int`) == 1 == on
		})
	}
	readOnly(true)
	r := b.member("s", b.storeWith("target_session_attrs=read-write", pgoffsets.Config{}), credit)
	b.await(r, "s", troubled)
	readOnly(false)
	b.await(r, "s", nil)
	r.Stop()
	b.exact(5)
}

func TestAConnectionToAFormerPrimaryIsReplaced(t *testing.T) {
	b := newBank(t, pgoffsets.Config{})
	b.prepare(5)
	cfg, err := pgxpool.ParseConfig(b.url + " pool_max_conns=1")
	b.Must(err)
	var connections atomic.Int32
	cfg.AfterConnect = func(ctx context.Context, c *pgx.Conn) error {
		_, err := c.Exec(ctx, fmt.Sprintf(`SET default_transaction_read_only = %t`, connections.Add(1) == 1))
		return err
	}
	pool, err := pgxpool.NewWithConfig(b.Ctx, cfg)
	b.Must(err)
	t.Cleanup(pool.Close)
	store, err := pgoffsets.New(pool, pgoffsets.Config{})
	b.Must(err)
	r := b.member("s", store, credit)
	b.await(r, "s", nil)
	r.Stop()
	b.exact(5)
}

func TestAnOwnerThatIsFrozenInACopyIsReplaced(t *testing.T) {
	b := newBank(t, pgoffsets.Config{IdleTimeout: 5 * time.Second})
	b.prepare(10)
	b.exec(`CREATE TABLE copied (n bigint)`)
	former, err := b.store.Claim(b.Ctx, "g", "s")
	b.Must(err)
	var frozen sync.WaitGroup
	defer frozen.Wait()
	thaw := make(chan struct{})
	defer close(thaw)
	batch := []superstream.Delivery{*b.Stored("s").All()[0]}
	frozen.Go(func() {
		err := b.store.Handler(func(ctx context.Context, tx pgx.Tx, _ []superstream.Delivery) error {
			_, err := tx.CopyFrom(ctx, pgx.Identifier{"copied"}, []string{"n"}, pgx.CopyFromFunc(func() ([]any, error) { <-thaw; return nil, nil }))
			return err
		})(former, batch)
		if err == nil {
			t.Error("the former owner has committed")
		}
	})
	testutil.Eventually(t, "the copy", func() bool { return b.number(`SELECT count(*) FROM pg_stat_progress_copy`) == 1 })

	r := b.member("s", b.store, credit)
	testutil.Eventually(t, "the wait to show", func() bool { return len(r.Status()) > 0 && troubled(r.Status()[0]) && r.Ready() != nil })
	b.await(r, "s", nil)
	b.Must(r.Ready())
	r.Stop()
	b.exact(10)
}

func TestFencingLeavesAnOperatorsTransactionAlone(t *testing.T) {
	b := newBank(t, pgoffsets.Config{IdleTimeout: 100 * time.Millisecond})
	b.Must(b.store.CreateTable(b.Ctx))
	b.Must(b.store.Save(b.Ctx, "g", "s", 3))
	b.Must(pgx.BeginFunc(b.Ctx, b.pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(b.Ctx, `UPDATE warren_offsets SET last_offset = 1`)
		b.Must(err)
		_, err = b.store.Claim(b.Within(700*time.Millisecond), "g", "s")
		streamtest.Fails(t, err, context.DeadlineExceeded)
		return nil
	}))
}

func TestOffsetsOfAFormerStreamAreRefusedUntilAReset(t *testing.T) {
	b := newBank(t, pgoffsets.Config{})
	b.prepare(10)
	run := func() error { return b.Consumer(b.config()).RunBatch(b.Ctx, b.store.Handler(credit)) }
	b.Must(run())
	testutil.Equal(t, []int64{b.Lag("s", "g")[0].Lag}, 0)
	b.Must(topology.Delete(b.Ctx, b.Cluster, "s"))
	b.Declare("s", 0)
	b.Fill("s", 10, 40)
	streamtest.Fails(t, run(), consumer.ErrOffsetOutOfRange, "created again")
	_, err := consumer.Reset(b.Ctx, b.Cluster, b.config(), consumer.First())
	b.Must(err)
	b.Must(run())
	b.exact(40)
}
