//go:build unix

package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/internal/testutil/pgtest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pgoffsets"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/grow"
)

// resources are the words of the manual's table of permissions.
var resources = map[string]string{
	"stream": `^s(-.*)?$`, "destination": `^out(-.*)?$`, "dead letters": `^dead$`, "retries": `^later$`, "journals": `^warren-journal\.`,
	"queue": `^q$`, "exchange": `^amq\.direct$`, "shovel locks": `^warren\.shovel\.lock\.`,
}

// rights are a row of that table.
type rights struct {
	broker [3][]string // configure, write and read
	grants []string
}

func documentedRights(t *testing.T) map[string]rights {
	page, err := os.ReadFile("../../docs/operations.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| to | configure | write | read | in PostgreSQL |\n")
	table, _, _ = strings.Cut(table, "\n\n")
	rows := map[string]rights{}
	for _, line := range strings.Split(table, "\n")[1:] {
		var r rights
		cells := strings.Split(line, "|")
		for i := range r.broker {
			if cell := strings.TrimSpace(cells[2+i]); cell != "" {
				r.broker[i] = strings.Split(cell, ", ")
			}
		}
		for _, grant := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(cells[5], -1) {
			r.grants = append(r.grants, grant[1])
		}
		rows[strings.TrimSpace(cells[1])] = r
	}
	testutil.Equal(t, slices.Sorted(maps.Keys(rows)), slices.Sorted(maps.Keys(features))...)
	return rows
}

func (r rights) permissions(t *testing.T) brokertest.Permissions {
	var patterns [3]string
	for i, words := range r.broker {
		for _, word := range words {
			if resources[word] == "" {
				t.Fatalf("the table names %q", word)
			}
			patterns[i] += "|" + resources[word]
		}
		patterns[i] = strings.TrimPrefix(patterns[i], "|")
	}
	return brokertest.Permissions{Configure: patterns[0], Write: patterns[1], Read: patterns[2]}
}

// trial is a feature's run. Its Env may do everything, and user, amqp and role only what the row allows.
type trial struct {
	*streamtest.Env
	user        *superstream.Cluster
	account     brokertest.User
	owner, role *pgxpool.Pool
}

// filled declares the stream, with ten messages, and any others.
func (x *trial) filled(others ...string) {
	x.Declare("s", 2)
	x.Fill("s", 0, 10)
	for _, name := range others {
		x.Declare(name, 0)
	}
}

func (x *trial) pipe(cluster *superstream.Cluster, pure bool) error {
	p, err := pipeline.New(cluster, pipeline.Config{From: consumer.Config{Stream: "s", Group: "g", StopAtEnd: true}, To: producer.Config{Stream: "out"}, Pure: pure})
	x.Must(err)
	if err := p.Run(x.Ctx, pipeline.Copy); err != nil {
		return err
	}
	x.Stored("out").Exactly(x.T, 0, 10)
	return nil
}

func (x *trial) consumer(cfg consumer.Config) *consumer.Consumer {
	c, err := consumer.New(x.user, cfg)
	x.Must(err)
	return c
}

func (x *trial) outbox(pool *pgxpool.Pool) *pgoutbox.Outbox {
	o, err := pgoutbox.New(pool, pgoutbox.Config{Stream: "s"})
	x.Must(err)
	x.Must(o.CreateTable(x.Ctx))
	return o
}

func (x *trial) add(pool *pgxpool.Pool) error {
	o := x.outbox(pool)
	return pgx.BeginFunc(x.Ctx, pool, func(tx pgx.Tx) error { return o.Add(x.Ctx, tx, streamtest.Numbered(0)) })
}

// until runs work until done reports true.
func (x *trial) until(work func(context.Context) error, done func() bool) error {
	task := testutil.Go(x.T, work)
	testutil.Eventually(x.T, "the work to be done or to fail", func() bool {
		select {
		case <-task.Done:
			return true
		default:
			return done()
		}
	})
	task.Cancel()
	return task.Wait()
}

func (x *trial) queue(bodies ...string) *amqptest.Client {
	c := amqptest.New(x.T, x.Broker, 0)
	c.Queue("q", nil)
	c.Bind("q", "amq.direct", "q")
	c.Put("q", bodies...)
	return c
}

// A feature returns the error of what its user does.
type feature struct {
	amqp bool // The fake has none.
	run  func(*trial) error
}

