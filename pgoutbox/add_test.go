//go:build unix

package pgoutbox_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func TestAMessageIsStoredAsAProducerWouldStoreIt(t *testing.T) {
	s := newShop(t)
	s.Declare("plain", 0)
	s.Declare("direct", 0)
	s.use(pgoutbox.Config{Stream: "plain", Table: `odd "name"; --`})
	s.Must(s.outbox.CreateTable(s.Ctx))
	messages := []superstream.Message{
		{Key: "k", Body: []byte("plain")},
		{HasKey: true},
		{Key: "\xff\x00", Body: bytes.Repeat([]byte{0, 255}, 499_000)},
		{Key: "k", FilterValue: "north", Body: []byte("filtered")},
		{Key: "k", Body: []byte("{}"), Properties: &superstream.Properties{ContentType: "application/json", MessageID: "m-1", Headers: map[string]any{"n": int32(7)}}},
	}
	s.Must(s.commit(messages...))
	relay := s.relay()
	s.await("the outbox to empty", `NOT EXISTS (SELECT FROM "odd ""name""; --")`)
	s.stop(relay)
	p := s.Producer(producer.Config{Stream: "direct"})
	for _, msg := range messages {
		s.Must(p.SendWait(s.Ctx, msg))
	}
	raw := func(log *streamtest.Log) (all []string) {
		for _, d := range log.All() {
			all = append(all, string(d.Raw))
		}
		return all
	}
	testutil.Equal(t, raw(s.Stored("plain")), raw(s.Stored("direct"))...)
	testutil.Equal(t, raw(s.Read(consumer.Config{Stream: "plain", Filter: []string{"north"}})), raw(s.Stored("direct"))[3])
}

func TestAKeysTransactionsTakeTurnsAndOthersPass(t *testing.T) {
	s := newShop(t)
	s.relay()
	message := func(key, body string) superstream.Message { return superstream.Message{Key: key, Body: []byte(body)} }
	second, first, undone := s.begin(), s.begin(), s.begin()
	s.Must(s.outbox.Add(s.Ctx, first, message("slow", "1")))
	s.Must(s.outbox.Add(s.Ctx, undone, message("undone", "9")))
	waiting := testutil.Go(t, func(ctx context.Context) error { return s.outbox.Add(ctx, second, message("slow", "2")) })
	s.await("the second to wait for the first", fmt.Sprintf(`cardinality(pg_blocking_pids(%d)) > 0`, second.Conn().PgConn().PID()))
	s.Must(s.commit(message("quick", "0"))) // Its id is above the first's.
	s.awaitEmpty()
	testutil.Equal(t, s.Stored("s").Numbers(), 0)
	s.Must(undone.Rollback(s.Ctx))
	s.Must(first.Commit(s.Ctx))
	s.Must(waiting.Wait())
	s.Must(second.Commit(s.Ctx))
	s.awaitEmpty()
	testutil.Equal(t, slices.DeleteFunc(s.Stored("s").Numbers(), func(n int) bool { return n == 0 }), 1, 2)
}

func TestAddRefusesWhatCouldNeverBeSent(t *testing.T) {
	s := newShop(t)
	tx := s.begin()
	add := func(msg superstream.Message) error { return s.outbox.Add(s.Ctx, tx, streamtest.Numbered(1), msg) }
	testutil.Fails(t, add(superstream.Message{Key: "k", Body: make([]byte, 1_000_000)}), producer.ErrTooLarge, "MaxMessageBytes")
	testutil.Fails(t, add(superstream.Message{}), producer.ErrInvalidMessage, "Key")
	testutil.Fails(t, add(superstream.Message{Key: "k", Sequence: 1}), producer.ErrInvalidMessage, "Sequence")
	testutil.Fails(t, add(superstream.Message{Key: "k", FilterValue: strings.Repeat("x", 256)}), producer.ErrInvalidMessage, "255")
	testutil.Fails(t, add(superstream.Message{Key: "k", Properties: &superstream.Properties{Headers: map[string]any{"c": t}}}), producer.ErrInvalidMessage, "properties")
	s.Must(s.outbox.Add(s.Ctx, tx))
	s.Must(s.outbox.Add(s.Ctx, tx, streamtest.Numbered(0)))
	s.Must(tx.Commit(s.Ctx))
	s.drain()
	s.Stored("s").Exactly(t, 0, 1)
}

func TestSetUpMistakesAreNamed(t *testing.T) {
	s := newShop(t)
	for field, cfg := range map[string]pgoutbox.Config{
		"Stream":          {},
		"Table":           {Stream: "s", Table: strings.Repeat("t", 57)},
		"Schema":          {Stream: "s", Schema: "\x00"},
		"MaxMessageBytes": {Stream: "s", MaxMessageBytes: -1},
		"PollInterval":    {Stream: "s", PollInterval: time.Minute},
		"Lease":           {Stream: "s", Lease: -1},
	} {
		_, err := pgoutbox.New(s.pool, cfg)
		testutil.Fails(t, err, superstream.ErrConfig, field)
	}
	_, err := pgoutbox.New(nil, pgoutbox.Config{Stream: "s"})
	testutil.Fails(t, err, superstream.ErrConfig, "pool")
	testutil.Fails(t, s.outbox.Add(s.Ctx, nil), superstream.ErrConfig, "transaction")
	testutil.Fails(t, s.outbox.Relay(s.Ctx, nil), nil, "cluster")

	s.use(pgoutbox.Config{Stream: "missing", Table: "other"})
	testutil.Fails(t, s.commit(streamtest.Numbered(0)), superstream.ErrNotFound, "CreateTable")
	testutil.Fails(t, s.relay().Wait(), superstream.ErrNotFound, "CreateTable")
	var instances sync.WaitGroup
	for range 4 {
		instances.Go(func() {
			if err := s.outbox.CreateTable(s.Ctx); err != nil {
				t.Error(err)
			}
		})
	}
	instances.Wait()
	testutil.Fails(t, s.relay().Wait(), superstream.ErrNotFound, "missing")
}

// Rows of format 1 must be relayed by every release, and its writers' locks be the same.
func TestFormat1IsRelayedAndLaterOnesAreRefused(t *testing.T) {
	s := newShop(t)
	const zero = `'\x005372c10b02a305782d6b6579a1016b005375a00130'` // the key k, and the body 0
	s.exec(`INSERT INTO warren_outbox (token, format, stream, message) VALUES (77, 1, 's', ` + zero + `), (78, 2, 's', '');
		INSERT INTO warren_outbox_relays VALUES ('s', 1, 'name', 'gone', now(), 40, '{1}', '{77}')`)
	testutil.Fails(t, s.relay().Wait(), superstream.ErrUnsupported, `"warren_outbox"`, "upgrade")
	testutil.Equal(t, s.Stored("s").Numbers(), 0)
	s.exec(`UPDATE warren_outbox_relays SET format = 2`)
	testutil.Fails(t, s.relay().Wait(), superstream.ErrUnsupported, `"warren_outbox_relays"`, "upgrade")

	s.Must(s.outbox.Add(s.Ctx, s.begin(), superstream.Message{Key: "format"}))
	testutil.Equal(t, []int{s.number(`SELECT pg_try_advisory_xact_lock(7471577700640260053)::int`)}, 0)
}
