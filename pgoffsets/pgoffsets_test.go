//go:build unix

package pgoffsets_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/pgtest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pgoffsets"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// bank is a database of accounts. Message n adds n+1 to account n modulo the keys.
type bank struct {
	*streamtest.Env
	server *pgtest.Server
	url    string
	pool   *pgxpool.Pool
	store  *pgoffsets.Store
}

func newBank(t *testing.T, cfg pgoffsets.Config) *bank { return bankOn(streamtest.Shared(t), cfg) }

func bankOn(e *streamtest.Env, cfg pgoffsets.Config) *bank {
	t := e.T
	server, err := pgtest.New(e.Ctx)
	e.Must(err)
	t.Cleanup(server.Close)
	b := &bank{Env: e, server: server, url: server.URL}
	b.pool, err = pgxpool.New(b.Ctx, b.url)
	b.Must(err)
	t.Cleanup(b.pool.Close)
	b.store, err = pgoffsets.New(b.pool, cfg)
	b.Must(err)
	b.exec(fmt.Sprintf(`CREATE TABLE accounts AS SELECT generate_series(0, %d) AS id, 0::bigint AS balance, 0::bigint AS updates`, streamtest.Keys-1))
	return b
}

func (b *bank) exec(sql string) {
	b.T.Helper()
	_, err := b.pool.Exec(b.Ctx, sql)
	b.Must(err)
}

func (b *bank) number(sql string) (n int) {
	b.T.Helper()
	b.Must(b.pool.QueryRow(b.Ctx, sql).Scan(&n))
	return n
}

func (b *bank) updates() int { return b.number(`SELECT sum(updates)::bigint FROM accounts`) }

// exact checks that the messages before n have each taken effect once.
func (b *bank) exact(n int) {
	b.T.Helper()
	wrong := b.number(fmt.Sprintf(`SELECT count(*) FROM accounts LEFT JOIN
		(SELECT n %% %d AS id, sum(n + 1) AS due FROM generate_series(0, %d) n GROUP BY 1) d USING (id) WHERE balance <> COALESCE(due, 0)`, streamtest.Keys, n-1))
	if wrong > 0 || b.updates() != n {
		b.T.Fatalf("%d balances are wrong, after %d updates of %d", wrong, b.updates(), n)
	}
}

func credit(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error {
	numbers := make([]int, len(batch))
	for i := range batch {
		numbers[i] = streamtest.Number(&batch[i])
	}
	_, err := tx.Exec(ctx, `UPDATE accounts a SET balance = balance + amount, updates = updates + count
		FROM (SELECT n % $2 AS id, sum(n + 1) AS amount, count(*) FROM unnest($1::bigint[]) n GROUP BY 1) d WHERE a.id = d.id`, numbers, streamtest.Keys)
	return err
}

func (b *bank) config() consumer.Config {
	return consumer.Config{Stream: "s", Group: "g", Store: b.store, StopAtEnd: true, BatchSize: 10}
}

func (b *bank) prepare(n int) {
	b.Must(b.store.CreateTable(b.Ctx))
	b.Declare("s", 0)
	b.Fill("s", 0, n)
}

// teller is an instance. With a third argument, it freezes inside its first transaction.
var teller = testutil.NewRole("teller", func(args []string) error {
	ctx := context.Background()
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: args[:1], Heartbeat: 2 * time.Second})
	if err != nil {
		return err
	}
	pool, err := pgxpool.New(ctx, args[1])
	if err != nil {
		return err
	}
	store, err := pgoffsets.New(pool, pgoffsets.Config{IdleTimeout: 3 * time.Second})
	if err != nil {
		return err
	}
	c, err := consumer.New(cluster, consumer.Config{Stream: "s", Group: "g", Store: store})
	if err != nil {
		return err
	}
	freeze := sync.OnceFunc(func() { fmt.Println("frozen"); _ = syscall.Kill(syscall.Getpid(), syscall.SIGSTOP) })
	return c.RunBatch(ctx, store.Handler(func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error {
		err := credit(ctx, tx, batch)
		if len(args) > 2 {
			freeze()
		}
		fmt.Println("working")
		return err
	}))
})

