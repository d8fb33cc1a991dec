package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/pgtest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// damagedLogs has the cases in which a stream's files lose their end. Each has a plain stream
// whose segments one padded message fills.
func damagedLogs(t *testing.T, b *brokertest.Broker) {
	for stream, run := range map[string]func(*streamtest.Env, string){
		"producer":     func(e *streamtest.Env, s string) { resendsLostBatch(e, producer.Config{Stream: s}) },
		"sub-entries":  func(e *streamtest.Env, s string) { resendsLostBatch(e, producer.Config{Stream: s, SubEntrySize: 10}) },
		"named":        rerunStoresLostBatch,
		"write-only":   writeOnlyRepeats,
		"noticed-late": writeOnlyNoticesLate,
		"outbox":       outboxRelaysLostBatch,
		"destination":  pipelineReplaysLostBatch,
		"source":       sourceLosesItsEnd,
		"journal":      journalLosesItsEnd,
		"state":        stateOutlivesItsSourcesEnd,
	} {
		t.Run(stream, func(t *testing.T) {
			t.Parallel()
			e := streamtest.On(t, b)
			e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: stream, Plain: true, SegmentBytes: 4000}))
			run(e, stream)
		})
	}
}

var padding = &superstream.Properties{Headers: map[string]any{"padding": strings.Repeat("x", 4000)}}

func padded(n int) superstream.Message {
	msg := streamtest.Numbered(n)
	msg.Properties = padding
	return msg
}

// padder is a producer whose messages are padded.
func padder(e *streamtest.Env, cfg producer.Config) *producer.Producer {
	cfg.Middleware = append(cfg.Middleware, func(_ context.Context, msg *superstream.Message) (func(producer.Result), error) {
		msg.Properties = padding
		return nil, nil
	})
	return e.Producer(cfg)
}

func awaitWritten(e *streamtest.Env, stream string, n int) {
	e.T.Helper()
	testutil.Eventually(e.T, "the messages to be written", func() bool { return e.Stored(stream).Len() == n })
}

func resendsLostBatch(e *streamtest.Env, cfg producer.Config) {
	behind := e.Proxied(superstream.Config{})
	p := padder(behind, cfg)
	e.Send(p, 0, 100)
	e.Must(p.Flush(e.Ctx))
	behind.Proxy.Hold(brokertest.ToClient)
	e.Send(p, 100, 200)
	awaitWritten(e, cfg.Stream, 200)
	behind.Proxy.Refuse(true)
	behind.Proxy.Cut()
	behind.Proxy.Release(brokertest.ToClient)
	e.LoseBatchAtRoll(cfg.Stream)
	behind.Proxy.Refuse(false)
	e.Send(p, 200, 300)
	e.Must(p.Close(e.Ctx))
	e.Stored(cfg.Stream).Exactly(e.T, 0, 300)
}

func rerunStoresLostBatch(e *streamtest.Env, stream string) {
	cfg := producer.Config{Stream: stream, Name: "n"}
	first := padder(e, cfg)
	e.Load(first, 0, 100)
	e.Must(first.Flush(e.Ctx))
	e.Load(first, 100, 200)
	e.Must(first.Close(e.Ctx))
	e.LoseBatchAtRoll(stream)

	second := padder(e, cfg)
	if got, want := second.Status()[0].Sequence, e.Stored(stream).Len(); got != uint64(want) || want == 200 {
		e.T.Errorf("the status has sequence %d, and the stream %d messages", got, want)
	}
	e.Load(second, 0, 300)
	e.Must(second.Close(e.Ctx))
	e.Stored(stream).Exactly(e.T, 0, 300)
}