var features = map[string]feature{
	"create or delete a stream": {run: func(x *trial) error {
		if err := topology.Declare(x.Ctx, x.user, topology.Spec{Name: "s", Partitions: 2}); err != nil {
			return err
		}
		return topology.Delete(x.Ctx, x.user, "s")
	}},
	"grow a stream": {amqp: true, run: func(x *trial) error {
		x.Declare("s", 1)
		_, err := grow.Partitions(x.Ctx, x.user, queue.Connection{URL: x.account.AMQPURL}, topology.Spec{Name: "s", Partitions: 2})
		return err
	}},
	"declare a stream that exists": {run: func(x *trial) error {
		x.Declare("s", 2)
		x.Declare("s-plain", 0)
		if err := topology.Declare(x.Ctx, x.user, topology.Spec{Name: "s", Partitions: 2}); err != nil {
			return err
		}
		testutil.Fails(x.T, topology.Declare(x.Ctx, x.user, topology.Spec{Name: "s", Partitions: 3}), topology.ErrMismatch)
		testutil.Fails(x.T, topology.Declare(x.Ctx, x.user, topology.Spec{Name: "s-new", Plain: true}), superstream.ErrAccessRefused, "configure")
		testutil.Fails(x.T, topology.Declare(x.Ctx, x.user, topology.Spec{Name: "s-new", Partitions: 2}), superstream.ErrAccessRefused, "configure")
		return topology.Declare(x.Ctx, x.user, topology.Spec{Name: "s-plain", Plain: true})
	}},
	"produce": {run: func(x *trial) error {
		x.Declare("s", 2)
		p, err := producer.New(x.Ctx, x.user, producer.Config{Stream: "s", Name: "p"})
		if err != nil {
			return err
		}
		return errors.Join(p.SendWait(x.Ctx, streamtest.Numbered(0)), p.Close(x.Ctx))
	}},
	"consume, commit, read lag, reset": {run: func(x *trial) error {
		x.filled()
		cfg := consumer.Config{Stream: "s", Group: "g", StopAtEnd: true}
		if err := x.consumer(cfg).Run(x.Ctx, new(streamtest.Log).Handle); err != nil {
			return err
		}
		x.Read(cfg).Exactly(x.T, 0, 0)
		_, lagErr := consumer.Lag(x.Ctx, x.user, cfg)
		_, err := consumer.Reset(x.Ctx, x.user, cfg, consumer.First())
		return errors.Join(lagErr, err)
	}},
	"use dead letters and delayed retries": {run: func(x *trial) error {
		x.filled("dead", "later")
		var dead atomic.Int64
		c := x.consumer(consumer.Config{Stream: "s", Group: "g", OnFailure: consumer.FailurePolicy{
			Delay: time.Millisecond, RetryStream: "later", Then: consumer.DeadLetter, DeadLetterStream: "dead",
			Report: func(context.Context, *consumer.HandlerError) { dead.Add(1) },
		}})
		return x.until(func(ctx context.Context) error {
			return c.Run(ctx, func(context.Context, *superstream.Delivery) error { return errors.New("declined") })
		}, func() bool { return dead.Load() >= 10 })
	}},
	"run a pipeline": {run: func(x *trial) error {
		x.filled("out")
		return x.pipe(x.user, false)
	}},
	"run a pipeline whose journals exist": {run: func(x *trial) error {
		x.filled("out")
		_, err := pipeline.CreateJournals(x.Ctx, x.Cluster, "s", "g")
		x.Must(err)
		return x.pipe(x.user, false)
	}},
	"copy, redrive, or run a pure pipeline": {run: func(x *trial) error {
		x.filled("out")
		return x.pipe(x.user, true)
	}},
	"delete a group": {run: func(x *trial) error {
		x.filled("out")
		x.Must(x.pipe(x.Cluster, false))
		client, err := admin.New(x.user, admin.Config{})
		x.Must(err)
		return client.DeleteGroup(x.Ctx, "s", "g")
	}},
	"keep offsets in PostgreSQL": {run: func(x *trial) error {
		x.filled()
		store, err := pgoffsets.New(x.role, pgoffsets.Config{})
		x.Must(err)
		x.Must(store.CreateTable(x.Ctx))
		c := x.consumer(consumer.Config{Stream: "s", Group: "g", Store: store, StopAtEnd: true})
		return c.RunBatch(x.Ctx, store.Handler(func(context.Context, pgx.Tx, []superstream.Delivery) error { return nil }))
	}},
	"add to the outbox": {run: func(x *trial) error { return x.add(x.role) }},
	"relay the outbox": {run: func(x *trial) error {
		x.Declare("s", 2)
		x.Must(x.add(x.owner))
		o := x.outbox(x.role)
		return x.until(func(ctx context.Context) error { return o.Relay(ctx, x.user) }, func() bool {
			status, err := o.Status(x.Ctx)
			return err == nil && status.Waiting == 0
		})
	}},
	"read the outbox's status": {run: func(x *trial) error {
		_, err := x.outbox(x.role).Status(x.Ctx)
		return err
	}},
	"read a queue": {amqp: true, run: func(x *trial) error {
		x.queue("0")
		r, err := queue.NewReader(queue.ReaderConfig{Connection: queue.Connection{URL: x.account.AMQPURL}, Sources: []queue.Source{{Queue: "q"}}})
		x.Must(err)
		var read atomic.Bool
		return x.until(func(ctx context.Context) error {
			return r.Run(ctx, func(context.Context, *queue.Delivery) error { read.Store(true); return nil })
		}, read.Load)
	}},
	"publish to an exchange": {amqp: true, run: func(x *trial) error {
		c := x.queue()
		p, err := queue.NewPublisher(x.Ctx, queue.PublisherConfig{Connection: queue.Connection{URL: x.account.AMQPURL}, Exchange: "amq.direct", RoutingKey: "q"})
		x.Must(err)
		x.Must(errors.Join(p.Send(x.Ctx, queue.Message{}), p.Close(x.Ctx)))
		c.WaitReady("q", 1)
		return nil
	}},
	"shovel or ingest a queue into a stream": {amqp: true, run: func(x *trial) error {
		x.Declare("s", 2)
		x.queue("0")
		s, err := shovel.New("test", shovel.Definition{SrcURI: []string{x.account.AMQPURL}, SrcQueue: "q", DestURI: []string{x.account.URL}, DestSuperStream: "s"}, shovel.Options{})
		x.Must(err)
		return x.until(s.Run, func() bool { return x.Stored("s").Len() > 0 })
	}},
}

