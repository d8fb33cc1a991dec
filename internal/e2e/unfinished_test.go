package e2e

import (
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/checkout"
	"github.com/warren/warren/internal/testutil/pgtest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// unfinishedData is what a release stored of work that it did not finish.
const unfinishedData = "testdata/ef6c2dc/"

// recorded is a publish frame's entries, or else a stored offset. It sends itself once.
type recorded struct {
	Stream, Name string
	Offset       int64
	Count        int
	Entries      []byte

	unanswered int
	answered   chan error
}

func (r *recorded) Fill(dst []byte, _, _ int) ([]byte, conn.Filled) {
	r.unanswered = r.Count
	return append(dst, r.Entries...), conn.Filled{Entries: r.Count}
}

func (r *recorded) Confirm(ids wire.IDs) {
	if r.unanswered -= ids.Len(); r.unanswered == 0 {
		r.answered <- nil
	}
}

func (r *recorded) Reject(_ uint64, err error) { r.answered <- err }

// asUnfinished returns a broker whose streams are as that release left them, offset for offset.
func asUnfinished(t *testing.T) *streamtest.Env {
	e := streamtest.Shared(t)
	for name, partitions := range map[string]int{"orders": 2, "piped": 3, "relayed": 2} {
		e.Declare(name, partitions)
	}
	var writes []*recorded
	e.Must(json.Unmarshal([]byte(checkout.Read(t, unfinishedData+"writes.json")), &writes))
	for _, w := range writes {
		e.Must(access.Pool(e.Cluster).AtLeader(e.Ctx, w.Stream, conn.Publishing, func(a *conn.Attachment) error {
			if w.Count == 0 {
				return a.StoreOffset(e.Ctx, w.Name, w.Stream, w.Offset)
			}
			w.answered = make(chan error, w.Count)
			publisher, err := a.Publish(w.Name, w)
			if err != nil {
				return err
			}
			publisher.Wake()
			return <-w.answered
		}))
	}
	return e
}

func TestAReleasesUnfinishedWorkIsFinishedOnce(t *testing.T) {
	e := asUnfinished(t)
	p := e.Producer(producer.Config{Stream: "orders", Name: "nightly"})
	e.Load(p, 0, 300)
	e.Must(p.Close(e.Ctx))
	var log streamtest.Log
	e.Must(e.Consumer(consumer.Config{Stream: "orders", StopAtEnd: true}).Run(e.Ctx, func(ctx context.Context, d *superstream.Delivery) error {
		if d.Partition == "orders-0" { // Only the barrier keeps the other from overtaking it.
			time.Sleep(time.Millisecond)
		}
		return log.Handle(ctx, d)
	}))
	log.Exactly(t, 0, 300)
	e.Read(consumer.Config{Stream: "orders", Group: "billing"}).Exactly(t, 50, 300)
	e.Read(consumer.Config{Stream: "orders", Group: "late", Start: consumer.Next()}).Exactly(t, 0, 300)

	stage, err := pipeline.New(e.Cluster, pipeline.Config{From: consumer.Config{Stream: "orders", Group: "pipe", StopAtEnd: true}, To: producer.Config{Stream: "piped"}})
	e.Must(err)
	e.Must(stage.Run(e.Ctx, func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
		msg := streamtest.Numbered(streamtest.Number(d))
		if streamtest.Number(d)%2 == 1 {
			msg.Key = ""
		}
		return out.Send(ctx, msg)
	}))
	testutil.Equal(t, slices.Sorted(slices.Values(e.Stored("piped").Numbers())), slices.Sorted(slices.Values(log.Numbers()))...)

	finishOutbox(e)
	e.Stored("relayed").Exactly(t, 0, 9)
}

func finishOutbox(e *streamtest.Env) {
	var dump struct {
		Tables           string
		Messages, Relays json.RawMessage
	}
	e.Must(json.Unmarshal([]byte(checkout.Read(e.T, unfinishedData+"outbox.json")), &dump))
	database, err := pgtest.New(e.Ctx)
	e.Must(err)
	defer database.Close()
	pool, err := pgxpool.New(e.Ctx, database.URL)
	e.Must(err)
	defer pool.Close()
	_, err = pool.Exec(e.Ctx, dump.Tables)
	e.Must(err)
	_, err = pool.Exec(e.Ctx, `WITH r AS (INSERT INTO warren_outbox_relays SELECT * FROM json_populate_recordset(NULL::warren_outbox_relays, $2))
		INSERT INTO warren_outbox OVERRIDING SYSTEM VALUE SELECT * FROM json_populate_recordset(NULL::warren_outbox, $1)`, dump.Messages, dump.Relays)
	e.Must(err)
	outbox, err := pgoutbox.New(pool, pgoutbox.Config{Stream: "relayed"})
	e.Must(err)
	relay := testutil.Go(e.T, func(ctx context.Context) error { return outbox.Relay(ctx, e.Cluster) })
	testutil.Eventually(e.T, "the outbox to empty", func() (empty bool) {
		e.Must(pool.QueryRow(e.Ctx, `SELECT NOT EXISTS (SELECT FROM warren_outbox)`).Scan(&empty))
		return empty
	})
	relay.Cancel()
	e.Must(relay.Wait())
}

func TestAReleasesContextsAndBackupOpen(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("restored", 2)
	program, contexts := checkout.Build(t, "cmd/warren"), filepath.Join(t.TempDir(), "contexts.json")
	checkout.Write(t, contexts, checkout.Read(t, unfinishedData+"contexts.json"))
	if out := checkout.Run(t, unfinishedData, []string{"WARREN_CONTEXTS_FILE=" + contexts}, program, "context", "list"); !strings.Contains(out, "prod") || !strings.Contains(out, "rabbit-1") {
		t.Errorf("the contexts are %q", out)
	}
	checkout.Run(t, unfinishedData, []string{"WARREN_URL=" + e.Broker.URL()}, program, "produce", "restored", "backup.jsonl", "--json")
	e.Stored("restored").Exactly(t, 0, 6)
}
