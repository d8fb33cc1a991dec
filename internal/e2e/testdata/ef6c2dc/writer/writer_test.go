// Package writer stores data of every format that came with the release, and leaves its work unfinished.
package writer

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/pgtest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// A write is a publish frame's entries, or else a stored offset.
type write struct {
	Stream, Name string
	Offset       int64  `json:",omitempty"`
	Count        int    `json:",omitempty"`
	Entries      []byte `json:",omitempty"`
}

var (
	mu     sync.Mutex
	writes []write
	tables string
)

type recorder struct {
	net.Conn
	publishers map[uint8]write
}

func (r recorder) Write(p []byte) (int, error) {
	mu.Lock()
	defer mu.Unlock()
	for rest := p; len(rest) > 0; {
		frame := rest[:4+binary.BigEndian.Uint32(rest)]
		rest = rest[len(frame):]
		switch body := wire.NewReader(frame[8:]); wire.Key(binary.BigEndian.Uint16(frame[4:])) {
		case wire.DeclarePublisher:
			_, id := body.Uint32(), body.Uint8()
			r.publishers[id] = write{Name: body.Text(), Stream: body.Text()}
		case wire.Publish:
			w := r.publishers[body.Uint8()]
			w.Count, w.Entries = int(body.Uint32()), slices.Clone(frame[13:])
			writes = append(writes, w)
		case wire.StoreOffset:
			writes = append(writes, write{Name: body.Text(), Stream: body.Text(), Offset: int64(body.Uint64())})
		}
	}
	defer time.Sleep(5 * time.Millisecond) // The log then has the writes of all connections in this order.
	return r.Conn.Write(p)
}

type tracer struct{}

func (tracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}
func (tracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, q pgx.TraceQueryStartData) context.Context {
	if strings.Contains(q.SQL, "CREATE TABLE") {
		tables = q.SQL
	}
	return ctx
}

func save(e *streamtest.Env, name string, v any) {
	text, err := json.MarshalIndent(v, "", " ")
	e.Must(errors.Join(err, os.WriteFile("../"+name, append(text, '\n'), 0o644)))
}

func TestWrite(t *testing.T) {
	fake := fakecluster.New(t, fakecluster.Config{Listen: true})
	e := streamtest.OnFake(t, fake).With(superstream.Config{URLs: fake.URLs(), Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, address)
		return recorder{c, map[uint8]write{}}, err
	}})
	for name, partitions := range map[string]int{"orders": 1, "piped": 3, "relayed": 2} {
		e.Declare(name, partitions)
	}

	// A group that has a Start begins, and a named producer goes through a growth.
	e.Read(consumer.Config{Stream: "orders", Group: "late", Start: consumer.Next()})
	for _, end := range []int{120, 240} {
		p := e.Producer(producer.Config{Stream: "orders", Name: "nightly"})
		for n := range end {
			m := streamtest.Numbered(n)
			m.Sequence = uint64(n + 1)
			e.Must(p.Send(e.Ctx, m))
		}
		e.Must(p.Close(e.Ctx))
		if end == 120 {
			e.Must(fake.AddPartition("orders", "orders-1", "1"))
		}
	}
	e.Read(consumer.Config{Stream: "orders", Group: "billing", MaxMessages: 50}).Exactly(t, 0, 50)

	// A pipeline stores outputs with and without keys, and commits none of their inputs.
	uncommitted := errors.New("uncommitted")
	p, err := pipeline.New(e.Cluster, pipeline.Config{To: producer.Config{Stream: "piped"}, From: consumer.Config{
		Stream: "orders", Group: "pipe", MaxMessages: 100, CommitInterval: -1,
		BeforeCommit: func(context.Context, string, int64) error { return uncommitted },
	}})
	e.Must(err)
	streamtest.Fails(t, p.Run(e.Ctx, func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
		m := streamtest.Numbered(streamtest.Number(d))
		if streamtest.Number(d)%2 == 1 {
			m.Key = ""
		}
		return out.Send(ctx, m)
	}), uncommitted)

	// A relay stores a batch and does not delete its rows, and more rows follow.
	server, err := pgtest.New(e.Ctx)
	e.Must(err)
	defer server.Close()
	cfg, err := pgxpool.ParseConfig(server.URL)
	e.Must(err)
	cfg.ConnConfig.Tracer = tracer{}
	pool, err := pgxpool.NewWithConfig(e.Ctx, cfg)
	e.Must(err)
	defer pool.Close()
	outbox, err := pgoutbox.New(pool, pgoutbox.Config{Stream: "relayed"})
	e.Must(errors.Join(err, outbox.CreateTable(e.Ctx)))
	_, err = pool.Exec(e.Ctx, `CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE serialization_failure; END';
		CREATE TRIGGER refuse BEFORE DELETE ON warren_outbox FOR EACH ROW EXECUTE FUNCTION refuse()`)
	e.Must(err)
	add := func(from, to int) {
		for n := from; n < to; n++ {
			e.Must(pgx.BeginFunc(e.Ctx, pool, func(tx pgx.Tx) error { return outbox.Add(e.Ctx, tx, streamtest.Numbered(n)) }))
		}
	}
	add(0, 6)
	relay := testutil.Go(t, func(ctx context.Context) error { return outbox.Relay(ctx, e.Cluster) })
	testutil.Eventually(t, "the batch", func() bool { return e.Stored("relayed").Len() == 6 })
	relay.Cancel()
	e.Must(relay.Wait())
	add(6, 9)
	var messages, relays json.RawMessage
	e.Must(pool.QueryRow(e.Ctx, `SELECT (SELECT json_agg(o) FROM warren_outbox o), (SELECT json_agg(r) FROM warren_outbox_relays r)`).Scan(&messages, &relays))
	save(e, "outbox.json", map[string]any{"tables": tables, "messages": messages, "relays": relays})
	save(e, "writes.json", writes)

	program := filepath.Join(t.TempDir(), "warren")
	e.Must(exec.Command("go", "build", "-o", program, "../../../cmd/warren").Run())
	warren := func(args string) []byte {
		cmd := exec.Command(program, strings.Fields(args)...)
		cmd.Env = []string{"WARREN_CONTEXTS_FILE=../contexts.json"}
		out, err := cmd.Output()
		e.Must(err)
		return out
	}
	e.Must(os.WriteFile("../backup.jsonl", warren("consume relayed --until-end --json --url "+fake.URLs()[0]), 0o644))
	warren("context add prod --url rabbitmq-stream://ops@rabbit-1 --management-url http://ops@rabbit-1:15672")
	warren("context use prod")
}
