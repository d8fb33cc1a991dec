// Package writer stores data of every format with the code that it is built with.
package writer

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/internal/testutil/pgtest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/pgoffsets"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
)

var (
	mu     sync.Mutex
	frames [][]byte
	table  string
)

type recorder struct{ net.Conn }

func (r recorder) Write(p []byte) (int, error) {
	mu.Lock()
	for rest := p; len(rest) > 0; {
		frame := rest[:4+binary.BigEndian.Uint32(rest)]
		rest = rest[len(frame):]
		switch wire.Key(binary.BigEndian.Uint16(frame[4:])) {
		case wire.DeclarePublisher, wire.Publish, wire.StoreOffset:
			frames = append(frames, bytes.Clone(frame))
		}
	}
	mu.Unlock()
	return r.Conn.Write(p)
}

type tracer struct{}

func (tracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}
func (tracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, q pgx.TraceQueryStartData) context.Context {
	if strings.HasPrefix(q.SQL, "CREATE TABLE") {
		table = q.SQL
	}
	return ctx
}

func save(e *streamtest.Env, name string, v any) {
	text, err := json.MarshalIndent(v, "", " ")
	e.Must(errors.Join(err, os.WriteFile("../"+name, append(text, '\n'), 0o644)))
}

func TestWrite(t *testing.T) {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, address)
		return recorder{c}, err
	}
	e := streamtest.Shared(t).With(superstream.Config{Dial: dial})
	for name, partitions := range map[string]int{"orders": 2, "ledger": 0, "rich": 0, "packed": 0, "dead": 0, "ingested": 0} {
		e.Declare(name, partitions)
	}
	p := e.Producer(producer.Config{Stream: "orders", Name: "nightly"})
	for n := range 20 {
		m := streamtest.Numbered(n)
		m.Sequence = uint64(n + 1)
		e.Must(p.Send(e.Ctx, m))
	}
	e.Must(p.Close(e.Ctx))
	e.Fill("ledger", 0, 10)
	for i, compression := range []producer.Compression{producer.NoCompression, producer.Gzip, producer.Snappy, producer.LZ4, producer.Zstd} {
		p := e.Producer(producer.Config{Stream: "packed", Compression: compression, SubEntrySize: 10})
		e.Send(p, 3*i, 3*i+3)
		e.Must(p.Close(e.Ctx))
	}
	e.Must(e.Producer(producer.Config{Stream: "rich"}).SendWait(e.Ctx, superstream.Message{
		Key: "客户", Body: []byte("body"), FilterValue: "eu",
		Properties: &superstream.Properties{
			MessageID: "m1", ContentType: "text/plain", CreationTime: time.UnixMilli(1_700_000_000_123).UTC(),
			Headers: map[string]any{"n": int64(7), "b": []byte{1}}, Annotations: map[string]any{"x-note": "kept"},
		},
	}))
	failing := consumer.Config{Stream: "rich", StopAtEnd: true, OnFailure: consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "dead"}}
	e.Must(e.Consumer(failing).Run(e.Ctx, func(context.Context, *superstream.Delivery) error { return errors.New("refused") }))

	c := amqptest.New(t, e.Broker, 0)
	c.Queue("inbox", nil)
	c.Put("inbox", "0", "1")
	in, err := shovel.NewIngest(shovel.IngestConfig{
		Reader:  queue.ReaderConfig{Connection: queue.Connection{URL: c.URL}, Sources: []queue.Source{{Queue: "inbox"}}, IdleTimeout: 2 * time.Second},
		Cluster: superstream.Config{URLs: e.Broker.URLs(), Dial: dial}, Producer: producer.Config{Stream: "ingested"}, Deduplicate: queue.ByMessageID,
	})
	e.Must(err)
	if err := in.Run(e.Ctx); !errors.Is(err, queue.ErrIdle) {
		e.Must(err)
	}

	e.Read(consumer.Config{Stream: "ledger", Group: "billing", MaxMessages: 4}).Exactly(t, 0, 4)
	e.Read(consumer.Config{Stream: "orders", Group: "late", Start: consumer.Next()}).Exactly(t, 0, 0)

	url, stop, err := pgtest.Start(e.Ctx)
	e.Must(err)
	defer stop()
	cfg, err := pgxpool.ParseConfig(url)
	e.Must(err)
	cfg.ConnConfig.Tracer = tracer{}
	pool, err := pgxpool.NewWithConfig(e.Ctx, cfg)
	e.Must(err)
	defer pool.Close()
	store, err := pgoffsets.New(pool, pgoffsets.Config{})
	e.Must(errors.Join(err, store.CreateTable(e.Ctx)))
	e.Must(e.Consumer(consumer.Config{Stream: "ledger", Group: "books", Store: store, MaxMessages: 6}).RunBatch(e.Ctx,
		store.Handler(func(context.Context, pgx.Tx, []superstream.Delivery) error { return nil })))
	var rows json.RawMessage
	e.Must(pool.QueryRow(e.Ctx, "SELECT json_agg(o) FROM warren_offsets o").Scan(&rows))
	save(e, "postgres.json", map[string]any{"table": table, "rows": rows})
	save(e, "frames.json", frames)

	m, err := shovel.NewManager(shovel.ManagerConfig{StateFile: "../shovels.json"})
	e.Must(err)
	_, err = m.Put(e.Ctx, "shop", "orders", shovel.Definition{
		SrcURI: []string{"amqp://127.0.0.1:1"}, SrcQueue: "orders", DestURI: []string{"rabbitmq-stream://127.0.0.1:1"}, DestSuperStream: "orders", DestKey: "field:id",
	})
	m.Close()
	e.Must(errors.Join(err, os.Remove("../shovels.json.lock")))

	program := filepath.Join(t.TempDir(), "warren")
	e.Must(exec.Command("go", "build", "-o", program, "../../../cmd/warren").Run())
	c.Queue("from", nil)
	c.Put("from", "1")
	for _, args := range []string{"queue publish --config ../ingest.yaml", "queue ingest --until-idle 2s --config ../ingest.yaml", "shovel run --config ../shovels.yaml"} {
		cmd := exec.Command(program, strings.Fields(args)...)
		cmd.Env, cmd.Stdin = []string{"BROKER=" + c.URL, "WINDOW=../window"}, strings.NewReader(`{"id":1}`)
		out, err := cmd.CombinedOutput()
		t.Logf("%s", out)
		e.Must(err)
	}
}
