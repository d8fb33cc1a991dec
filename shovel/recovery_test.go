package shovel_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	amqp10 "github.com/Azure/go-amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestARestartLoopCostsOnlyTheMessageAtFault(t *testing.T) {
	r := shared(t)
	r.stream("s", 2)
	r.Queue("quorum", amqp.Table{"x-queue-type": "quorum"})
	r.Put("quorum", "{}")
	bodies := make([]string, 2999)
	for i := range bodies {
		bodies[i] = fmt.Sprintf(`{"id":%d}`, i)
	}
	r.Put("quorum", bodies...)
	def := r.intoStream(untilDrained.with(keys{"src-queue": "quorum", "dest-key": "field:id"}))
	for range 21 {
		testutil.Fails(t, r.run(def).Wait(), nil, `"id"`)
	}
	r.run(def).ends()
	is(t, "the count stored", len(r.stored("s")), len(bodies))
}

func TestStoppingIsNoFailureForAPolicyToSkip(t *testing.T) {
	r := shared(t)
	r.stream("s", 1)
	r.opts.Consumer = func(cfg *consumer.Config) { cfg.OnFailure.Then = consumer.Skip }
	proxy, url := r.Proxy()
	j := r.run(r.fromStream(keys{"dest-uri": url, "src-prefetch-count": 5})).running()
	proxy.Hold(brokertest.ToClient)
	r.produce("s", keyed(0, 50)...)
	r.WaitReady("dest", 5)
	j.Cancel()
	proxy.Release(brokertest.ToClient)
	j.ends()
	r.run(r.fromStream(untilDrained)).ends()
	noneLost(t, r.Drain("dest"), 50)
}

func TestAStreamIsRefusedAsASourceQueue(t *testing.T) {
	r := shared(t)
	r.Queue("log", amqp.Table{"x-queue-type": "stream"})
	r.Put("log", amqptest.Numbers(10)...)
	testutil.Eventually(t, "the stream to have a length", func() bool { return r.Ready("log") > 0 })
	r.stream("s", 1)
	ingestion := r.ingestion()
	ingestion.Reader.Sources[0].Queue = "log"
	for _, j := range []*job{
		r.run(r.queues(untilDrained.with(keys{"src-queue": "log", "src-consumer-args": keys{"x-stream-offset": 9}}))),
		r.run(r.queues(keys{"src-queue": "log"})),
		r.run(r.queues(keys{"src-queue": "new", "src-queue-args": keys{"x-queue-type": "stream"}})),
		r.ingest(ingestion),
	} {
		testutil.Fails(t, j.Wait(), shovel.ErrConfig, "src-super-stream")
	}
	is(t, "the destination's length", r.Ready("dest"), 0)
}

func TestIDsThatAreNotTextPassThroughStreams(t *testing.T) {
	const id = "\xff\x00\xfe"
	r := shared(t)
	r.stream("s", 0)
	r.stream("next", 0)
	r.Publish("", "s", amqp.Publishing{CorrelationId: id, MessageId: id, Type: id, AppId: id, Body: []byte("whole")})
	r.run(r.fromStream(untilDrained.with(keys{"dest-uri": r.streamURL, "dest-queue": nil, "dest-super-stream": "next"}))).ends()
	r.Publish("", "src", amqp.Publishing{CorrelationId: id, Type: id, AppId: id, ContentType: id, Headers: amqp.Table{id: id}, Body: []byte("whole")})
	r.run(r.intoStream(untilDrained.with(keys{"dest-super-stream": "next"}))).ends()
	r.run(r.fromStream(untilDrained.with(keys{"src-super-stream": "next"}))).ends()
	d := r.Get("dest")
	testutil.Equal(t, []string{string(d.Body), d.CorrelationId, d.MessageId, d.Type, d.AppId}, "whole", id, id, id, id)
	d = r.Get("dest")
	testutil.Equal(t, []any{string(d.Body), fmt.Sprintf("%s", d.Headers["x-correlation-id"]), d.Type, d.AppId, d.ContentType, d.Headers[id]}, "whole", id, id, id, id, id)
}

