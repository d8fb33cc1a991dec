//go:build unix

package e2e

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net"
	"path/filepath"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/internal/testutil/checkout"
	"github.com/warren/warren/internal/testutil/pgtest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/pgoffsets"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

const releaseData = "testdata/157c5ca/"

// asReleased returns a broker whose streams are as the release left them. It
// sends the release's own frames over a connection that is logged in.
func asReleased(t *testing.T) *streamtest.Env {
	e := streamtest.Shared(t)
	for name, partitions := range map[string]int{"orders": 2, "ledger": 0, "rich": 0, "packed": 0, "dead": 0, "ingested": 0} {
		e.Declare(name, partitions)
	}
	var frames [][]byte
	e.Must(json.Unmarshal([]byte(checkout.Read(t, releaseData+"frames.json")), &frames))
	var socket atomic.Pointer[net.Conn]
	replay := e.With(superstream.Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, address)
		socket.Store(&c)
		return c, err
	}})
	const unawaited = 1 << 30 // a correlation id
	send := func(keys ...wire.Key) error {
		for _, frame := range frames {
			key := wire.Key(binary.BigEndian.Uint16(frame[4:]))
			if !slices.Contains(keys, key) {
				continue
			}
			if key == wire.DeclarePublisher { // Its id may be that of an earlier one.
				free, _ := wire.Begin(nil, wire.DeletePublisher).Uint32(unawaited).Uint8(frame[12]).Finish()
				wire.SetCorrelation(frame, unawaited)
				frame = append(free, frame...)
			}
			if _, err := (*socket.Load()).Write(frame); err != nil {
				return err
			}
		}
		return nil
	}
	e.Must(access.Pool(replay.Cluster).Aside(e.Ctx, 1, func(c *conn.Conn) error {
		e.Must(send(wire.DeclarePublisher, wire.Publish))
		for stream, n := range map[string]int{"orders": 20, "ledger": 10, "rich": 1, "packed": 15, "dead": 1, "ingested": 2} {
			testutil.Eventually(t, "the messages of "+stream, func() bool { return e.Stored(stream).Len() == n })
		}
		return errors.Join(send(wire.StoreOffset), c.Sync(e.Ctx))
	}))
	testutil.Eventually(t, "the offsets", func() bool {
		return e.Lag("ledger", "billing")[0].Stored && e.Lag("orders", "late")[0].Stored && e.Lag("orders", "late")[1].Stored
	})
	return e
}

func TestReleasedMessagesRead(t *testing.T) {
	e := asReleased(t)
	e.Stored("packed").Exactly(t, 0, 15)
	want := superstream.Message{Key: "客户", HasKey: true, Body: []byte("body"), FilterValue: "eu", Properties: &superstream.Properties{
		MessageID: "m1", ContentType: "text/plain", CreationTime: time.UnixMilli(1_700_000_000_123).UTC(),
		Headers: map[string]any{"n": int64(7), "b": []byte{1}}, Annotations: map[string]any{"x-note": "kept", "x-stream-filter-value": "eu"},
	}}
	if got, err := e.Read(consumer.Config{Stream: "rich", Filter: []string{"eu"}}).All()[0].Message(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v with %+v, and error %v", got, got.Properties, err)
	}
	letter, err := e.Stored("dead").All()[0].Message()
	e.Must(err)
	if h := letter.Properties.Headers; letter.Key != want.Key || h["x-failed-partition"] != "rich" || h["x-failed-offset"] != int64(0) {
		t.Errorf("the dead letter is %+v, with headers %v", letter, h)
	}
}

func TestReleasedOffsetsAndSequencesHold(t *testing.T) {
	e := asReleased(t)
	e.Read(consumer.Config{Stream: "ledger", Group: "billing"}).Exactly(t, 4, 10)

	p := e.Producer(producer.Config{Stream: "orders", Name: "nightly"})
	for n := range 30 {
		m := streamtest.Numbered(n)
		m.Sequence = uint64(n + 1)
		e.Must(p.Send(e.Ctx, m))
	}
	e.Must(p.Close(e.Ctx))
	e.Stored("orders").Exactly(t, 0, 30)

	// The group's note says that it began with two partitions, so it reads all of a third.
	e.Declare("orders-2", 0)
	c := amqptest.New(t, e.Broker, 0)
	c.Must(c.Channel().QueueBind("orders-2", "2", "orders", false, queue.Table{"x-stream-partition-order": 2}))
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "orders", Partitions: 3}))
	e.Fill("orders-2", 30, 35)
	e.Read(consumer.Config{Stream: "orders", Group: "late", Start: consumer.Next()}).Exactly(t, 20, 35)
}

