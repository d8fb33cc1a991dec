//go:build unix

package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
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
	rollPartitions = 8
	rollMessages   = 6000 // of each writer, for each kill
)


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
		if err = p.Send(ctx, msg); n == rollMessages/20 {
			fmt.Println("at work")
		}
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
		t.Skip("it takes half an hour: set WARREN_TEST_FULL=1")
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
	outbox, err := pgoutbox.New(pool, pgoutbox.Config{Stream: stream("outbox")})
	e.Must(err)
	e.Must(outbox.CreateTable(e.Ctx))
	e.Must(pgx.BeginFunc(e.Ctx, pool, func(tx pgx.Tx) error {
		messages := make([]superstream.Message, rollMessages)
		for n := range messages {
			messages[n] = padded(n)
		}
		return outbox.Add(e.Ctx, tx, messages...)
	}))

	var piped atomic.Int64
	pipe, err := pipeline.New(e.Cluster, pipeline.Config{
		From: consumer.Config{Stream: stream("input"), Group: "g", StopAtEnd: true},
		To:   producer.Config{Stream: stream("pipeline"), BufferBytes: 1 << 19},
	})
	e.Must(err)
	piping := testutil.Go(e.T, func(ctx context.Context) error {
		return pipe.Run(ctx, func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
			piped.Add(1)
			return out.Send(ctx, padded(streamtest.Number(d)))
		})
	})
	p := e.Producer(producer.Config{Stream: stream("producer"), BufferBytes: 1 << 19})
	testutil.Eventually(e.T, "the pipeline to be at work", func() bool { return piped.Load() > 50 })
	loaderArgs := append([]string{stream("named")}, e.Broker.URLs()...)
	named := testutil.StartChild(e.T, loader, loaderArgs...)
	relaying := testutil.Go(e.T, func(ctx context.Context) error { return outbox.Relay(ctx, e.Cluster) })
	producing := testutil.Go(e.T, func(ctx context.Context) (err error) {
		for n := 0; err == nil && n < rollMessages; n++ {
			err = p.Send(ctx, padded(n))
		}
		return errors.Join(err, p.Close(ctx))
	})
	testutil.Eventually(e.T, "the named producer to be at work", func() bool { return len(named.Lines()) > 0 })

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
		for i := range rollPartitions {
			if e.LostBatches(fmt.Sprint(stream(writer), "-", i)) > 0 {
				landed[writer]++
				break
			}
		}
		e.Must(topology.Delete(e.Ctx, e.Cluster, stream(writer)))
	}
	e.Must(topology.Delete(e.Ctx, e.Cluster, stream("input")))
}
