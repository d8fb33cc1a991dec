package fakecluster_test

import (
	"net"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/wire"
)

// subject is a broker under test, real or fake.
type subject struct {
	t    *testing.T
	real *brokertest.Broker
	fake *fakecluster.Cluster
}

func (s subject) addr(node int) string {
	if s.fake != nil {
		return s.fake.Nodes()[node].Addr()
	}
	return s.real.Node(node).Addr()
}

func (s subject) dial(node int, heartbeat uint32) *client {
	dial, vhost := new(net.Dialer).DialContext, "/"
	if s.fake != nil {
		dial = s.fake.Dial
	} else {
		vhost = s.real.VHost()
	}
	conn, err := dial(s.t.Context(), "tcp", s.addr(node))
	s.must(err)
	return login(s.t, conn, vhost, heartbeat)
}

func (s subject) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s subject) addPartition(index int) {
	key := strconv.Itoa(index)
	if s.fake != nil {
		s.must(s.fake.AddPartition("s", "s-"+key, key))
		return
	}
	conn, err := amqp.Dial(s.real.AMQPURL())
	s.must(err)
	defer conn.Close()
	channel, err := conn.Channel()
	s.must(err)
	_, err = channel.QueueDeclare("s-"+key, true, false, false, false, amqp.Table{"x-queue-type": "stream"})
	s.must(err)
	s.must(channel.QueueBind("s-"+key, key, "s", false, amqp.Table{"x-stream-partition-order": int32(index)}))
}

// Each fact about one node is checked on the fake, and on RabbitMQ.
func TestConformance(t *testing.T) {
	for name, check := range facts {
		t.Run(name+"/fake", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := subject{t: t, fake: fakecluster.New(t, fakecluster.Config{})}
				check(s, s.dial(0, 0))
			})
		})
		t.Run(name+"/real", func(t *testing.T) {
			if strings.HasPrefix(name, "slow:") && !testutil.Full() {
				t.Skip("it takes up to two minutes; set WARREN_TEST_FULL")
			}
			t.Parallel()
			s := subject{t: t, real: brokertest.Shared(t)}
			check(s, s.dial(0, 0))
		})
	}
}