func TestBalancesAreExactThroughKillsAndAPause(t *testing.T) {
	b := newBank(t, pgoffsets.Config{})
	b.Must(b.store.CreateTable(b.Ctx))
	b.Declare("s", 6)
	n, kills := testutil.Scale(44_000, 1_000_000), testutil.Scale(6, 20)
	var tellers [3]*testutil.Child
	for i := range tellers {
		tellers[i] = testutil.StartChild(t, teller, b.Broker.URL(), b.url)
	}
	p, sent := b.Producer(producer.Config{Stream: "s"}), 0
	send := func(count int) {
		b.Send(p, sent, sent+count)
		sent += count
	}
	share, random := n/(kills+2), rand.New(rand.NewPCG(1, 1))
	for range kills {
		before := sent
		send(share)
		testutil.Eventually(t, "work to be under way", func() bool { return b.updates() > before })
		i := random.IntN(3)
		tellers[i].Kill()
		tellers[i] = testutil.StartChild(t, teller, b.Broker.URL(), b.url)
	}

	tellers[0].Kill()
	frozen := testutil.StartChild(t, teller, b.Broker.URL(), b.url, "freeze")
	testutil.Eventually(t, "an owner to freeze", func() bool { send(1); return len(frozen.Lines()) > 0 })
	send(share)
	testutil.Eventually(t, "the frozen owner to be replaced", func() bool { return b.updates() >= sent })
	lines := len(frozen.Lines())
	b.Must(frozen.Signal(syscall.SIGCONT))
	testutil.Eventually(t, "the former owner to work again", func() bool { send(1); return len(frozen.Lines()) > lines+20 })
	send(n - sent)
	b.Must(p.Flush(b.Ctx))
	testutil.Eventually(t, "every update", func() bool { return b.updates() >= n })
	b.exact(n)
	t.Logf("%d updates and %d kills; the fences add up to %d", n, kills, b.number(`SELECT sum(fence)::bigint FROM warren_offsets`))
}

func TestAFormerOwnerCannotCommitAndNothingTakesEffectTwice(t *testing.T) {
	b := newBank(t, pgoffsets.Config{Table: `odd "name"; --`, Schema: "public"})
	b.prepare(10)
	var batch []superstream.Delivery
	for _, d := range b.Stored("s").All() {
		batch = append(batch, *d)
	}
	handle := b.store.Handler(credit)
	former, err := b.store.Claim(b.Ctx, "g", "s")
	b.Must(err)
	b.Must(handle(former, batch[:3]))
	owner, err := b.store.Claim(b.Ctx, "g", "s")
	b.Must(err)
	streamtest.Fails(t, handle(former, batch[3:]), consumer.ErrOwnershipLost)
	streamtest.Fails(t, b.store.Save(former, "g", "s", 9), consumer.ErrOwnershipLost)
	b.exact(3)
	b.Must(errors.Join(handle(owner, batch), handle(owner, batch[:5]), b.store.Save(owner, "g", "s", 2)))
	b.exact(10)
	if offset, ok, err := b.store.Load(b.Ctx, "g", "s"); offset != 9 || !ok || err != nil {
		t.Errorf("loaded %d, %v, %v", offset, ok, err)
	}
}

func TestAFailedBatchLeavesNothing(t *testing.T) {
	b := newBank(t, pgoffsets.Config{})
	b.prepare(30)
	errBad := errors.New("bad")
	failing := b.store.Handler(func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error {
		if err := credit(ctx, tx, batch); err != nil || batch[len(batch)-1].Offset < 29 {
			return err
		}
		return errBad
	})
	cfg := b.config()
	streamtest.Fails(t, b.Consumer(cfg).RunBatch(b.Ctx, failing), errBad)
	b.exact(b.number(`SELECT last_offset + 1 FROM warren_offsets WHERE group_name = 'g'`))

	cfg.OnFailure.Then = consumer.Skip
	b.Must(b.Consumer(cfg).RunBatch(b.Ctx, failing))
	b.exact(29)
	if lags, err := consumer.Lag(b.Ctx, b.Cluster, cfg); err != nil || lags[0].Lag != 0 {
		t.Errorf("the lag is %+v, with error %v", lags, err)
	}

	b.exec(`UPDATE accounts SET balance = 0, updates = 0`)
	_, err := consumer.Reset(b.Ctx, b.Cluster, cfg, consumer.First())
	b.Must(errors.Join(err, b.Consumer(cfg).RunBatch(b.Ctx, b.store.Handler(credit))))
	b.exact(30)
}

func TestTheDatabasesTroubleIsNotTheMessagesFault(t *testing.T) {
	b := newBank(t, pgoffsets.Config{})
	b.prepare(30)
	cfg := b.config()
	cfg.OnFailure.Then = consumer.Skip
	var calls atomic.Int32
	b.Must(b.Consumer(cfg).RunBatch(b.Ctx, b.store.Handler(func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error {
		err := credit(ctx, tx, batch)
		if n := calls.Add(1); n > 1 && n < 5 {
			_, err = tx.Exec(ctx, `SELECT pg_terminate_backend(pg_backend_pid())`)
		} else if n > 1 && n < 10 {
			_, err = tx.Exec(ctx, `DO $$ BEGIN RAISE serialization_failure; END $$`)
		}
		return err
	})))
	b.exact(30)
}

