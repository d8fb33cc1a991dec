package shovel_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"strings"
	"testing"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// keys are a definition as a user writes it.
type keys map[string]any

func (k keys) with(more keys) keys {
	out := maps.Clone(k)
	maps.Copy(out, more)
	return out
}

func (k keys) json() []byte {
	text, _ := json.Marshal(k)
	return text
}

// MarshalJSON leaves out the keys that are nil.
func (k keys) MarshalJSON() ([]byte, error) {
	set := map[string]any(maps.Clone(k))
	maps.DeleteFunc(set, func(_ string, v any) bool { return v == nil })
	return json.Marshal(set)
}

func (k keys) parse(t *testing.T) shovel.Definition {
	t.Helper()
	def, err := shovel.ParseDefinition(k.json())
	if err != nil {
		t.Fatal(err)
	}
	return def
}

// rig is a test's broker.
type rig struct {
	*amqptest.Client
	t         *testing.T
	broker    *brokertest.Broker
	streamURL string
	opts      shovel.Options
}

// shared returns a rig that has the queues src and dest.
func shared(t *testing.T) *rig {
	t.Parallel()
	r := on(t, brokertest.Shared(t), 0)
	r.Queue("src", nil)
	r.Queue("dest", nil)
	return r
}

func on(t *testing.T, b *brokertest.Broker, node int) *rig {
	return &rig{Client: amqptest.New(t, b, node), t: t, broker: b, streamURL: b.Node(node).URL()}
}

// queues is a shovel from src to dest.
func (r *rig) queues(more keys) keys {
	return keys{"src-uri": r.URL, "src-queue": "src", "dest-uri": r.URL, "dest-queue": "dest", "reconnect-delay": 0.02}.with(more)
}

// intoStream is a shovel from src to the super stream s.
func (r *rig) intoStream(more keys) keys {
	return r.queues(keys{"dest-uri": r.streamURL, "dest-queue": nil, "dest-super-stream": "s"}).with(more)
}

// fromStream is a shovel from the super stream s to dest.
func (r *rig) fromStream(more keys) keys {
	return r.queues(keys{"src-uri": r.streamURL, "src-queue": nil, "src-super-stream": "s"}).with(more)
}

// streamProxy sends every stream connection of the rig's shovels through a proxy.
func (r *rig) streamProxy() *brokertest.Proxy {
	p, err := brokertest.NewProxy(r.broker.Node(0).Addr())
	r.Must(err)
	r.t.Cleanup(func() { _ = p.Close() })
	r.opts.Cluster = func(c *superstream.Config) {
		c.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, p.Addr())
		}
	}
	return p
}

func (r *rig) withCluster(f func(*superstream.Cluster) error) {
	r.t.Helper()
	r.withClusterAs(func(*superstream.Config) {}, f)
}

func (r *rig) withClusterAs(adjust func(*superstream.Config), f func(*superstream.Cluster) error) {
	r.t.Helper()
	cfg := superstream.Config{URLs: []string{r.streamURL}}
	adjust(&cfg)
	cluster, err := superstream.Connect(r.t.Context(), cfg)
	r.Must(err)
	defer cluster.Close()
	r.Must(f(cluster))
}

// stream declares a super stream, or with no partitions a plain one.
func (r *rig) stream(name string, partitions int) {
	r.t.Helper()
	r.withCluster(func(c *superstream.Cluster) error {
		return topology.Declare(r.t.Context(), c, topology.Spec{Name: name, Partitions: partitions, Plain: partitions == 0})
	})
}

func (r *rig) produce(stream string, messages ...superstream.Message) {
	r.t.Helper()
	r.withCluster(producing(r.t, stream, messages...))
}

