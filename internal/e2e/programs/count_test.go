//go:build unix

package programs

import (
	"errors"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/grow"
)

// The full size has three nodes, two of which are lost in turn, and more kills.
func TestTheCountExampleCountsExactly(t *testing.T) {
	program := example(t, "count")
	var e *streamtest.Env
	if testutil.Full() {
		e = streamtest.On(t, brokertest.New(t, brokertest.Config{Nodes: 3}))
	} else {
		e = streamtest.Shared(t)
	}
	e.Declare("in", 3)
	e.Declare("out", 2)
	start := func() *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, "in", "out")
		cmd.Env, cmd.Stderr = []string{"WARREN_URL=" + strings.Join(e.Broker.URLs(), ",")}, t.Output()
		e.Must(cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		return cmd
	}
	caughtUp := func() {
		ends := e.Lag("in", "count")
		testutil.Eventually(t, "the group to commit", func() bool {
			lags, err := consumer.Lag(e.Ctx, e.Cluster, consumer.Config{Stream: "in", Group: "count"})
			return err == nil && slices.EqualFunc(lags, ends, func(now, then consumer.PartitionLag) bool { return now.Committed >= then.Last })
		})
	}
	stop := e.Flow(e.Producer(producer.Config{Stream: "in", RefreshInterval: 200 * time.Millisecond}), testutil.Scale(500, 10_000))
	copies := []*exec.Cmd{start(), start(), start()}
	for kill := range testutil.Scale(2, 12) {
		caughtUp()
		e.Must(copies[kill%3].Process.Kill())
		copies[kill%3] = start()
		switch kill {
		case 0, 6:
			_, err := grow.Partitions(e.Ctx, e.Cluster, queue.Connection{URL: e.Broker.AMQPURL()}, topology.Spec{Name: "in", Partitions: 6 + kill})
			e.Must(err)
		case 1, 8:
			frozen := copies[(kill+1)%3].Process
			e.Must(frozen.Signal(syscall.SIGSTOP))
			caughtUp()
			e.Must(frozen.Signal(syscall.SIGCONT))
		case 3, 10:
			node := e.Broker.Node(kill % 3)
			e.Must(errors.Join(node.Kill(e.Ctx), node.Start(e.Ctx)))
		}
	}
	sent := stop()
	caughtUp()
	for _, cmd := range copies {
		e.Must(cmd.Process.Signal(syscall.SIGTERM))
		e.Must(cmd.Wait())
	}
	counts, outputs := map[string]int{}, e.Stored("out").All()
	for _, d := range outputs {
		key, _ := d.Key()
		if counts[key]++; streamtest.Number(d) != counts[key] {
			t.Fatalf("output %d of key %s is %s", counts[key], key, d.Body)
		}
	}
	if t.Logf("%d messages", sent); len(outputs) != sent || len(counts) != streamtest.Keys {
		t.Errorf("there are %d outputs with %d keys", len(outputs), len(counts))
	}
}
