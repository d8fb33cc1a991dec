//go:build unix

package pgoutbox_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/pgtest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/superstream"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// lease is short, so that a dead relay is soon replaced, and a slow one now and then.
const lease = 300 * time.Millisecond

// shop is a database with an outbox for the stream s.
type shop struct {
	*streamtest.Env
	url    string
	pool   *pgxpool.Pool
	outbox *pgoutbox.Outbox
}

// database is a server that the tests which run at one time share.
var database struct {
	sync.Mutex
	*pgtest.Server
	users   int
	schemas atomic.Int64
}

func sharedDatabase(e *streamtest.Env) string {
	database.Lock()
	defer database.Unlock()
	if database.users == 0 {
		server, err := pgtest.New(e.Ctx)
		e.Must(err)
		database.Server = server
	}
	database.users++
	e.T.Cleanup(func() {
		database.Lock()
		defer database.Unlock()
		database.users--
		if database.users == 0 {
			database.Close()
		}
	})
	return database.URL
}

func onFake(t *testing.T) *streamtest.Env {
	if testing.Short() {
		t.Skip("it needs PostgreSQL")
	}
	t.Parallel()
	return streamtest.OnFake(t, fakecluster.New(t, fakecluster.Config{Nodes: 1, Listen: true}))
}

// newShop has a real database, and the fake cluster.
func newShop(t *testing.T) *shop {
	e := onFake(t)
	return shopOn(e, sharedDatabase(e))
}

// shopOn works in a schema of its own.
func shopOn(e *streamtest.Env, url string) *shop {
	schema := fmt.Sprint("shop", database.schemas.Add(1))
	s := &shop{Env: e, url: url + " pool_max_conns=12 search_path=" + schema}
	pool, err := pgxpool.New(e.Ctx, s.url)
	e.Must(err)
	e.T.Cleanup(pool.Close)
	s.pool = pool
	s.exec(`CREATE SCHEMA ` + schema)
	s.use(pgoutbox.Config{Stream: "s", Lease: lease})
	s.Must(s.outbox.CreateTable(s.Ctx))
	s.Declare("s", 3)
	return s
}

func (s *shop) use(cfg pgoutbox.Config) {
	outbox, err := pgoutbox.New(s.pool, cfg)
	s.Must(err)
	s.outbox = outbox
}

func (s *shop) exec(sql string) {
	s.T.Helper()
	_, err := s.pool.Exec(s.Ctx, sql)
	s.Must(err)
}

func (s *shop) number(sql string) (n int) {
	s.T.Helper()
	s.Must(s.pool.QueryRow(s.Ctx, sql).Scan(&n))
	return n
}

func (s *shop) begin() pgx.Tx {
	tx, err := s.pool.Begin(s.Ctx)
	s.Must(err)
	s.T.Cleanup(func() { _ = tx.Rollback(context.WithoutCancel(s.Ctx)) })
	return tx
}

func (s *shop) commit(messages ...superstream.Message) error {
	return pgx.BeginFunc(s.Ctx, s.pool, func(tx pgx.Tx) error { return s.outbox.Add(s.Ctx, tx, messages...) })
}

// add commits the messages numbered from from to before to.
func (s *shop) add(from, to int) {
	s.T.Helper()
	var messages []superstream.Message
	for n := from; n < to; n++ {
		messages = append(messages, streamtest.Numbered(n))
	}
	s.Must(s.commit(messages...))
}

func (s *shop) relay() *testutil.Task {
	outbox := s.outbox
	return testutil.Go(s.T, func(ctx context.Context) error { return outbox.Relay(ctx, s.Cluster) })
}

func (s *shop) stop(relay *testutil.Task) {
	s.T.Helper()
	relay.Cancel()
	s.Must(relay.Wait())
}

func (s *shop) await(what, sql string) {
	s.T.Helper()
	testutil.Eventually(s.T, what, func() bool { return s.number(`SELECT (`+sql+`)::int`) == 1 })
}

func (s *shop) awaitEmpty() {
	s.T.Helper()
	s.await("the outbox to empty", `NOT EXISTS (SELECT FROM warren_outbox)`)
}

// drain runs a relay until the outbox is empty.
func (s *shop) drain() {
	s.T.Helper()
	relay := s.relay()
	s.awaitEmpty()
	s.stop(relay)
}

// strand has a relay store the numbered messages, and fail before it deletes their rows.
func (s *shop) strand(from, to int) {
	s.T.Helper()
	s.exec(`CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE serialization_failure; END';
		CREATE TRIGGER refuse BEFORE DELETE ON warren_outbox FOR EACH ROW EXECUTE FUNCTION refuse()`)
	s.add(from, to)
	relay := s.relay()
	testutil.Eventually(s.T, "the batch to be stored", func() bool { return s.Stored("s").Len() >= to })
	s.stop(relay)
	s.exec(`DROP TRIGGER refuse ON warren_outbox`)
}
