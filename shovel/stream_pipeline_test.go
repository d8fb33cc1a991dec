package shovel_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
)

// betweenStreams is a shovel from the super stream s to the super stream wider.
func (r *rig) betweenStreams() keys {
	return r.fromStream(untilDrained.with(keys{"dest-uri": r.streamURL, "dest-queue": nil, "dest-super-stream": "wider"}))
}

// doomed runs the shovel that its first argument defines, and kills itself after as many
// messages as the second says.
var doomed = testutil.NewRole("doomed", func(args []string) error {
	def, err := shovel.ParseDefinition([]byte(args[0]))
	if err != nil {
		return err
	}
	after, _ := strconv.ParseInt(args[1], 10, 64)
	var seen atomic.Int64
	s, err := shovel.New("test", def, shovel.Options{Consumer: func(cfg *consumer.Config) {
		cfg.Middleware = append(cfg.Middleware, func(next consumer.BatchHandler) consumer.BatchHandler {
			return func(ctx context.Context, batch []superstream.Delivery) error {
				if seen.Add(1) == after {
					self, _ := os.FindProcess(os.Getpid())
					_ = self.Kill()
				}
				return next(ctx, batch)
			}
		})
	}})
	if err != nil {
		return err
	}
	return s.Run(context.Background())
})

func TestAShovelBetweenStreamsStoresNothingTwiceThroughKills(t *testing.T) {
	r, n, kills := shared(t), testutil.Scale(12_000, 126_400), testutil.Scale(2, 8)
	r.stream("s", 3)
	r.stream("wider", 5)
	r.produce("s", keyed(0, n)...)
	for i := range kills {
		child := testutil.StartChild(t, doomed, string(r.betweenStreams().json()), strconv.Itoa(n/(kills+2)+37*i))
		if exit, ok := errors.AsType[*exec.ExitError](child.Wait()); !ok || exit.ExitCode() != -1 {
			t.Fatalf("life %d did not end by a kill: %v", i, child.Wait())
		}
	}
	if len(r.stored("wider")) == 0 {
		t.Fatal("the kills came before anything was stored")
	}
	r.run(r.betweenStreams()).ends()
	got := bodies(r.stored("wider"))
	exactlyOnce(t, got, n)
	inKeyOrder(t, got, 7)
}

// A shovel that did not run on a pipeline left only its group's offsets.
func TestAShovelBetweenStreamsGoesOnFromOffsetsAlone(t *testing.T) {
	r := shared(t)
	r.stream("s", 3)
	r.stream("wider", 5)
	r.produce("s", keyed(0, 100)...)
	r.produce("wider", keyed(0, 100)...)
	r.withCluster(func(cluster *superstream.Cluster) error {
		c, err := consumer.New(cluster, consumer.Config{Stream: "s", Group: "warren.shovel.test", StopAtEnd: true})
		r.Must(err)
		return c.Run(t.Context(), func(context.Context, *superstream.Delivery) error { return nil })
	})
	r.produce("s", keyed(100, 150)...)
	is(t, "the count forwarded", r.run(r.betweenStreams()).ends().Forwarded, 50)
	exactlyOnce(t, bodies(r.stored("wider")), 150)
}