func writeOnlyRepeats(e *streamtest.Env, stream string) {
	user, err := e.Broker.AddUser(e.Ctx, brokertest.Permissions{Write: ".*"})
	e.Must(err)
	proxy, err := brokertest.NewProxy(e.Broker.Node(0).DirectAddr())
	e.Must(err)
	defer proxy.Close()
	behind := e.With(superstream.Config{URLs: []string{proxy.URL(user.URL)}, MapAddress: func(string) string { return proxy.Addr() }})
	p := padder(behind, producer.Config{Stream: stream})
	e.Send(p, 0, 100)
	e.Must(p.Flush(e.Ctx))
	proxy.Hold(brokertest.ToClient)
	e.Send(p, 100, 200)
	awaitWritten(e, stream, 200)
	proxy.Refuse(true)
	proxy.Cut()
	proxy.Release(brokertest.ToClient)
	cut := time.Now()
	e.LoseBatchAtRoll(stream)
	testutil.Eventually(e.T, "an outage as long as a node's start", func() bool { return time.Since(cut) > 2*time.Second })
	proxy.Refuse(false)
	e.Must(p.Close(e.Ctx))
	if got := slices.Compact(slices.Sorted(slices.Values(e.Stored(stream).Numbers()))); len(got) != 200 {
		e.T.Errorf("%d of 200 confirmed messages are stored", len(got))
	}
}

// The producer hears of the restart only when its connection is cut, long after.
func writeOnlyNoticesLate(e *streamtest.Env, stream string) {
	user, err := e.Broker.AddUser(e.Ctx, brokertest.Permissions{Write: ".*"})
	e.Must(err)
	proxy, err := brokertest.NewProxy(e.Broker.Node(0).DirectAddr())
	e.Must(err)
	defer proxy.Close()
	p := e.With(superstream.Config{URLs: []string{proxy.URL(user.URL)}, MapAddress: func(string) string { return proxy.Addr() }, Timeout: time.Minute}).
		Producer(producer.Config{Stream: stream})
	e.Must(p.SendWait(e.Ctx, padded(0)))

	proxy.Hold(brokertest.ToClient)
	e.Must(p.Send(e.Ctx, streamtest.Numbered(1)))
	testutil.Eventually(e.T, "the batch to be written", func() bool { return e.Stored(stream).Len() == 2 })
	written := time.Now()
	e.LoseBatchAtRoll(stream)
	testutil.Eventually(e.T, "a silence as long as a node's start", func() bool { return time.Since(written) > 2*time.Second })
	proxy.Cut()
	proxy.Release(brokertest.ToClient)
	e.Must(p.Close(e.Ctx))
	testutil.Equal(e.T, e.Stored(stream).Numbers(), 0, 1)
}

func outboxRelaysLostBatch(e *streamtest.Env, stream string) {
	database, err := pgtest.New(e.Ctx)
	e.Must(err)
	defer database.Close()
	pool, err := pgxpool.New(e.Ctx, database.URL)
	e.Must(err)
	defer pool.Close()
	outbox, err := pgoutbox.New(pool, pgoutbox.Config{Stream: stream})
	e.Must(err)
	e.Must(outbox.CreateTable(e.Ctx))
	exec := func(sql string) {
		_, err := pool.Exec(e.Ctx, sql)
		e.Must(err)
	}
	relay := func(from, to int, done string) {
		var messages []superstream.Message
		for n := from; n < to; n++ {
			messages = append(messages, padded(n))
		}
		e.Must(pgx.BeginFunc(e.Ctx, pool, func(tx pgx.Tx) error { return outbox.Add(e.Ctx, tx, messages...) }))
		task := testutil.Go(e.T, func(ctx context.Context) error { return outbox.Relay(ctx, e.Cluster) })
		testutil.Eventually(e.T, "the rows to be relayed", func() (ok bool) {
			e.Must(pool.QueryRow(e.Ctx, `SELECT `+done).Scan(&ok))
			return ok
		})
		task.Cancel()
		e.Must(task.Wait())
	}
	const empty = `NOT EXISTS (SELECT FROM warren_outbox)`
	relay(0, 200, empty)
	exec(`CREATE SEQUENCE refusals; CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM nextval(''refusals''); RAISE serialization_failure; END';
		CREATE TRIGGER refuse BEFORE DELETE ON warren_outbox FOR EACH ROW EXECUTE FUNCTION refuse()`)
	relay(200, 400, `is_called FROM refusals`)
	exec(`DROP TRIGGER refuse ON warren_outbox`)
	e.LoseBatchAtRoll(stream)
	relay(400, 500, empty)
	e.Stored(stream).Exactly(e.T, 0, 500)
}

func pad(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
	return out.Send(ctx, padded(streamtest.Number(d)))
}

