//go:build unix

package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/pgtest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

const (
	rollPartitions = 3
	rollMessages   = 1500 // of each writer, for each kill
)

// catchAtRoll steps through a stream's writer until the last chunk that it has announced is a
// snapshot, and holds it there.
const catchAtRoll = `
{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, Stream)),
Writer = amqqueue:get_pid(Q),
Indexes = filename:join(unicode:characters_to_list(osiris_log:directory(maps:get(name, amqqueue:get_type_state(Q)))), "*.index"),
spawn(fun Step() ->
	erlang:suspend_process(Writer, [{asynchronous, held}]),
	receive {held, _} -> ok end,
	Files = filelib:wildcard(Indexes),
	Last = counters:get(osiris_counters:fetch({osiris_writer, amqqueue:get_name(Q)}), 1),
	case file:read_file(lists:last(Files)) of
		{ok, <<_:8/binary, Last:64, _:20/binary, 2>>} when length(Files) > 1 -> register(binary_to_atom(Stream), self()), timer:sleep(infinity);
		_ -> erlang:resume_process(Writer), erlang:yield(), Step()
	end
end)`

// awaitCaught waits for those writers, and has their replicas fetch what they have written.
const awaitCaught = `
Await = fun Await(_, 0) -> missed; Await(Stream, Tries) -> whereis(binary_to_atom(Stream)) =/= undefined orelse begin timer:sleep(10), Await(Stream, Tries - 1) end end,
[Await(Stream, 400) || Stream <- %s],
[gen_server:cast(P, {more_data, 0}) || P <- processes(), proc_lib:translate_initial_call(P) =:= {osiris_replica_reader, init, 1}].`

// loader is a named producer that sends all its messages to a stream.
var loader = testutil.NewRole("loader", func(args []string) error {
	ctx := context.Background()
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: args[1:]})
	if err != nil {
		return err
	}
	defer cluster.Close()
	p, err := producer.New(ctx, cluster, producer.Config{Stream: args[0], Name: "loader", BufferBytes: 1 << 19})
	for n := 0; err == nil && n < rollMessages; n++ {
		msg := padded(n)
		msg.Sequence = uint64(n + 1)
		err = p.Send(ctx, msg)
	}
	if err != nil {
		return err
	}
	return p.Close(ctx)
})

