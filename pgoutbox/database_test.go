//go:build unix

package pgoutbox_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// with is the shop through a new pool, which has more settings.
func (s *shop) with(settings string) *shop {
	other := *s
	pool, err := pgxpool.New(s.Ctx, s.url+" "+settings)
	s.Must(err)
	s.T.Cleanup(pool.Close)
	other.pool = pool
	other.use(pgoutbox.Config{Stream: "s", Lease: lease})
	return &other
}

func TestACopiedDatabaseLosesNothingToItsOriginal(t *testing.T) {
	e := streamtest.Shared(t)
	s := shopOn(e, sharedDatabase(e))
	s.exec(`CREATE DATABASE original`)
	original := s.with("dbname=original search_path=public")
	s.Must(original.outbox.CreateTable(s.Ctx))
	original.strand(0, 10) // Both will have this batch.
	original.pool.Reset()
	s.exec(`CREATE DATABASE copied TEMPLATE original`)
	copied := s.with("dbname=copied search_path=public")

	// The copy has numbered a batch, and the original then stores one with later numbers.
	var stall sync.RWMutex
	slow := copied.stallingRelay(&stall, new(atomic.Int64))
	copied.awaitEmpty()
	copied.add(10, 20)
	copied.awaitEmpty()
	stall.Lock()
	resume := sync.OnceFunc(stall.Unlock)
	defer resume()
	copied.add(20, 30)
	copied.await("the copy's batch", `SELECT cardinality(ids) > 0 FROM warren_outbox_relays`)
	original.add(30, 60)
	original.drain()
	resume()
	copied.awaitEmpty()
	s.stop(slow)
	s.Stored("s").Exactly(t, 0, 60)
}

func TestAPartitionedTableKeepsOtherStreamsRows(t *testing.T) {
	t.Parallel()
	for name, partitions := range map[string]string{
		"by stream": `LIST (stream); CREATE TABLE a PARTITION OF warren_outbox FOR VALUES IN ('s'); CREATE TABLE b PARTITION OF warren_outbox DEFAULT`,
		"by id":     `RANGE (id); CREATE TABLE a PARTITION OF warren_outbox FOR VALUES FROM (0) TO (4500); CREATE TABLE b PARTITION OF warren_outbox DEFAULT`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			s.exec(`ALTER TABLE warren_outbox RENAME TO model; CREATE TABLE warren_outbox (LIKE model INCLUDING ALL) PARTITION BY ` + partitions)
			s.add(0, 5000)
			s.Declare("other", 0)
			other := *s
			other.use(pgoutbox.Config{Stream: "other"})
			other.add(0, 50)
			relay := s.relay()
			s.await("its own rows to go", `NOT EXISTS (SELECT FROM warren_outbox WHERE stream = 's')`)
			s.stop(relay)
			other.drain()
			s.Stored("s").Exactly(t, 0, 5000)
			s.Stored("other").Exactly(t, 0, 50)
		})
	}
}

// pollTracer keeps the latest statement with which a relay has looked for rows.
type pollTracer struct {
	last atomic.Pointer[pgx.TraceBatchQueryData]
}

func (*pollTracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func (*pollTracer) TraceBatchStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	return ctx
}
func (*pollTracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}
func (*pollTracer) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData) {}

func (p *pollTracer) TraceBatchQuery(_ context.Context, _ *pgx.Conn, data pgx.TraceBatchQueryData) {
	if strings.HasPrefix(data.SQL, `SELECT EXISTS (SELECT FROM "warren_outbox" `) {
		p.last.Store(&data)
	}
}

// pages counts the pages that a statement touches.
func (s *shop) pages(statement *pgx.TraceBatchQueryData) int {
	var plans []struct {
		Plan struct {
			Hit  int `json:"Shared Hit Blocks"`
			Read int `json:"Shared Read Blocks"`
		}
	}
	s.Must(pgx.BeginFunc(s.Ctx, s.pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(s.Ctx, `SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off`)
		s.Must(err)
		return tx.QueryRow(s.Ctx, `EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) `+statement.SQL, statement.Args...).Scan(&plans)
	}))
	return plans[0].Plan.Hit + plans[0].Plan.Read
}

func TestASnapshotDoesNotMakePollsDearer(t *testing.T) {
	s := newShop(t)
	_, err := s.begin().Exec(s.Ctx, `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT count(*), txid_current() FROM warren_outbox`)
	s.Must(err)
	var polls pollTracer
	cfg := s.pool.Config()
	cfg.ConnConfig.Tracer = &polls
	s.pool, err = pgxpool.NewWithConfig(s.Ctx, cfg)
	s.Must(err)
	t.Cleanup(s.pool.Close)
	s.use(pgoutbox.Config{Stream: "s", Lease: lease})
	s.add(0, 10_000)
	relay := s.relay()
	s.awaitEmpty()
	testutil.Eventually(t, "a poll that passes over the deleted rows", func() bool {
		poll := polls.last.Load()
		return poll != nil && s.pages(poll) < 10
	})
	s.stop(relay)
}