func (r rights) onFake(e *streamtest.Env) *trial {
	cfg, err := e.Fake.AddUser(fakecluster.Permissions(r.permissions(e.T)))
	e.Must(err)
	return &trial{Env: e, user: e.With(cfg).Cluster}
}

// grant makes the tables in a new schema, and a role that has the row's rights on them.
func (x *trial) grant(url string, r rights) {
	name := fmt.Sprint("service", roles.Add(1))
	open := func(more string) *pgxpool.Pool {
		pool, err := pgxpool.New(x.Ctx, url+" dbname=postgres search_path="+name+more)
		x.Must(err)
		x.T.Cleanup(pool.Close)
		return pool
	}
	exec := func(sql string) {
		_, err := x.owner.Exec(x.Ctx, strings.ReplaceAll(sql, "NAME", name))
		x.Must(err)
	}
	x.owner = open("")
	exec(`CREATE SCHEMA NAME; CREATE ROLE NAME LOGIN; GRANT USAGE ON SCHEMA NAME TO NAME`)
	store, err := pgoffsets.New(x.owner, pgoffsets.Config{})
	x.Must(err)
	x.Must(store.CreateTable(x.Ctx))
	x.outbox(x.owner)
	for _, grant := range r.grants {
		exec(`GRANT ` + grant + ` TO NAME`)
	}
	x.role = open(" user=" + name)
}

var roles atomic.Int64

func TestEachFeatureRunsWithItsDocumentedRights(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs a broker and PostgreSQL")
	}
	t.Parallel()
	url, stop, err := pgtest.Start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	for name, r := range documentedRights(t) {
		run := func(x *trial) {
			if r.grants != nil {
				x.grant(url, r)
			}
			x.Must(features[name].run(x))
		}
		t.Run(name, func(t *testing.T) {
			x := &trial{Env: streamtest.Shared(t)}
			var err error
			x.account, err = x.Broker.AddUser(x.Ctx, r.permissions(t))
			x.Must(err)
			x.user = x.With(superstream.Config{URLs: []string{x.account.URL}}).Cluster
			run(x)
		})
		if r.grants != nil {
			t.Run(name+" on the fake", func(t *testing.T) { run(r.onFake(streamtest.OnFake(t, fakecluster.New(t, fakecluster.Config{})))) })
		}
	}
}

// Each right is also taken away in turn. Reading what is written is left, since that is
// needed only after a fault.
func TestTheDocumentedPermissionsAreEnoughAndNeededOnTheFake(t *testing.T) {
	for name, r := range documentedRights(t) {
		if features[name].amqp || r.grants != nil {
			continue
		}
		t.Run(name, func(t *testing.T) {
			streamtest.Fake(t, 1, func(e *streamtest.Env) { e.Must(features[name].run(r.onFake(e))) })
			for kind, words := range r.broker {
				for i, word := range words {
					if kind == 2 && slices.Contains(r.broker[1], word) {
						continue
					}
					fewer := r
					fewer.broker[kind] = slices.Delete(slices.Clone(words), i, i+1)
					streamtest.Fake(t, 1, func(e *streamtest.Env) {
						if err := features[name].run(fewer.onFake(e)); !errors.Is(err, superstream.ErrAccessRefused) {
							e.T.Errorf("with %v, got %v", fewer.broker, err)
						}
					})
				}
			}
		})
	}
}