// It kills a node until each writer has had 20 kills that made the broker lose one of its
// batches at a segment roll. TestNode leaves the same damage in less time.
func TestKillsThatLandOnASegmentRoll(t *testing.T) {
	if !testutil.Full() {
		t.Skip("it takes a quarter of an hour: set WARREN_TEST_FULL=1")
	}
	for _, nodes := range []int{1, 3} {
		t.Run(strconv.Itoa(nodes), func(t *testing.T) {
			broker := brokertest.New(t, brokertest.Config{Nodes: nodes, GroupTimeout: 5 * time.Second})
			database, err := pgtest.New(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer database.Close()
			landed := map[string]int{"producer": 0, "named": 0, "pipeline": 0, "outbox": 0}
			for kill := 0; slices.Min(slices.Collect(maps.Values(landed))) < 20 && !t.Failed(); kill++ {
				t.Run("kill", func(t *testing.T) { killUnderWriters(streamtest.On(t, broker), database.URL, kill, landed) })
				t.Logf("of %d kills, these have landed on a roll: %v", kill+1, landed)
			}
		})
	}
}

func killUnderWriters(e *streamtest.Env, databaseURL string, kill int, landed map[string]int) {
	stream := func(writer string) string { return fmt.Sprint(writer, kill) }
	// The leaders are on the node that is killed, which is the one that declares.
	node := e.Broker.Node(kill % len(e.Broker.Nodes()))
	declarer := e.With(superstream.Config{URLs: []string{node.URL()}})
	for writer := range landed {
		var names, keys []string
		for i := range rollPartitions {
			names, keys = append(names, fmt.Sprint(stream(writer), "-", i)), append(keys, strconv.Itoa(i))
		}
		e.Must(access.Pool(declarer.Cluster).Aside(e.Ctx, rollPartitions, func(c *conn.Conn) error {
			return c.CreateSuperStream(e.Ctx, stream(writer), names, keys, map[string]string{"stream-max-segment-size-bytes": "4000", "queue-leader-locator": "client-local"})
		}))
	}
	e.Declare(stream("input"), 2)
	e.Fill(stream("input"), 0, rollMessages)
	pool, err := pgxpool.New(e.Ctx, databaseURL)
	e.Must(err)
	defer pool.Close()
	outbox, err := pgoutbox.New(pool, pgoutbox.Config{Stream: stream("outbox"), Lease: 2 * time.Second})
	e.Must(err)
	e.Must(outbox.CreateTable(e.Ctx))
	e.Must(pgx.BeginFunc(e.Ctx, pool, func(tx pgx.Tx) error {
		messages := make([]superstream.Message, rollMessages)
		for n := range messages {
			messages[n] = padded(n)
		}
		return outbox.Add(e.Ctx, tx, messages...)
	}))

	var caught []string
	for writer := range landed {
		caught = append(caught, fmt.Sprintf("<<%q>>", stream(writer)+"-1"))
	}
	list := "[" + strings.Join(caught, ", ") + "]"
	_, err = node.Ctl(e.Ctx, "rabbitmqctl", "eval", "[begin "+catchAtRoll+" end || Stream <- "+list+"].")
	e.Must(err)

	stage, err := pipeline.New(e.Cluster, pipeline.Config{
		From: consumer.Config{Stream: stream("input"), Group: "g", StopAtEnd: true},
		To:   producer.Config{Stream: stream("pipeline"), BufferBytes: 1 << 19},
	})
	e.Must(err)
	piping := testutil.Go(e.T, func(ctx context.Context) error {
		return stage.Run(ctx, func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
			return out.Send(ctx, padded(streamtest.Number(d)))
		})
	})
	p := e.Producer(producer.Config{Stream: stream("producer"), BufferBytes: 1 << 19})
	loaderArgs := append([]string{stream("named")}, e.Broker.URLs()...)
	named := testutil.StartChild(e.T, loader, loaderArgs...)
	relaying := testutil.Go(e.T, func(ctx context.Context) error { return outbox.Relay(ctx, e.Cluster) })
	producing := testutil.Go(e.T, func(ctx context.Context) (err error) {
		for n := 0; err == nil && n < rollMessages; n++ {
			err = p.Send(ctx, padded(n))
		}
		return errors.Join(err, p.Close(ctx))
	})
	_, err = node.Ctl(e.Ctx, "rabbitmqctl", "eval", fmt.Sprintf(awaitCaught, list))
	e.Must(err)

	e.Must(node.Kill(e.Ctx))
	named.Kill()
	e.Must(node.Start(e.Ctx))
	testutil.Eventually(e.T, "a run of the named producer", func() bool { return testutil.StartChild(e.T, loader, loaderArgs...).Wait() == nil })
	e.Must(errors.Join(producing.Wait(), piping.Wait()))
	testutil.Eventually(e.T, "the outbox to empty", func() (empty bool) {
		e.Must(pool.QueryRow(e.Ctx, `SELECT NOT EXISTS (SELECT FROM warren_outbox)`).Scan(&empty))
		return empty
	})
	relaying.Cancel()
	e.Must(relaying.Wait())

	for writer := range landed {
		e.Stored(stream(writer)).Exactly(e.T, 0, rollMessages)
		if e.LostBatches(stream(writer)+"-1") > 0 {
			landed[writer]++
		}
		e.Must(topology.Delete(e.Ctx, e.Cluster, stream(writer)))
	}
	e.Must(topology.Delete(e.Ctx, e.Cluster, stream("input")))
}