// pipe runs a pipeline to the end.
func pipe(e *streamtest.Env, from, to string) {
	e.T.Helper()
	p, err := pipeline.New(e.Cluster, pipeline.Config{From: consumer.Config{Stream: from, Group: "g", StopAtEnd: true}, To: producer.Config{Stream: to}})
	e.Must(err)
	e.Must(p.Run(e.Ctx, pad))
}

// pipeAndDie cuts a pipeline off once its destination has n messages, before it has flushed any.
func pipeAndDie(e *streamtest.Env, from, to string, n int) {
	e.T.Helper()
	doomed := e.With(superstream.Config{}).Cluster
	p, err := pipeline.New(doomed, pipeline.Config{From: consumer.Config{Stream: from, Group: "g", CommitInterval: -1}, To: producer.Config{Stream: to}})
	e.Must(err)
	task := testutil.Go(e.T, func(ctx context.Context) error { return p.Run(ctx, pad) })
	testutil.Eventually(e.T, "the outputs", func() bool { return e.Stored(to).Len() == n })
	doomed.Close()
	streamtest.Fails(e.T, task.Wait(), superstream.ErrClosed)
}

func pipelineReplaysLostBatch(e *streamtest.Env, stream string) {
	in := stream + ".in"
	e.Declare(in, 0)
	e.Fill(in, 0, 200)
	pipe(e, in, stream)
	e.Fill(in, 200, 500)
	pipeAndDie(e, in, stream, 500)
	e.LoseBatchAtRoll(stream)
	e.Fill(in, 500, 1000)
	pipe(e, in, stream)
	e.Stored(stream).Exactly(e.T, 0, 1000)
}

func sourceLosesItsEnd(e *streamtest.Env, stream string) {
	out := stream + ".out"
	e.Declare(out, 3)
	e.Fill(stream, 0, 1000)
	e.Fill(stream, 1000, 2000)
	pipe(e, stream, out)
	e.LoseEnd(stream, e.Stored(stream).All()[1000].Offset)
	e.Fill(stream, 2000, 3500)
	pipeAndDie(e, stream, out, 3500)
	pipe(e, stream, out)
	e.Stored(out).Exactly(e.T, 0, 3500)
}

func journalLosesItsEnd(e *streamtest.Env, stream string) {
	out, name := stream+".out", journal.Of{Partition: stream, Group: "g"}.Name()
	e.Declare(out, 3)
	e.Fill(stream, 0, 1000)
	pipe(e, stream, out)
	e.LoseEnd(name, e.Stored(name).All()[0].Offset)
	e.Fill(stream, 1000, 2000)
	p, err := pipeline.New(e.Cluster, pipeline.Config{From: consumer.Config{Stream: stream, Group: "g"}, To: producer.Config{Stream: out}})
	e.Must(err)
	streamtest.Fails(e.T, p.Run(e.Ctx, pipeline.Copy), pipeline.ErrJournalDamaged, "lost its end")
	_, err = pipeline.DeleteJournals(e.Ctx, e.Cluster, stream, "g")
	e.Must(err)
	pipe(e, stream, out)
	e.Stored(out).Exactly(e.T, 0, 2000)
}

// The source's new messages have the offsets of those that it has lost.
func stateOutlivesItsSourcesEnd(e *streamtest.Env, stream string) {
	out, count := stream+".out", state.Value("count", codec.JSON[int]())
	e.Declare(out, 0)
	add := func(messages int) {
		for range messages {
			e.Fill(stream, 0, 1)
		}
		p, err := pipeline.New(e.Cluster, pipeline.Config{From: consumer.Config{Stream: stream, Group: "g", StopAtEnd: true}, To: producer.Config{Stream: out}, State: []state.Spec{count}})
		e.Must(err)
		e.Must(p.Run(e.Ctx, func(ctx context.Context, _ *superstream.Delivery, out *pipeline.Output) error {
			defer count.Set(out, count.Get(out)+1)
			return out.Send(ctx, streamtest.Numbered(count.Get(out)))
		}))
	}
	add(1)
	add(3)
	e.LoseEnd(stream, e.Stored(stream).All()[1].Offset)
	add(2)
	e.Stored(out).Exactly(e.T, 0, 6)
}