func TestAValueBodyIsStoredAsIfSentStraightToTheStream(t *testing.T) {
	r := shared(t)
	for _, name := range []string{"s", "direct", "next"} {
		r.stream(name, 0)
	}
	conn, err := amqp10.Dial(t.Context(), r.URL, &amqp10.ConnOptions{HostName: "vhost:" + r.broker.VHost()})
	r.Must(err)
	defer conn.Close()
	session, err := conn.NewSession(t.Context(), nil)
	r.Must(err)
	send := func(m *amqp10.Message) {
		for _, name := range []string{"src", "direct"} {
			sender, err := session.NewSender(t.Context(), "/amq/queue/"+name, nil)
			r.Must(err)
			r.Must(sender.Send(t.Context(), m, nil))
		}
	}
	send(&amqp10.Message{Value: `{"id":7}`})
	byField := untilDrained.with(keys{"dest-key": "field:id"})
	r.run(r.intoStream(byField)).ends()
	r.run(r.fromStream(byField.with(keys{"dest-uri": r.streamURL, "dest-queue": nil, "dest-super-stream": "next"}))).ends()
	key, _ := r.stored("next")[0].Key()
	is(t, "the key", key, "7")

	send(&amqp10.Message{Value: int64(5)})
	send(&amqp10.Message{Sequence: [][]any{{"a"}, {"b"}}})
	r.run(r.intoStream(untilDrained)).ends()
	sections := func(stream string) (all []string) {
		for _, d := range r.stored(stream) {
			p, err := d.Properties()
			r.Must(err)
			all = append(all, fmt.Sprintf("%q %#v %#v %v", d.Body, p.Value, p.Lists, p.Annotations["x-basic-type"]))
		}
		return all
	}
	testutil.Equal(t, sections("s"), sections("direct")...)
}

func TestQueuesAreOfTheVirtualHostsDefaultType(t *testing.T) {
	r := shared(t)
	r.API(http.MethodPut, "vhosts/{vhost}", keys{"default_queue_type": "quorum"}, nil)
	r.run(r.queues(keys{"src-queue": "a", "dest-queue": "b"})).running()
	r.run(r.queues(keys{"src-queue": nil, "src-exchange": "amq.topic", "dest-queue": "c", "dest-queue-args": keys{"x-queue-type": "classic"}})).running()
	var all []struct{ Name, Type string }
	r.API(http.MethodGet, "queues/{vhost}", nil, &all)
	var types []string
	for _, q := range all {
		if !strings.HasPrefix(q.Name, "warren.shovel.lock.") {
			types = append(types, q.Name[:1]+" "+q.Type)
		}
	}
	testutil.Equal(t, types, "a quorum", "b quorum", "c classic", "d classic", "s classic", "w quorum")
}

func TestStreamToQueueResumesWhenBothEndsAreLost(t *testing.T) {
	r := shared(t)
	r.stream("s", 2)
	source := r.streamProxy()
	lost := make(chan struct{}, 100)
	r.opts.Consumer = func(cfg *consumer.Config) {
		cfg.OnLost = func(context.Context, superstream.PartitionEvent) { lost <- struct{}{} }
	}
	dest, url := r.Proxy()
	j := r.run(r.fromStream(keys{"dest-uri": url, "src-prefetch-count": 20})).running()
	dest.Hold(brokertest.ToServer)
	r.produce("s", keyed(0, 200)...)
	j.until("a full window", func(s shovel.Status) bool { return s.Pending == 20 })
	dest.Refuse(true)
	dest.Cut()
	source.Refuse(true)
	source.Cut()
	<-lost
	source.Refuse(false)
	dest.Release(brokertest.ToServer)
	dest.Refuse(false)
	var got []string
	testutil.Eventually(t, "every message", func() bool {
		j.running()
		for r.Ready("dest") > 0 {
			got = append(got, string(r.Get("dest").Body))
		}
		missing, _ := tally(got, 200)
		return missing == 0
	})
	inKeyOrder(t, got, 7)
}

