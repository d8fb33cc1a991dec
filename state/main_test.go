package state_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/grow"
)

func TestMain(m *testing.M) { testutil.Main(m) }

type (
	env      = streamtest.Env
	delivery = superstream.Delivery
	output   = pipeline.Output
)

// both runs a test on the fake cluster and on a real broker, with the streams in and out.
func both(t *testing.T, partitions int, test func(*env)) {
	t.Helper()
	t.Parallel()
	t.Run("fake", func(t *testing.T) { onFake(t, partitions, test) })
	t.Run("real", func(t *testing.T) { test(declared(streamtest.Shared(t), partitions)) })
}

func onFake(t *testing.T, partitions int, test func(*env)) {
	t.Helper()
	streamtest.Fake(t, 3, func(e *env) { test(declared(e, partitions)) })
}

func declared(e *env, partitions int) *env {
	e.Declare("in", partitions)
	e.Declare("out", 2)
	return e
}

func config(specs ...state.Spec) pipeline.Config {
	return pipeline.Config{From: consumer.Config{Stream: "in", Group: "g", RefreshInterval: 200 * time.Millisecond}, To: producer.Config{Stream: "out"}, State: specs}
}

// toEnd runs a pipeline over what its sources have.
func toEnd(e *env, cfg pipeline.Config, handle pipeline.Handler) error {
	cfg.From.StopAtEnd = true
	p, err := pipeline.New(e.Cluster, cfg)
	if err != nil {
		return err
	}
	return p.Run(e.Ctx, handle)
}

// member is a pipeline that runs in the background, on connections of its own.
type member struct {
	*pipeline.Pipeline
	// crash ends it without a word to the broker, and stop ends it in good order.
	crash, stop func()
}

func start(e *env, cfg pipeline.Config, handle pipeline.Handler) member {
	cluster := e.With(superstream.Config{}).Cluster
	p, err := pipeline.New(cluster, cfg)
	e.Must(err)
	ctx, cancel := context.WithCancel(e.Ctx)
	var crashed atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := p.Run(ctx, handle)
		for superstream.Retryable(err) && ctx.Err() == nil {
			err = p.Run(ctx, handle)
		}
		if err != nil && !crashed.Load() {
			e.T.Errorf("the pipeline has failed: %v", err)
		}
	}()
	m := member{Pipeline: p, stop: func() { cancel(); <-done }}
	m.crash = func() { crashed.Store(true); cluster.Close(); m.stop() }
	e.T.Cleanup(m.crash)
	return m
}

func say(ctx context.Context, out *output, format string, args ...any) error {
	return out.Send(ctx, superstream.Message{Key: out.Key(), Body: fmt.Appendf(nil, format, args...)})
}

// counter gives a pipeline that sends each key's count so far.
func counter() (*state.Values[int], pipeline.Config, pipeline.Handler) {
	count := state.Value("count", codec.JSON[int]())
	return count, config(count), func(ctx context.Context, _ *delivery, out *output) error {
		count.Set(out, count.Get(out)+1)
		return say(ctx, out, "%d", count.Get(out))
	}
}

// send stores messages, each of which is a key, a space and a body.
func send(e *env, stream string, messages ...string) {
	e.T.Helper()
	p := e.Producer(producer.Config{Stream: stream})
	for _, m := range messages {
		key, body, _ := strings.Cut(m, " ")
		e.Must(p.Send(e.Ctx, superstream.Message{Key: key, Body: []byte(body)}))
	}
	e.Must(p.Close(e.Ctx))
}

// outputs gives each key's, in order.
func outputs(e *env) map[string][]string {
	byKey := map[string][]string{}
	for _, d := range e.Stored("out").All() {
		key, _ := d.Key()
		byKey[key] = append(byKey[key], string(d.Body))
	}
	return byKey
}

func awaitOutputs(e *env, n int) {
	e.T.Helper()
	testutil.Eventually(e.T, fmt.Sprint(n, " outputs"), func() bool { return e.Stored("out").Len() >= n })
}

func caughtUp(e *env, streams ...string) {
	e.T.Helper()
	for _, stream := range streams {
		testutil.Eventually(e.T, "no lag on "+stream, func() bool {
			return !slices.ContainsFunc(e.Lag(stream, "g"), func(l consumer.PartitionLag) bool { return l.Lag > 0 })
		})
	}
}

// wantCounts checks a counter's outputs, after it has gone over some numbered messages once or more.
func wantCounts(e *env, messages int, passes int) {
	e.T.Helper()
	got := outputs(e)
	for n := range min(streamtest.Keys, messages) {
		var want []string
		for i := n; i < messages; i += streamtest.Keys {
			want = append(want, strconv.Itoa(len(want)+1))
		}
		if key := streamtest.Numbered(n).Key; !slices.Equal(got[key], slices.Repeat(want, passes)) {
			e.T.Fatalf("key %s has the outputs %v, and should count to %d", key, got[key], len(want))
		}
	}
}

func growTo(e *env, stream string, from, to int) {
	e.T.Helper()
	if e.Fake == nil {
		_, err := grow.Partitions(e.Ctx, e.Cluster, queue.Connection{URL: e.Broker.AMQPURL()}, topology.Spec{Name: stream, Partitions: to})
		e.Must(err)
		return
	}
	for i := from; i < to; i++ {
		e.Must(e.Fake.AddPartition(stream, fmt.Sprint(stream, "-", i), fmt.Sprint(i)))
	}
}

// stored lists the group's state, as the name, the key and the value of each entry.
func stored(e *env) (lines []string) {
	e.T.Helper()
	for entry, err := range state.Read(e.Ctx, e.Cluster, "in", "g") {
		e.Must(err)
		lines = append(lines, fmt.Sprintf("%s %s %s", entry.Name, entry.Key, entry.Value))
	}
	slices.Sort(lines)
	return lines
}

// inSeconds takes the event time from the number that a body starts with.
func inSeconds(d *delivery) (time.Time, error) {
	first, _, _ := strings.Cut(string(d.Body), " ")
	n, err := strconv.ParseInt(first, 10, 64)
	return time.Unix(n, 0), err
}