func TestSetUpMistakesAreNamed(t *testing.T) {
	b := newBank(t, pgoffsets.Config{})
	b.Declare("s", 0)
	b.Fill("s", 0, 1)
	run := func(cfg consumer.Config) error { return b.Consumer(cfg).RunBatch(b.Ctx, b.store.Handler(credit)) }
	streamtest.Fails(t, run(b.config()), superstream.ErrNotFound, "CreateTable")

	var instances sync.WaitGroup
	for range 4 {
		instances.Go(func() {
			if err := b.store.CreateTable(b.Ctx); err != nil {
				t.Error(err)
			}
		})
	}
	instances.Wait()
	streamtest.Fails(t, run(consumer.Config{Stream: "s", Group: "g", OnFailure: consumer.FailurePolicy{Then: consumer.Skip}}), superstream.ErrConfig, "Config.Store")
	b.exec(`INSERT INTO warren_offsets VALUES ('g', 's', 0, 1, 2)`)
	streamtest.Fails(t, run(b.config()), superstream.ErrUnsupported, "upgrade")
	b.exact(0)
}

// The table of format 1, as the docs give it, must open in every release.
func TestFormat1Opens(t *testing.T) {
	b := newBank(t, pgoffsets.Config{})
	b.exec(`CREATE TABLE warren_offsets (group_name text NOT NULL, partition_name text NOT NULL, last_offset bigint,
		fence bigint NOT NULL, format smallint NOT NULL, PRIMARY KEY (group_name, partition_name));
		INSERT INTO warren_offsets VALUES ('g', 's', 6, 3, 1)`)
	b.prepare(10)
	b.Must(b.Consumer(b.config()).RunBatch(b.Ctx, b.store.Handler(credit)))
	if b.updates() != 3 {
		t.Errorf("%d updates after offset 6 of 9", b.updates())
	}
}

func TestAHandlersOwnDeadlineGoesToTheFailurePolicy(t *testing.T) {
	b := newBank(t, pgoffsets.Config{})
	b.prepare(1)
	err := b.Consumer(b.config()).RunBatch(b.Ctx, b.store.Handler(func(ctx context.Context, tx pgx.Tx, _ []superstream.Delivery) error {
		ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		_, err := tx.Exec(ctx, `SELECT pg_sleep(1)`)
		return err
	}))
	streamtest.Fails(t, err, context.DeadlineExceeded, "offset 0")
}

// A database that does not wait for its log loses its last commits when it crashes.
func TestWhatTheDatabaseRollsBackIsReadAgain(t *testing.T) {
	for name, later := range map[string]int{"with more messages": 10, "with none": 0} {
		t.Run(name, func(t *testing.T) {
			b := newBank(t, pgoffsets.Config{})
			b.prepare(100)
			cfg := b.config()
			cfg.StopAtEnd, cfg.CommitInterval = false, 10*time.Millisecond
			handle := b.store.Handler(func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error {
				_, err := tx.Exec(ctx, `SET LOCAL synchronous_commit = off`)
				return errors.Join(err, credit(ctx, tx, batch))
			})
			r := b.Go(cfg, func(ctx context.Context, c *consumer.Consumer) error { return c.RunBatch(ctx, handle) })
			updated := func(n int) func() bool {
				return func() bool {
					var got int
					return b.pool.QueryRow(b.Ctx, `SELECT sum(updates)::bigint FROM accounts`).Scan(&got) == nil && got == n
				}
			}
			testutil.Eventually(t, "the first updates", updated(100))
			b.exec(`CHECKPOINT`)
			logWriter := b.number(`SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'`)
			b.Must(syscall.Kill(logWriter, syscall.SIGSTOP))
			b.Fill("s", 100, 110)
			testutil.Eventually(t, "updates that are not logged", updated(110))
			b.Must(r.Pause())
			b.Must(syscall.Kill(logWriter, syscall.SIGKILL))
			testutil.Eventually(t, "the database to come back without them", updated(100))
			b.Fill("s", 110, 110+later)
			b.Must(r.Resume())
			testutil.Eventually(t, "every update", updated(110+later))
			r.Stop()
			b.exact(110 + later)
		})
	}
}

func TestSerializablePartitionsDoNotConflictOnTheTable(t *testing.T) {
	b := newBank(t, pgoffsets.Config{TxOptions: pgx.TxOptions{IsoLevel: pgx.Serializable}})
	b.Must(b.store.CreateTable(b.Ctx))
	b.exec(`CREATE TABLE seen (n bigint); INSERT INTO warren_offsets VALUES ('other', 's', 0, 1, 1); ANALYZE warren_offsets`)
	b.Declare("s", 8)
	b.Fill("s", 0, 2000)
	var calls atomic.Int64
	b.Must(b.Consumer(b.config()).RunBatch(b.Ctx, b.store.Handler(func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error {
		calls.Add(int64(len(batch)))
		_, err := tx.Exec(ctx, `INSERT INTO seen SELECT generate_series(1, $1::bigint)`, len(batch))
		return err
	})))
	if rows := b.number(`SELECT count(*) FROM seen`); rows != 2000 || calls.Load() != 2000 {
		t.Errorf("%d rows, from %d messages given to the handler", rows, calls.Load())
	}
}
