//go:build unix

package pgoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/superstream"
)

// courier is a relay. It prints a line for each confirm.
var courier = testutil.NewRole("courier", func(args []string) error {
	ctx := context.Background()
	cluster, err := superstream.Connect(ctx, superstream.Config{
		URLs: args[:1], Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		Hooks: superstream.Hooks{Confirmed: func(superstream.ConfirmEvent) { fmt.Println("confirmed") }},
	})
	if err != nil {
		return err
	}
	pool, err := pgxpool.New(ctx, args[1])
	if err != nil {
		return err
	}
	outbox, err := pgoutbox.New(pool, pgoutbox.Config{Stream: "s", Lease: lease})
	if err != nil {
		return err
	}
	return outbox.Relay(ctx, cluster)
})

// write runs transactions until it is told to stop. Each adds messages for two keys,
// and lists them in the table committed. A tenth are slow to commit, and a tenth roll back.
func (s *shop) write(ctx context.Context, numbers *atomic.Int64, stop *atomic.Bool) error {
	errUndo := errors.New("undo")
	for !stop.Load() {
		err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
			var (
				messages []superstream.Message
				keys     []string
				bodies   []int64
			)
			pair := []int{rand.IntN(40), rand.IntN(40)}
			for range 1 + rand.IntN(20) {
				key, n := fmt.Sprint("customer-", pair[rand.IntN(2)]), numbers.Add(1)
				messages = append(messages, superstream.Message{Key: key, Body: strconv.AppendInt(nil, n, 10)})
				keys, bodies = append(keys, key), append(bodies, n)
			}
			if err := s.outbox.Add(ctx, tx, messages...); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, `INSERT INTO committed SELECT * FROM unnest($1::text[], $2::bigint[])`, keys, bodies)
			switch fate := rand.IntN(10); {
			case err != nil:
			case fate == 0:
				err = errUndo
			case fate == 1:
				_, err = tx.Exec(ctx, `SELECT pg_sleep(random() / 10)`)
			}
			return err
		})
		if err != nil && !errors.Is(err, errUndo) {
			return err
		}
	}
	return nil
}

func TestEveryCommittedRowIsStoredOnceAndInOrderThroughKillsAndAFreeze(t *testing.T) {
	e := streamtest.Shared(t)
	s := shopOn(e, sharedDatabase(e))
	// A deferred trigger runs in the commit, so it sees the order that the outbox must keep.
	s.exec(`CREATE TABLE committed (key text, n bigint); CREATE TABLE commits (place bigserial, key text, n bigint);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO commits (key, n) VALUES (NEW.key, NEW.n); RETURN NEW; END';
		CREATE CONSTRAINT TRIGGER note AFTER INSERT ON committed INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()`)
	var (
		numbers atomic.Int64
		stop    atomic.Bool
		writers [8]*testutil.Task
		relays  [3]*testutil.Child
	)
	for i := range writers {
		writers[i] = testutil.Go(t, func(ctx context.Context) error { return s.write(ctx, &numbers, &stop) })
	}
	for i := range relays {
		relays[i] = testutil.StartChild(t, courier, s.Broker.URL(), s.url)
	}
	// active waits for a relay to have some more confirms, so it is found in the middle of its work.
	active := func() (at int) {
		var before [len(relays)]int
		for i, relay := range relays {
			before[i] = len(relay.Lines()) + rand.IntN(testutil.Scale(6, 300))
		}
		testutil.Eventually(t, "a relay to be at work", func() bool {
			at = slices.IndexFunc([]int{0, 1, 2}, func(i int) bool { return len(relays[i].Lines()) > before[i] })
			return at >= 0
		})
		return at
	}
	for kill := range 20 {
		if kill%10 == 5 {
			frozen := relays[active()]
			s.Must(frozen.Signal(syscall.SIGSTOP))
			testutil.Eventually(t, "the frozen relay to be replaced", func() bool { return relays[active()] != frozen })
			s.Must(frozen.Signal(syscall.SIGCONT))
		}
		i := active()
		relays[i].Kill()
		relays[i] = testutil.StartChild(t, courier, s.Broker.URL(), s.url)
	}
	stop.Store(true)
	for _, writer := range writers {
		s.Must(writer.Wait())
	}
	s.awaitEmpty()

	got, want := map[string][]int{}, map[string][]int{}
	stored := s.Stored("s").All()
	for _, d := range stored {
		key, _ := d.Key()
		got[key] = append(got[key], streamtest.Number(d))
	}
	var (
		key string
		n   int
	)
	rows, err := s.pool.Query(s.Ctx, `SELECT key, n FROM commits ORDER BY place`)
	s.Must(err)
	_, err = pgx.ForEachRow(rows, []any{&key, &n}, func() error { want[key] = append(want[key], n); return nil })
	s.Must(err)
	committed := s.number(`SELECT count(*) FROM committed`)
	if !maps.EqualFunc(got, want, slices.Equal) || committed == 0 || int64(committed) == numbers.Load() {
		t.Errorf("the stream's %d messages are not the %d that committed of %d, in their keys' order", len(stored), committed, numbers.Load())
	}
	t.Logf("%d rows were committed and %d rolled back; %d are stored", committed, numbers.Load()-int64(committed), len(stored))
}