func TestARowThatCommitsLateIsSentBeforeItsKeysNext(t *testing.T) {
	s := newShop(t)
	s.Declare("late", 3) // A key's lock is the whole database's, and other tests use those of s.
	s.use(pgoutbox.Config{Stream: "late", Lease: lease})
	relay := s.relay()
	late := s.begin()
	s.Must(s.outbox.Add(s.Ctx, late, streamtest.Numbered(0)))
	for n := 1; n <= 4; n++ {
		s.add(n, n+1)
		s.awaitEmpty()
		s.awaitRenewal()
	}
	s.Must(late.Commit(s.Ctx))
	s.add(5, 200)
	s.awaitEmpty()
	s.awaitRenewal()
	s.exec(`ALTER TABLE warren_outbox ALTER id RESTART`)
	s.add(200, 500)
	s.awaitEmpty()
	s.stop(relay)
	s.Stored("late").Exactly(t, 0, 500)
}

func (s *shop) awaitRenewal() {
	base := s.number(`SELECT base FROM warren_outbox_relays`)
	testutil.Eventually(s.T, "the lease to be renewed", func() bool { return s.number(`SELECT base FROM warren_outbox_relays`) > base })
}

func TestARoleWithTheDocumentedGrantsSetsUpAndRelays(t *testing.T) {
	s := newShop(t)
	var schema string
	s.Must(s.pool.QueryRow(s.Ctx, `SELECT current_schema()`).Scan(&schema))
	s.exec(`CREATE ROLE service LOGIN; GRANT USAGE ON SCHEMA ` + schema + ` TO service;
		GRANT SELECT, INSERT, DELETE ON warren_outbox TO service; GRANT SELECT, INSERT, UPDATE ON warren_outbox_relays TO service`)
	service := s.with("user=service dbname=postgres")
	s.Must(service.outbox.CreateTable(s.Ctx))
	service.add(0, 10)
	service.drain()
	s.Stored("s").Exactly(t, 0, 10)
}

func TestARelayOutlastsWhatPassesByItself(t *testing.T) {
	t.Parallel()
	switchTo := func(readOnly string) string {
		return `ALTER ROLE switched SET default_transaction_read_only = ` + readOnly + `; COMMIT; SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'switched'`
	}
	for name, trouble := range map[string]struct{ settings, begin, end string }{
		"a statement timeout": {"statement_timeout=100", `BEGIN; LOCK warren_outbox_relays`, `COMMIT`},
		"a switchover":        {"target_session_attrs=read-write user=switched dbname=postgres", switchTo("on"), switchTo("off")},
		"a widened column":    {"", `ALTER TABLE warren_outbox ALTER format TYPE int; ALTER TABLE warren_outbox_relays ALTER format TYPE int`, `SELECT`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			if strings.Contains(trouble.settings, "switched") {
				s.exec(`CREATE ROLE switched LOGIN SUPERUSER`)
			}
			relay := s.with(trouble.settings).relay()
			s.add(0, 10)
			s.awaitEmpty()
			c, err := s.pool.Acquire(s.Ctx)
			s.Must(err)
			defer c.Release()
			_, err = c.Exec(s.Ctx, trouble.begin)
			s.Must(err)
			s.add(10, 20)
			if trouble.settings != "" {
				select {
				case <-relay.Done:
					t.Fatal(relay.Wait())
				case <-time.After(4 * time.Second): // A relay bears any refusal for 3 s.
				}
			}
			_, err = c.Exec(s.Ctx, trouble.end)
			s.Must(err)
			s.awaitEmpty()
			s.stop(relay)
			s.Stored("s").Exactly(t, 0, 20)
		})
	}
}

// regions has a real broker, whose super stream s has binding keys.
func regions(t *testing.T) *shop {
	e := streamtest.Shared(t)
	s := shopOn(e, sharedDatabase(e))
	s.Must(topology.Delete(s.Ctx, s.Cluster, "s"))
	s.Must(topology.Declare(s.Ctx, s.Cluster, topology.Spec{Name: "s", BindingKeys: regionKeys}))
	return s
}

var regionKeys = []string{"eu", "us", "apac"}

func (s *shop) addRegions() {
	for _, key := range regionKeys {
		s.Must(s.commit(slices.Repeat([]superstream.Message{{Key: key, Body: []byte(key)}}, 2)...))
	}
}

func TestARowGoesToThePartitionBoundWithItsKey(t *testing.T) {
	s := regions(t)
	s.addRegions()
	s.drain()
	testutil.Equal(t, []int{s.Stored("s").Len()}, 6)
	for _, d := range s.Stored("s").All() {
		if d.Partition != "s-"+string(d.Body) {
			t.Errorf("the key %s is in %s", d.Body, d.Partition)
		}
	}
}