func TestIngestionOutlastsARefusedLogin(t *testing.T) {
	r := shared(t)
	r.stream("s", 1)
	user, err := r.broker.AddUser(t.Context(), brokertest.Permissions{Configure: ".*", Write: ".*", Read: ".*"})
	r.Must(err)
	proxy, _ := r.Proxy()
	cfg := r.ingestion()
	cfg.Reader.Connection.URL = proxy.URL(user.AMQPURL)
	j := r.ingest(cfg).running()
	r.Permit(user.Name)
	proxy.Cut()
	j.says(shovel.Starting, "refused")
	r.Permit(user.Name, ".*", ".*", ".*")
	r.Put("src", "0")
	j.forwarded(1)
}

func TestBytesThatAreNoMessageTerminate(t *testing.T) {
	r := shared(t)
	r.stream("s", 0)
	r.produce("s", keyed(0, 1)...)
	spoiling := func(c *superstream.Config) {
		c.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return spoiler{conn}, err
		}
	}
	r.withClusterAs(spoiling, producing(t, "s", superstream.Message{Body: []byte(spoiled)}))
	var held topology.Range
	r.withCluster(func(c *superstream.Cluster) (err error) {
		held, err = topology.Offsets(t.Context(), c, "s")
		return err
	})
	j := r.run(r.fromStream(nil))
	testutil.Fails(t, j.Wait(), superstream.ErrMalformed, fmt.Sprint("offset ", held.Last, " "))
	is(t, "the state", j.Status().State, shovel.Terminated)
	testutil.Equal(t, r.Drain("dest"), "0")
}

const spoiled = "not AMQP 1.0"

// A spoiler overwrites the section header of a message whose body is spoiled.
type spoiler struct{ net.Conn }

func (s spoiler) Write(p []byte) (int, error) {
	header := []byte{0, 0x53, 0x75, 0xa0, byte(len(spoiled))}
	return s.Conn.Write(bytes.ReplaceAll(p, append(header, spoiled...), []byte("plain"+spoiled)))
}

// The broker learns of a lost connection after the shovel does, and until then
// keeps the oldest messages for a consumer that is gone.
func TestOrderIsKeptWhileAFormerConsumerLingers(t *testing.T) {
	r := shared(t)
	far, farURL := r.Proxy()
	near, err := brokertest.NewProxy(far.Addr())
	r.Must(err)
	t.Cleanup(func() { _ = near.Close() })
	other, otherURL := r.Proxy()
	j := r.run(r.queues(keys{"src-uri": []string{near.URL(farURL), otherURL}, "src-prefetch-count": 10})).running()
	far.Hold(brokertest.ToClient)
	far.Hold(brokertest.ToServer)
	r.Put("src", amqptest.Numbers(30)...)
	near.Refuse(true)
	near.Cut()
	j.until("it to be back", func(s shovel.Status) bool { return s.Forwarded > 0 || other.Accepted() > 3 })
	far.Cut()
	j.forwarded(30).stop()
	testutil.Equal(t, r.Drain("dest"), amqptest.Numbers(30)...)
}

func TestNoMessageOvertakesOneThatIsHeld(t *testing.T) {
	r := shared(t)
	j := r.run(r.queues(keys{"dest-queue": nil, "dest-exchange": "amq.fanout"})).running()
	r.Put("src", "0")
	j.until("it to be held", func(s shovel.Status) bool { return s.Held == 1 })
	r.Bind("dest", "amq.fanout", "")
	r.Put("src", "1")
	j.forwarded(2)
	testutil.Equal(t, r.Drain("dest"), "0", "1")
}
