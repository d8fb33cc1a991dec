package shovel_test

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/buildinfo"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/superstream"
)

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		g, _ := json.Marshal(got)
		w, _ := json.Marshal(want)
		t.Errorf("\n got %s\nwant %s", g, w)
	}
}

// samples are a bare message, and ones with every property and kind of header.
func samples() []amqp.Publishing {
	at := time.Unix(1_700_000_000, 0)
	return []amqp.Publishing{
		{},
		{Body: []byte("transient"), DeliveryMode: amqp.Transient, MessageId: "urn:uuid:550e8400-e29b-41d4-a716-446655440000", ReplyTo: "a b/é"},
		{
			Body: []byte("\x00\xff full"), ContentType: "a/b", ContentEncoding: "gzip", DeliveryMode: amqp.Persistent, Priority: 3,
			CorrelationId: "c", ReplyTo: "replies", Expiration: "600000", MessageId: "m", Timestamp: at, Type: "t", AppId: "app",
			Headers: amqp.Table{
				"text": "é", "bool": true, "i8": int8(-1), "i16": int16(-2), "i32": int32(-3), "i64": int64(-1 << 60), "u8": uint8(4),
				"f32": float32(1.5), "f64": 2.5, "time": at, "null": nil, "bytes": []byte{0, 255},
				"x-text": "x", "x-list": []any{"a", int64(1)}, "x-table": amqp.Table{"k": "v"},
			},
		},
	}
}

// arrived returns dest's next messages, without what their delivery adds.
func (r *rig) arrived(queue string, n int) (all []amqp.Delivery) {
	for range n {
		d := r.Get(queue)
		d.Acknowledger, d.DeliveryTag, d.MessageCount = nil, 0, 0
		all = append(all, d)
	}
	return all
}

func TestSameDeliveriesAsThePlugin(t *testing.T) {
	toExchange := keys{"dest-queue": nil, "dest-exchange": "amq.fanout"}
	for name, more := range map[string]keys{
		"queue to queue":         nil,
		"on-publish":             {"ack-mode": "on-publish", "src-protocol": "amqp091", "dest-protocol": "amqp091"},
		"no-ack":                 {"ack-mode": "no-ack"},
		"the key is kept":        toExchange,
		"the key is replaced":    toExchange.with(keys{"dest-exchange-key": "new"}),
		"the exchange is kept":   {"dest-queue": nil, "dest-exchange-key": "to-dest"},
		"from an exchange":       toExchange.with(keys{"src-queue": nil, "src-exchange": "amq.topic", "src-exchange-key": "orders.*"}),
		"properties and headers": {"dest-publish-properties": keys{"app_id": "x", "delivery_mode": 2, "priority": 1, "timestamp": 5}},
		"the shovel's headers":   toExchange.with(keys{"dest-add-forward-headers": true, "dest-add-timestamp-header": true}),
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			r.Bind("src", "amq.topic", "orders.*")
			r.Bind("dest", "amq.topic", "to-dest")
			r.Bind("dest", "amq.fanout", "")
			def := r.queues(keys{"reconnect-delay": 1}).with(more)
			messages := append(samples(), amqp.Publishing{Headers: amqp.Table{
				"list": []any{"a", amqp.Table{"k": int32(1)}}, "decimal": amqp.Decimal{Scale: 2, Value: 1234},
			}})
			move := func() []amqp.Delivery {
				r.Publish("amq.topic", "orders.eu", messages...)
				all := r.arrived("dest", len(messages))
				for _, d := range all {
					blurShovelHeaders(d.Headers)
				}
				return all
			}
			j := r.run(def).running()
			ours := move()
			j.stop()
			r.startPlugin(def)
			same(t, ours, move())
		})
	}
}

// The docs list this difference. TestMessageStaysAtTheSource has Warren's side of it.
func TestThePluginDropsAnUnroutableMessage(t *testing.T) {
	r := shared(t)
	r.Put("src", "0")
	def := r.queues(keys{"reconnect-delay": 1, "dest-queue": nil, "dest-exchange": "amq.fanout", "src-delete-after": 1})
	is(t, "the plugin's answer", r.API(http.MethodPut, "parameters/shovel/{vhost}/test", keys{"value": def}, nil), http.StatusCreated)
	testutil.Eventually(t, "the plugin to finish", func() bool {
		return r.API(http.MethodGet, "parameters/shovel/{vhost}/test", nil, nil) == http.StatusNotFound
	})
	r.WaitConsumers("src", 0)
	is(t, "the source's length", r.Ready("src"), 0)
}

func (r *rig) startPlugin(def keys) {
	r.t.Helper()
	is(r.t, "the plugin's answer", r.API(http.MethodPut, "parameters/shovel/{vhost}/test", keys{"value": def}, nil), http.StatusCreated)
	testutil.Eventually(r.t, "the plugin to run", func() bool {
		var all []struct{ State string }
		r.API(http.MethodGet, "shovels/{vhost}", nil, &all)
		return len(all) == 1 && all[0].State == "running"
	})
}