var facts = map[string]func(s subject, c *client){
	"ids at or below the highest are confirmed and dropped": func(_ subject, c *client) {
		c.open("p", nil, 0)
		same(c, "an unknown name's sequence", c.sequence("p"), 0)
		c.put(0, 0)
		same(c, "the sequence after id 0", c.sequence("p"), 0)
		c.send(publish(0, []byte("m"), 5, 3, 6, 6, 7))
		sameList(c, "the first confirm", c.confirmed(1), 3, 6)
		sameList(c, "the second", c.confirmed(1), 5, 6, 7)
		same(c, "sequence", c.sequence("p"), 7)
		c.ok(subscribe(0, "s", at(1), 1, nil))
		d := c.delivery()
		same(c, "offsets", [2]int64{d.First, d.End()}, [2]int64{1, 4})
		same(c, "a trailer is announced and not sent", d.trailerSize > 0 && d.trailerBytes == 0, true)
	},
	"a name is exclusive only within a connection": func(s subject, c *client) {
		c.open("p", nil, 2)
		c.expect(wire.PreconditionFailed, declare(1, "p", "s"))
		other := s.dial(0, 0)
		other.ok(declare(0, "p", "s"))
		other.put(0, 1)
		same(c, "last chunk", c.stats().Last, 1)
	},
	"a sub-entry has one id and an offset for each message": func(_ subject, c *client) {
		c.open("p", nil, 0)
		for _, id := range []byte{1, 1, 2} {
			frame, err := wire.AppendSubEntry(append(wire.BeginPublish(nil, 0), 0, 0, 0, 0, 0, 0, 0, id), wire.None, 3, make([]byte, 12))
			same(c, "packing", err, nil)
			wire.FinishPublish(frame, 1, false)
			c.write(frame)
			sameList(c, "confirm", c.confirmed(1), uint64(id))
		}
		c.ok(subscribe(0, "s", first, 9, properties{"filter.0": "x", "match-unfiltered": "true"}))
		c.delivered(0, 3)
	},
	"a sub-entry with a filter value drops the connection": func(_ subject, c *client) {
		c.open("", nil, 0)
		frame, err := wire.AppendSubEntry(append(wire.BeginPublish(nil, 0), 0, 0, 0, 0, 0, 0, 0, 1, 0xff, 0xff), wire.None, 1, make([]byte, 4))
		same(c, "packing", err, nil)
		wire.FinishPublish(frame, 1, true)
		c.write(frame)
		c.dropped()
	},
	"filters select whole chunks": func(_ subject, c *client) {
		c.open("", nil, 1)
		for _, values := range [][]string{{"a", "b"}, {"c"}} {
			f := wire.Begin(nil, wire.Publish).Uint8(0).Uint32(uint32(len(values)))
			for _, value := range values {
				f = f.Int64(1).Text(value).Bytes([]byte("m"))
			}
			frame, _ := f.Finish()
			wire.FinishPublish(frame, len(values), true)
			c.write(frame)
			c.confirmed(len(values))
		}
		c.ok(subscribe(0, "s", first, 9, properties{"filter.0": "b"}))
		d := c.delivery()
		same(c, "first, records and filter size", [3]int64{d.First, d.Records, int64(d.filterSize)}, [3]int64{1, 2, 16})
		c.ok(subscribe(1, "s", first, 9, properties{"filter.0": "c", "match-unfiltered": "true"}))
		c.delivered(0, 3)
	},
	"a segment roll keeps the 255 newest names": func(_ subject, c *client) {
		c.open("old", properties{"stream-max-segment-size-bytes": "100000"}, 1)
		for i := range 260 {
			c.ok(declare(1, "p"+strconv.Itoa(i), "s"))
			c.put(1, 1)
			c.ok(wire.Request(wire.DeletePublisher).Uint8(1))
		}
		same(c, "before the roll", c.sequence("old"), 1)
		c.ok(declare(1, "", "s"))
		c.send(publish(1, make([]byte, 100_000), 1))
		c.confirmed(1)
		c.put(1, 2)
		same(c, "after it", [2]uint64{c.sequence("old"), c.sequence("p259")}, [2]uint64{0, 1})
	},
	"retention passes readers and offsets, and not sequences": func(_ subject, c *client) {
		c.open("p", properties{"stream-max-segment-size-bytes": "1000", "max-length-bytes": "3000"}, 1)
		c.store("low", 0)
		c.store("high", 1<<62)
		c.ok(subscribe(0, "s", first, 1, nil))
		c.delivered(0)
		c.ok(declare(1, "", "s"))
		testutil.Eventually(c.T, "the offset to go", func() bool {
			c.send(publish(1, make([]byte, 1000), 1))
			c.confirmed(1)
			return c.stats().First > 10 && c.exchange(queryOffset("low", "s")).Code() == wire.NoOffset
		})
		same(c, "a high offset", c.ok(queryOffset("high", "s")).Uint64(), 1<<62)
		same(c, "sequence", c.sequence("p"), 1)
		c.ok(subscribe(1, "s", at(0), 1, properties{"chunk_selector": "all"}))
		d := c.delivery()
		same(c, "a segment starts with a snapshot", d.First > 10 && d.kind == 2, true)
		c.send(credit(0, 2))
		// While retention is removing the segment that is now first, the reader finds none, and waits for a write or a credit.
		testutil.Eventually(c.T, "two more chunks", func() bool {
			c.send(credit(0, 0))
			c.stats()
			return len(c.unread[wire.Deliver]) == 2
		})
		c.delivery()
		same(c, "the reader has jumped", c.delivery().First > 10, true)
	},
	"a snapshot comes before its batch, and has that batch's sequence": func(_ subject, c *client) {
		c.open("p", properties{"stream-max-segment-size-bytes": "1000"}, 0)
		for id := range int64(2) {
			c.send(publish(0, make([]byte, 1000), id+1))
			c.confirmed(1)
		}
		c.ok(subscribe(0, "s", at(1), 9, properties{"chunk_selector": "all"}))
		frame := c.take(wire.Deliver)[1:]
		entry, _, _ := wire.CutMessage(frame[wire.ChunkHeaderSize:])
		sequences, err := wire.Sequences(entry, true)
		same(c, "the snapshot", err, nil)
		sameList(c, "its sequences", sequences, wire.Sequence{Name: "p", ID: 2, At: 1})
		batch := c.delivery()
		same(c, "the batch, with no trailer", [2]int64{batch.First, int64(batch.trailerSize)}, [2]int64{2, 0})
	},
	"a stored offset is a chunk that only some see": func(_ subject, c *client) {
		c.open("p", nil, 0)
		same(c, "empty", c.stats(), wire.Stats{First: -1, Last: -1, Committed: -1})
		c.store("g", 7)
		testutil.Eventually(c.T, "the statistics", func() bool { return c.stats() == wire.Stats{} })
		c.ok(subscribe(0, "s", last, 1, nil))
		c.delivered()
		c.ok(unsubscribe(0))
		c.put(0, 1, 2, 3)
		c.store("g", 2)
		testutil.Eventually(c.T, "the statistics", func() bool { return c.stats() == wire.Stats{Last: 4, Committed: 4} })
		c.ok(subscribe(0, "s", last, 9, nil))
		c.delivered(1)
		c.ok(subscribe(1, "s", first, 9, properties{"chunk_selector": "all"}))
		tracking, messages := c.delivery(), c.delivery()
		same(c, "kinds", [2]byte{tracking.kind, messages.kind}, [2]byte{1, 0})
		same(c, "the trailer is sent", messages.trailerBytes > 0, true)
		c.delivered(4)
	},
	"the last store wins, and a refused one is silent": func(_ subject, c *client) {
		c.open("", nil, 0)
		c.expect(wire.NoOffset, queryOffset("g", "s"))
		c.store("g", 1000)
		c.store("g", 1)
		c.send(wire.Begin(nil, wire.StoreOffset).Text("g").Text("missing").Int64(1))
		c.expect(wire.StreamNotFound, queryOffset("g", "missing"))
		c.send(wire.Begin(nil, wire.StoreOffset).Text(strings.Repeat("n", 256)).Text("s").Int64(1))
		c.expect(wire.NoOffset, queryOffset(strings.Repeat("n", 256), "s"))
		c.ok(wire.Request(wire.Delete).Text("s"))
		c.ok(create("s", nil))
		c.expect(wire.NoOffset, queryOffset("g", "s"))
	},
	"a subscription starts at a whole chunk, or at the end": func(_ subject, c *client) {
		c.open("", nil, 0)
		c.put(0, 1, 2, 3)
		c.ok(subscribe(0, "s", at(2), 1, nil))
		c.delivered(0)
		c.ok(subscribe(1, "s", wire.OffsetSpec{Type: wire.OffsetTimestamp, Value: 1}, 1, nil))
		c.delivered(0)
		c.ok(subscribe(2, "s", at(100), 1, nil))
		c.ok(subscribe(3, "s", wire.OffsetSpec{Type: wire.OffsetTimestamp, Value: time.Now().Add(time.Hour).UnixMilli()}, 1, nil))
		c.ok(subscribe(4, "s", next, 1, nil))
		c.delivered()
		c.put(0, 4)
		c.delivered(3, 3, 3)
	},
	"delivery waits for more than half the first credit": func(_ subject, c *client) {
		c.open("", nil, 20)
		c.ok(subscribe(0, "s", first, 4, nil))
		c.delivered(0, 1, 2, 3)
		c.send(credit(0, 2))
		c.delivered()
		c.send(credit(0, 1))
		c.delivered(4, 5, 6)
		c.send(credit(0, 40_000))
		c.delivered()
		c.send(credit(9, 1))
		same(c, "an unknown subscription", c.await(wire.Credit|wire.Response).Code(), wire.SubscriptionNotFound)
	},
	"ids are exclusive, and the frame maximum is not enforced": func(_ subject, c *client) {
		same(c, "the offer", c.offer, [2]uint32{1 << 20, 60})
		c.open("", nil, 0)
		c.expect(wire.PreconditionFailed, declare(0, "", "s"))
		c.ok(subscribe(255, "s", first, 1, nil))
		c.expect(wire.SubscriptionExists, subscribe(255, "s", first, 1, nil))
		c.send(publish(0, make([]byte, 3<<20), 1))
		same(c, "size", c.delivery().Size, 3<<20+4)
	},
	"a silent client is dropped after three heartbeats": func(s subject, _ *client) {
		c := s.dial(0, 1)
		took := c.dropped()
		same(c, "after "+took.String(), took > 1500*time.Millisecond && len(c.unread[wire.Heartbeat]) > 0, true)
	},
	"deleting a stream ends all that uses it": func(s subject, c *client) {
		c.open("", nil, 0)
		c.ok(subscribe(0, "s", first, 1, nil))
		asker := s.dial(0, 0)
		asker.expect(wire.NoOffset, queryOffset("g", "s"))
		s.dial(0, 0).ok(wire.Request(wire.Delete).Text("s"))
		same(c, "update", [2]wire.Code{c.await(wire.MetadataUpdate).Code(), asker.await(wire.MetadataUpdate).Code()}, [2]wire.Code{6, 6})
		c.send(publish(0, nil, 1))
		r := c.await(wire.PublishError)
		same(c, "error", [4]uint64{uint64(r.Uint8()), uint64(r.Uint32()), r.Uint64(), uint64(r.Code())}, [4]uint64{0, 1, 1, 18})
		c.expect(wire.SubscriptionNotFound, unsubscribe(0))
		testutil.Eventually(c.T, "the stream to go", func() bool { return c.exchange(declare(0, "", "s")).Code() == wire.StreamNotFound })
	},
	"partitions are the bindings, in their order": func(s subject, c *client) {
		partitions := func(name string) wire.Frame { return wire.Request(wire.Partitions).Text(name) }
		c.ok(create("s", nil))
		c.expect(wire.StreamExists, create("s", nil))
		c.expect(wire.PreconditionFailed, create("s", properties{"max-age": "1h"}))
		c.expect(wire.StreamNotFound, partitions("s"))
		c.expect(wire.StreamNotFound, partitions("missing"))
		c.ok(createSuper("s", 2))
		c.expect(wire.StreamExists, createSuper("s", 3))
		s.addPartition(2)
		c.none(wire.MetadataUpdate)
		sameList(c, "partitions", c.ok(partitions("s")).Texts(), "s-0", "s-1", "s-2")
		sameList(c, "route", c.ok(wire.Request(wire.Route).Text("2").Text("s")).Texts(), "s-2")
		sameList(c, "no route", c.ok(wire.Request(wire.Route).Text("9").Text("s")).Texts())
		c.ok(wire.Request(wire.Delete).Text("s-1"))
		sameList(c, "partitions", c.ok(partitions("s")).Texts(), "s-0", "s-2")
		c.join(0, "s-2")
		c.told(0, true)
		c.ok(wire.Request(wire.DeleteSuperStream).Text("s"))
		same(c, "placement", c.placement("s-0").Code, wire.StreamNotFound)
	},
	"a group needs a name, and one way of reading": func(_ subject, c *client) {
		c.ok(createSuper("s", 2))
		c.expect(wire.PreconditionFailed, subscribe(0, "s-1", first, 0, properties{"single-active-consumer": "true"}))
		c.join(0, "s-1")
		c.expect(wire.PreconditionFailed, subscribe(1, "s-1", first, 0, properties{"single-active-consumer": "true", "name": "g"}))
		c.ok(subscribe(2, "s-0", first, 0, properties{"single-active-consumer": "true", "name": "g", "super-stream": "wrong"}))
	},
	"partition i goes to member i mod n, after the owner's answer": func(_ subject, c *client) {
		c.ok(createSuper("s", 3))
		c.join(0, "s-2")
		same(c, "the first correlation", c.told(0, true), 0)
		c.answer(0)
		c.join(1, "s-2")
		c.join(2, "s-2")
		pending := c.told(0, false)
		c.expect(wire.NoOffset, queryOffset("g", "s-2"))
		c.none(wire.ConsumerUpdate)
		c.answer(pending)
		c.answer(c.told(2, true))
		c.ok(unsubscribe(2))
		c.told(0, true)
	},
	"updates pile up, and each answered deactivation activates someone": func(_ subject, c *client) {
		c.ok(createSuper("s", 6))
		c.join(0, "s-5")
		c.join(1, "s-5")
		c.join(2, "s-5")
		c.told(0, true)
		one, two := c.told(0, false), c.told(0, false)
		c.answer(one)
		c.answer(c.told(2, true))
		c.join(3, "s-5")
		c.told(2, false)
		c.answer(two)
		c.told(1, true)
	},
	"a member that is chosen again while it steps down is not told": func(_ subject, c *client) {
		c.ok(createSuper("s", 2))
		c.join(0, "s-1")
		c.answer(c.told(0, true))
		c.join(1, "s-1")
		pending := c.told(0, false)
		c.ok(unsubscribe(1))
		c.answer(pending)
		c.join(2, "s-1")
		c.told(0, false) // with no activation before it
	},
	"an owner that leaves is not told, and the next starts at once": func(_ subject, c *client) {
		c.ok(createSuper("s", 2))
		c.join(0, "s-1")
		c.answer(c.told(0, true))
		c.join(1, "s-1")
		c.told(0, false)
		c.ok(unsubscribe(0))
		c.told(1, true)
		c.none(wire.ConsumerUpdate)
	},
	"a standby's credit is refused and counts, and an error does not decline": func(_ subject, c *client) {
		c.open("", nil, 4)
		plain := properties{"single-active-consumer": "true", "name": "g"}
		c.ok(subscribe(0, "s", first, 0, plain))
		c.ok(subscribe(1, "s", first, 0, plain))
		c.send(credit(1, 2))
		same(c, "credit", c.await(wire.Credit|wire.Response).Code(), wire.PreconditionFailed)
		c.answer(c.told(0, true))
		c.ok(unsubscribe(0))
		c.send(answer(c.told(1, true), wire.InternalError, at(1)))
		c.delivered(1, 2)
	},
	"slow: an unanswered update drops the connection, even after an unsubscribe": func(s subject, c *client) {
		c.ok(createSuper("s", 1))
		c.join(0, "s-0")
		c.told(0, true)
		c.ok(unsubscribe(0))
		c.join(1, "s-0")
		c.answer(c.told(1, true))
		other := s.dial(0, 0)
		other.join(0, "s-0")
		took := c.dropped()
		same(c, "after "+took.String(), took > 55*time.Second && len(c.unread[wire.Close]) == 0, true)
		other.told(0, true)
	},
}
