//go:build unix

package pgoutbox_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/telemetry"
)

func (s *shop) status() pgoutbox.Status {
	status, err := s.outbox.Status(s.Ctx)
	s.Must(err)
	return status
}

func TestStatusAndReadyFollowAnOutage(t *testing.T) {
	s := newShop(t)
	testutil.Equal(t, []pgoutbox.Status{s.status()}, pgoutbox.Status{Stream: "s"})
	testutil.Fails(t, s.outbox.Ready(), nil, "not running")
	s.add(0, 5)
	s.exec(`UPDATE warren_outbox SET added = added - interval '1 hour'`)
	if got := s.status(); got.Waiting != 5 || got.Age < time.Hour || got.Age > 2*time.Hour || got.Active {
		t.Errorf("before any relay, the status is %+v", got)
	}
	relay := s.relay()
	caughtUp := func() bool {
		return s.outbox.Ready() == nil && s.status() == pgoutbox.Status{Stream: "s", Active: true}
	}
	testutil.Eventually(t, "the relay to catch up", caughtUp)

	node := s.Fake.Nodes()[0]
	node.Kill()
	s.add(5, 7)
	testutil.Eventually(t, "the outage to show", func() bool { return errors.Is(s.outbox.Ready(), superstream.ErrUnavailable) })
	testutil.Equal(t, []int64{s.status().Waiting}, 2)
	node.Start()
	testutil.Eventually(t, "the relay to recover", caughtUp)
	s.stop(relay)
	testutil.Fails(t, s.outbox.Ready(), nil, "not running")
}

func TestAddSQLWritesWhatAddDoes(t *testing.T) {
	s := newShop(t)
	url := s.pool.Config().ConnConfig
	db, err := sql.Open("pgx", "user=postgres host="+url.Host+" search_path="+url.RuntimeParams["search_path"])
	s.Must(err)
	defer db.Close()
	messages := []superstream.Message{streamtest.Numbered(0), {Key: "a,b\x00", Body: make([]byte, 200)}, streamtest.Numbered(1)}
	for _, end := range []func(*sql.Tx) error{(*sql.Tx).Rollback, (*sql.Tx).Commit} {
		tx, err := db.BeginTx(s.Ctx, nil)
		s.Must(err)
		testutil.Fails(t, s.outbox.AddSQL(s.Ctx, tx, superstream.Message{}), producer.ErrInvalidMessage, "no key")
		s.Must(s.outbox.AddSQL(s.Ctx, tx, messages...))
		var locks int
		s.Must(tx.QueryRow(`SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()`).Scan(&locks))
		testutil.Equal(t, []int{locks}, 3)
		s.Must(end(tx))
	}
	s.Must(s.commit(messages...))
	s.await("both ways to store the same", `SELECT cardinality(m) = 6 AND m[1:3] = m[4:6] FROM (SELECT array_agg(message ORDER BY id) m FROM warren_outbox) rows`)
	s.drain()
	testutil.Equal(t, []int{s.Stored("s").Len()}, 6)
	testutil.Fails(t, s.outbox.AddSQL(s.Ctx, nil), superstream.ErrConfig, "nil")
}

func TestTheTraceGoesFromAddToTheConsumer(t *testing.T) {
	s := newShop(t)
	traces := sdktrace.NewTracerProvider()
	tel, err := telemetry.New(telemetry.Config{TracerProvider: traces})
	s.Must(err)
	s.use(pgoutbox.Config{Stream: "s", Middleware: []producer.Middleware{tel.Outbox("s")}})
	ctx, request := traces.Tracer("test").Start(s.Ctx, "request")
	messages := []superstream.Message{streamtest.Numbered(0)}
	s.Must(pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return s.outbox.Add(ctx, tx, messages...) }))
	if messages[0].Properties != nil {
		t.Error("Add has changed the caller's message")
	}
	s.drain()

	var handled testutil.List[trace.TraceID]
	cfg := consumer.Config{Stream: "s", StopAtEnd: true}
	tel.Consumer(&cfg)
	s.Must(s.Consumer(cfg).Run(s.Ctx, func(ctx context.Context, _ *superstream.Delivery) error {
		handled.Add(trace.SpanContextFromContext(ctx).TraceID())
		return nil
	}))
	testutil.Equal(t, handled.All(), request.SpanContext().TraceID())
}