// blurShovelHeaders keeps only the types of what tells who shovelled, and when.
func blurShovelHeaders(headers amqp.Table) {
	if at, ok := headers["x-shovelled-timestamp"]; ok {
		headers["x-shovelled-timestamp"] = reflect.TypeOf(at).String()
	}
	entries, _ := headers["x-shovelled"].([]any)
	for _, e := range entries {
		for _, name := range []string{"shovelled-by", "shovel-vhost"} {
			e.(amqp.Table)[name] = reflect.TypeOf(e.(amqp.Table)[name]).String()
		}
	}
}

func (r *rig) olderThan(major, minor int) bool {
	return buildinfo.Older(r.broker.Version(), major, minor)
}

func TestMapsIntoAStreamAsTheBrokerDoes(t *testing.T) {
	r := shared(t)
	r.stream("s", 0)
	r.stream("direct", 0)
	r.Bind("src", "amq.topic", "#")
	r.Bind("direct", "amq.topic", "#")
	r.Publish("amq.topic", "orders.eu", samples()...)
	r.run(r.intoStream(untilDrained)).ends()
	got, want := r.stored("s"), r.stored("direct")
	testutil.Equal(t, bodies(got), bodies(want)...)
	for i := range want {
		ours, err := got[i].Properties()
		r.Must(err)
		brokers, err := want[i].Properties()
		r.Must(err)
		if r.olderThan(4, 2) { // Warren maps as 4.2 does.
			brokers.ReplyTo, brokers.FirstAcquirer = ours.ReplyTo, ours.FirstAcquirer
		}
		same(t, *ours, *brokers)
	}
}

func TestMapsOutOfAStreamAsTheBrokerDoes(t *testing.T) {
	r := shared(t)
	r.stream("s", 0)
	r.Bind("s", "amq.topic", "#")
	r.Publish("amq.topic", "orders.eu", samples()...)
	at := time.Unix(1_700_000_000, 0)
	native := []superstream.Message{
		{Body: []byte("bare")},
		{Key: "k", FilterValue: "f", Body: []byte("full"), Properties: &superstream.Properties{
			MessageID: uint64(7), CorrelationID: superstream.UUID{1}, Subject: "subject", ReplyTo: "/queues/a%20b", ContentType: "a/b",
			CreationTime: at, GroupID: "group", Durable: true, Priority: new(uint8(2)), TTL: time.Hour,
			Headers:     map[string]any{"text": "é", "u16": uint16(1), "u64": uint64(2), "symbol": superstream.Symbol("s"), "time": at, "bytes": []byte{255}},
			Annotations: map[string]any{"x-list": []any{"a", int32(1)}, "x-map": map[string]any{"k": true}},
		}},
		{Properties: &superstream.Properties{MessageID: []byte{0, 255}, CorrelationID: strings.Repeat("long", 100)}},
		{Properties: &superstream.Properties{Value: []any{"a", int64(1)}}},
	}
	if r.olderThan(4, 0) { // Among the others is one that ends its AMQP 0-9-1 consumer.
		native = native[:1]
	}
	r.produce("s", native...)
	n := len(samples()) + len(native)
	r.run(r.fromStream(untilDrained)).ends()
	ours := r.arrived("dest", n)

	r.Must(r.Channel().Qos(n, 0, false))
	brokers, err := r.Channel().Consume("s", "", false, false, false, false, amqp.Table{"x-stream-offset": "first"})
	r.Must(err)
	content := func(d amqp.Delivery) amqp.Publishing {
		delete(d.Headers, "x-stream-offset")
		if len(d.Headers) == 0 {
			d.Headers = nil
		}
		return amqp.Publishing{
			Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode, Priority: d.Priority,
			CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp,
			Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
		}
	}
	for _, d := range ours {
		delivered, open := <-brokers
		is(t, "the broker's consumer being open", open, true)
		want := content(delivered)
		if r.olderThan(4, 2) && want.ReplyTo == "/queues/a%20b" {
			want.ReplyTo = "a b" // Warren maps as 4.2 does.
		}
		want.DeliveryMode = cmp.Or(want.DeliveryMode, amqp.Persistent) // What was in a stream stays on disk.
		same(t, content(d), want)
	}
}

// The broker drops these on the way into a stream.
func TestNestedHeadersSurviveAStream(t *testing.T) {
	r := shared(t)
	r.stream("s", 2)
	headers := amqp.Table{"list": []any{"a", amqp.Table{"k": int32(1)}}, "table": amqp.Table{"k": "v"}}
	r.Publish("", "src", amqp.Publishing{Headers: headers})
	r.run(r.intoStream(untilDrained)).ends()
	r.run(r.fromStream(untilDrained)).ends()
	got := r.Get("dest").Headers
	testutil.Equal(t, slices.Sorted(maps.Keys(got)), "list", "table", "x-key")
	delete(got, "x-key")
	same(t, got, headers)
}