func producing(t *testing.T, stream string, messages ...superstream.Message) func(*superstream.Cluster) error {
	return func(c *superstream.Cluster) error {
		p, err := producer.New(t.Context(), c, producer.Config{Stream: stream})
		if err != nil {
			return err
		}
		for _, m := range messages {
			err = errors.Join(err, p.Send(t.Context(), m))
		}
		return errors.Join(err, p.Close(t.Context()))
	}
}

// keyed returns the messages numbered from first up to end, under seven keys.
func keyed(first, end int) (all []superstream.Message) {
	for i := first; i < end; i++ {
		all = append(all, superstream.Message{Key: fmt.Sprint("key-", i%7), Body: fmt.Append(nil, i)})
	}
	return all
}

// stored returns all that a stream holds, in order within each partition.
func (r *rig) stored(stream string) []superstream.Delivery {
	r.t.Helper()
	var all testutil.List[superstream.Delivery]
	r.withCluster(func(cluster *superstream.Cluster) error {
		c, err := consumer.New(cluster, consumer.Config{Stream: stream, StopAtEnd: true})
		r.Must(err)
		return c.Run(r.t.Context(), func(_ context.Context, d *superstream.Delivery) error {
			all.Add(*d)
			return nil
		})
	})
	return all.All()
}

func bodies(all []superstream.Delivery) (out []string) {
	for _, d := range all {
		out = append(out, string(d.Body))
	}
	return out
}

// job is a running shovel.
type job struct {
	*shovel.Shovel
	*testutil.Task
	t *testing.T
}

func (r *rig) run(def keys) *job {
	r.t.Helper()
	s, err := shovel.New("test", def.parse(r.t), r.opts)
	r.Must(err)
	return start(r.t, s)
}

func start(t *testing.T, s *shovel.Shovel) *job {
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%+v", s.Status())
		}
	})
	return &job{Shovel: s, Task: testutil.Go(t, s.Run), t: t}
}

func (j *job) until(what string, cond func(shovel.Status) bool) *job {
	j.t.Helper()
	testutil.Eventually(j.t, what, func() bool {
		s := j.Status()
		if !cond(s) && s.State == shovel.Terminated {
			j.t.Fatalf("terminated while waiting for %s", what)
		}
		return cond(s)
	})
	return j
}

func (j *job) running() *job {
	j.t.Helper()
	return j.until("running", func(s shovel.Status) bool { return s.State == shovel.Running })
}

func (j *job) forwarded(n int64) *job {
	j.t.Helper()
	return j.until(fmt.Sprint(n, " forwarded"), func(s shovel.Status) bool { return s.Forwarded >= n })
}

func (j *job) says(state shovel.State, why string) *job {
	j.t.Helper()
	return j.until(why, func(s shovel.Status) bool { return s.State == state && strings.Contains(s.Error, why) })
}

// ends waits for the shovel to stop by itself.
func (j *job) ends() shovel.Status {
	j.t.Helper()
	if err := j.Wait(); err != nil || j.Status().State != shovel.Stopped {
		j.t.Fatalf("it is %s: %v", j.Status().State, err)
	}
	return j.Status()
}

func (j *job) stop() shovel.Status {
	j.t.Helper()
	j.Cancel()
	return j.ends()
}

func is[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// tally compares bodies with the numbers below n.
func tally(got []string, n int) (lost, repeated int) {
	seen := map[string]bool{}
	for _, body := range got {
		seen[body] = true
	}
	for _, body := range amqptest.Numbers(n) {
		if !seen[body] {
			lost++
		}
	}
	return lost, len(got) - (n - lost)
}

func exactlyOnce(t *testing.T, got []string, n int) {
	t.Helper()
	if lost, repeated := tally(got, n); lost != 0 || repeated != 0 {
		t.Fatalf("of %d, %d are lost and %d repeated", n, lost, repeated)
	}
}

func noneLost(t *testing.T, got []string, n int) {
	t.Helper()
	if lost, _ := tally(got, n); lost != 0 {
		t.Fatalf("of %d, %d are lost", n, lost)
	}
}