func TestReleasedIngestedIDsAreKnown(t *testing.T) {
	e := asReleased(t)
	c := amqptest.New(t, e.Broker, 0)
	c.Queue("inbox", nil)
	c.Put("inbox", "0", "1", "2")
	in, err := shovel.NewIngest(shovel.IngestConfig{
		Reader:  queue.ReaderConfig{Connection: queue.Connection{URL: c.URL}, Sources: []queue.Source{{Queue: "inbox"}}},
		Cluster: superstream.Config{URLs: e.Broker.URLs()}, Producer: producer.Config{Stream: "ingested"}, Deduplicate: queue.ByMessageID,
	})
	e.Must(err)
	ctx, stop := context.WithCancel(e.Ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- in.Run(ctx) }()
	testutil.Eventually(t, "the new message", func() bool { return slices.Contains(e.Stored("ingested").Numbers(), 2) })
	stop()
	e.Must(<-ended)
	e.Stored("ingested").Exactly(t, 0, 3)
}

func TestTheReleasedOffsetsTableOpens(t *testing.T) {
	e := asReleased(t)
	var dump struct {
		Table string
		Rows  json.RawMessage
	}
	e.Must(json.Unmarshal([]byte(checkout.Read(t, releaseData+"postgres.json")), &dump))
	url, stop, err := pgtest.Start(e.Ctx)
	e.Must(err)
	defer stop()
	pool, err := pgxpool.New(e.Ctx, url)
	e.Must(err)
	defer pool.Close()
	_, err = pool.Exec(e.Ctx, dump.Table)
	e.Must(err)
	_, err = pool.Exec(e.Ctx, "INSERT INTO warren_offsets SELECT * FROM json_populate_recordset(NULL::warren_offsets, $1)", dump.Rows)
	e.Must(err)

	store, err := pgoffsets.New(pool, pgoffsets.Config{})
	e.Must(err)
	var got []int
	e.Must(e.Consumer(consumer.Config{Stream: "ledger", Group: "books", Store: store, StopAtEnd: true}).RunBatch(e.Ctx,
		store.Handler(func(_ context.Context, _ pgx.Tx, batch []superstream.Delivery) error {
			for i := range batch {
				got = append(got, streamtest.Number(&batch[i]))
			}
			return nil
		})))
	if !slices.Equal(got, []int{6, 7, 8, 9}) {
		t.Errorf("the group went on with %v", got)
	}
}

// scratch copies one of the release's files to where it may be changed.
func scratch(t *testing.T, name string) string {
	path := filepath.Join(t.TempDir(), name)
	checkout.Write(t, path, checkout.Read(t, releaseData+name))
	return path
}

func TestTheReleasedStateFileOpens(t *testing.T) {
	m, err := shovel.NewManager(shovel.ManagerConfig{StateFile: scratch(t, "shovels.json")})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	if d, err := m.Get("shop", "orders"); err != nil || d.SrcQueue != "orders" || d.DestSuperStream != "orders" || d.DestKey != "field:id" {
		t.Errorf("got %+v, %v", d, err)
	}
}

func TestReleasedConfigAndWindowFilesOpen(t *testing.T) {
	c := amqptest.New(t, streamtest.Shared(t).Broker, 0)
	program, env := checkout.Build(t, "cmd/warren"), []string{"BROKER=" + c.URL, "WINDOW=" + scratch(t, "window")}
	input := filepath.Join(t.TempDir(), "users.jsonl")
	checkout.Write(t, input, `{"id":1}`+"\n"+`{"id":2,"tags":["a"],"address":{"zip":"7"}}`) // The window has the first.
	checkout.Run(t, releaseData, env, program, "queue", "publish", input, "--config", "ingest.yaml")
	const want = `{"table":"people","row":{"address":{"zip":7},"id":2,"tags":["a"]}}` + "\n"
	if got := checkout.Run(t, releaseData, env, program, "queue", "ingest", "--config", "ingest.yaml", "--until-idle", "2s"); got != want {
		t.Errorf("ingest printed %q", got)
	}
	c.Queue("from", nil)
	c.Put("from", "1")
	checkout.Run(t, releaseData, env, program, "shovel", "run", "--config", "shovels.yaml")
	if d := c.Get("to"); d.AppId != "moved" {
		t.Errorf("the shovel moved %+v", d)
	}
}
