package shovel_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestASecondReplicaStandsBy(t *testing.T) {
	ingestion := func(r *rig) *job {
		cfg := r.ingestion()
		cfg.Deduplicate = ""
		return r.ingest(cfg)
	}
	for name, c := range map[string]struct {
		start      func(*rig) *job
		restricted bool
	}{
		"of an ingestion":                  {ingestion, false},
		"of a shovel":                      {func(r *rig) *job { return r.run(r.intoStream(nil)) }, false},
		"of an ingestion that cannot lock": {ingestion, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			r.stream("s", 1)
			reader := *r
			if c.restricted {
				user, err := r.broker.AddUser(t.Context(), brokertest.Permissions{Read: "^src$"})
				r.Must(err)
				reader.Client = amqptest.New(t, r.broker, 0)
				reader.URL = user.AMQPURL
			}
			replicas := []*job{c.start(&reader), c.start(&reader)}
			replicas[0].running()
			replicas[1].running()
			all := amqptest.Numbers(600)
			r.Put("src", all[:300]...)
			testutil.Eventually(t, "the first half", func() bool { return replicas[0].Status().Forwarded+replicas[1].Status().Forwarded == 300 })
			if replicas[1].Status().Forwarded == 300 {
				slices.Reverse(replicas)
			}
			is(t, "the standby's count", replicas[1].Status().Forwarded, 0)
			replicas[0].stop()
			r.Put("src", all[300:]...)
			replicas[1].forwarded(300).stop()
			testutil.Equal(t, bodies(r.stored("s")), all...)
		})
	}
}

// From RabbitMQ 4.3, a quorum queue keeps a lost node's consumer and its messages for longer
// than three heartbeats. Another consumer stands in for that one.
func TestAShovelOutwaitsALostNodesConsumer(t *testing.T) {
	r := shared(t)
	r.Queue("quorum", amqp.Table{"x-queue-type": "quorum"})
	proxy, through := r.Proxy()
	r.opts.Connection = func(c *queue.Connection) { c.Heartbeat = time.Second }
	j := r.run(r.queues(keys{"src-uri": through, "src-queue": "quorum"})).running()
	proxy.Refuse(true)
	proxy.Cut()
	r.WaitConsumers("quorum", 0)
	lost := r.Channel()
	r.Must(lost.Qos(5, 0, false))
	_, err := lost.Consume("quorum", "", false, false, false, false, nil)
	r.Must(err)
	r.Put("quorum", amqptest.Numbers(10)...)
	proxy.Refuse(false)
	back := time.Now()
	j.until("four heartbeats", func(s shovel.Status) bool { return s.Forwarded > 0 || time.Since(back) > 4500*time.Millisecond })
	r.Must(lost.Close())
	j.forwarded(10).stop()
	testutil.Equal(t, r.Drain("dest"), amqptest.Numbers(10)...)
}

var regions = []string{"eu", "us", "apac"}

func (r *rig) declare(spec topology.Spec, names ...string) {
	r.withCluster(func(c *superstream.Cluster) error {
		for _, spec.Name = range names {
			r.Must(topology.Declare(r.t.Context(), c, spec))
		}
		return nil
	})
}

func (r *rig) drainingStream() keys {
	return r.fromStream(untilDrained.with(keys{"dest-uri": r.streamURL, "dest-queue": nil, "dest-super-stream": "d"}))
}

func TestMixedWritersMessagesStayTogether(t *testing.T) {
	for name, c := range map[string]struct {
		spec    topology.Spec
		ends    []string
		routing partition.Strategy
	}{
		"numbered":     {topology.Spec{Partitions: 3}, []string{"0", "1", "2"}, nil},
		"binding keys": {topology.Spec{BindingKeys: regions}, regions, partition.BindingKey()},
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			r.declare(c.spec, "s", "d")
			r.withCluster(func(cluster *superstream.Cluster) error {
				for _, omit := range []bool{true, false} {
					p, err := producer.New(t.Context(), cluster, producer.Config{Stream: "s", Routing: c.routing, OmitKey: omit})
					r.Must(err)
					for _, key := range regions {
						r.Must(p.Send(t.Context(), superstream.Message{Key: key, Body: fmt.Append(nil, key, omit)}))
					}
					r.Must(p.Close(t.Context()))
				}
				return nil
			})
			for _, end := range c.ends {
				r.Publish("s", end, amqp.Publishing{Body: []byte("amqp " + end)})
			}
			r.run(r.drainingStream()).ends()
			for _, end := range c.ends {
				testutil.Equal(t, bodies(r.stored("d-"+end)), bodies(r.stored("s-"+end))...)
			}
		})
	}
}

func TestAQueueGoesByTheDestinationsBindingKeys(t *testing.T) {
	r := shared(t)
	r.declare(topology.Spec{BindingKeys: regions}, "s")
	r.Bind("src", "amq.fanout", "")
	publish := func(keys ...string) {
		for _, key := range keys {
			r.Publish("amq.fanout", key, amqp.Publishing{Body: []byte(key)})
		}
	}
	cfg := r.ingestion()
	cfg.Key, cfg.Deduplicate, cfg.Reader.Sources[0].OnBadMessage = nil, "", queue.Skip
	publish(regions...)
	r.run(r.intoStream(untilDrained)).ends()
	publish(regions...)
	r.ingest(cfg).forwarded(3).stop()
	for _, region := range regions {
		testutil.Equal(t, bodies(r.stored("s-"+region)), region, region)
	}
	publish("mars")
	testutil.Fails(t, r.ingest(cfg).Wait(), shovel.ErrConfig, `"mars"`, "hash")
	r.run(r.intoStream(untilDrained.with(keys{"dest-routing": "hash"}))).ends()
	is(t, "the count stored", len(r.stored("s")), 7)
}

// noOffsets forgets a group's commits, as a kill does.
type noOffsets struct{}

func (noOffsets) Load(context.Context, string, string) (int64, bool, error) { return 0, false, nil }
func (noOffsets) Save(context.Context, string, string, int64) error         { return nil }

func TestMessagesThatWereHashedByTheirPartitionsNameAreReplayedSo(t *testing.T) {
	for name, spec := range map[string]topology.Spec{"numbered": {Partitions: 3}, "binding keys": {BindingKeys: regions}} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			r.declare(spec, "s", "d")
			fill := func(from, to int) {
				messages := keyed(from, to)
				for i := range messages {
					messages[i].Key = strings.Repeat(regions[i%3], i%2)
				}
				r.produce("s", messages...)
			}
			fill(0, 30)
			r.withCluster(func(c *superstream.Cluster) error {
				p, err := pipeline.New(c, pipeline.Config{
					From: consumer.Config{Stream: "s", Group: "warren.shovel.test", StopAtEnd: true, Store: noOffsets{}},
					To:   producer.Config{Stream: "d", Routing: partition.Hash()},
				})
				r.Must(err)
				return p.Run(t.Context(), func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
					key, _ := d.Key()
					return out.Send(ctx, superstream.Message{Key: cmp.Or(key, d.Partition), Body: d.Body})
				})
			})
			r.run(r.drainingStream()).ends()
			fill(30, 60)
			r.run(r.drainingStream()).ends()
			exactlyOnce(t, bodies(r.stored("d")), 60)
		})
	}
}
