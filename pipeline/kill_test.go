//go:build unix

package pipeline_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// member prints a line for every hundred inputs, and when it has lost a partition.
var member = testutil.NewRole("member", func(urls []string) error {
	ctx := context.Background()
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: urls})
	if err != nil {
		return err
	}
	cfg := toEnd()
	cfg.From.StopAtEnd = false
	cfg.From.OnLost = func(context.Context, superstream.PartitionEvent) { fmt.Println("lost") }
	p, err := pipeline.New(cluster, cfg)
	if err != nil {
		return err
	}
	var handled atomic.Int64
	return p.Run(ctx, func(ctx context.Context, d *delivery, out *pipeline.Output) error {
		if handled.Add(1)%100 == 0 {
			fmt.Println("at work")
		}
		return erratic(ctx, d, out)
	})
})

// The full size has three nodes, 2 million messages, 20 kills of members and 2 of nodes.
func TestEachOutputIsStoredOnceThroughKillsAndAFreeze(t *testing.T) {
	var e *streamtest.Env
	if testutil.Full() {
		e = streamtest.On(t, brokertest.New(t, brokertest.Config{Nodes: 3}))
	} else {
		e = streamtest.Shared(t)
	}
	filled(e, 0)
	kills, rate, least := testutil.Scale(2, 20), testutil.Scale(1000, 16_000), testutil.Scale(1000, 2_000_000)
	input := e.Producer(producer.Config{Stream: "in"})
	stop := e.Flow(input, rate)
	members := make([]*testutil.Child, 3)
	for i := range members {
		members[i] = testutil.StartChild(t, member, e.Broker.URLs()...)
	}
	atWork := func(i int) {
		lines := len(members[i].Lines())
		testutil.Eventually(t, "a member to be at work", func() bool { return len(members[i].Lines()) > lines+1 })
	}
	for kill := range kills {
		i := kill % len(members)
		atWork(i)
		members[i].Kill()
		members[i] = testutil.StartChild(t, member, e.Broker.URLs()...)
		if testutil.Full() && kill%8 == 7 {
			atWork(i)
			node := e.Broker.Node(kill % 3)
			e.Must(node.Kill(e.Ctx))
			e.Must(node.Start(e.Ctx))
		}
	}

	// The owner wakes with outputs in hand that its successor has stored and committed.
	for i := range members {
		atWork(i)
	}
	frozen := members[0]
	atWork(0)
	e.Must(frozen.Signal(syscall.SIGSTOP))
	awaitCommits(e)
	e.Must(frozen.Signal(syscall.SIGCONT))
	testutil.Eventually(t, "the frozen owner to notice", func() bool { return slices.Contains(frozen.Lines(), "lost") })

	for sentBy(input) < uint64(least) {
		awaitCommits(e)
	}
	n := stop()
	awaitCommits(e)
	wantOneRunEach(e, "out", n)
	t.Logf("%d messages through %d kills", n, kills)
}

// sentBy counts the messages of a producer that is the first in its process.
func sentBy(p *producer.Producer) (n uint64) {
	for _, s := range p.Status() {
		n += s.Sequence
	}
	return n
}

// awaitCommits waits until the group has committed all that the source has now.
func awaitCommits(e *streamtest.Env) {
	e.T.Helper()
	ends := e.Lag("in", "g")
	testutil.Eventually(e.T, "the group to commit", func() bool {
		lags, err := consumer.Lag(e.Ctx, e.Cluster, toEnd().From)
		return err == nil && slices.EqualFunc(lags, ends, func(now, then consumer.PartitionLag) bool { return now.Committed >= then.Last })
	})
}
