package queues

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/config"
	"github.com/warren/warren/queue"
)

// The tests of package queue show each option's effect. These show that each key
// reaches its option.

func parseQueueFile(t *testing.T, text string) (*app, queueFile) {
	t.Helper()
	var file queueFile
	a := &app{&cli.App{Getenv: func(string) string { return "" }}}
	n, err := config.Parse([]byte(text), nil)
	if err == nil {
		err = file.decode(n)
	}
	if err != nil {
		t.Fatal(err)
	}
	return a, file
}

func expectOptions[T any](t *testing.T, got, want T) {
	t.Helper()
	g, w := reflect.ValueOf(got), reflect.ValueOf(want)
	for i := range g.NumField() {
		if !reflect.DeepEqual(g.Field(i).Interface(), w.Field(i).Interface()) {
			t.Errorf("%s is %+v, want %+v", g.Type().Field(i).Name, g.Field(i), w.Field(i))
		}
	}
}

func TestQueuePublishKeysReachTheirOptions(t *testing.T) {
	a, file := parseQueueFile(t, `
{host: h, port: 1, virtual_host: v, user: u, password: p, connection_timeout: 2, heartbeat: 3, channel_max: 4, frame_max: 9000,
 connection_name: n, automatic_recovery: false, recovery_interval: 500ms, topology_recovery: false,
 publish: {
  queue: q, exchange: x, routing_key: k, confirm: batch, batch_size: 5, confirm_timeout: 6s, max_in_flight: 7, mandatory: false,
  persistent: false, timestamp: false, generate_message_id: true, expiration: 8s, content_type: a/b, priority: 9,
  correlation_id: c, reply_to: r, type: t, app_id: a, headers: {h: text},
  declare: {
   mode: missing,
   queue: {type: classic, durable: false, exclusive: true, auto_delete: true, dead_letter_exchange: dx, dead_letter_routing_key: dk,
           message_ttl: 1m, expires: 2m, max_length: 10, max_bytes: 11, overflow: reject-publish, max_priority: 12,
           single_active_consumer: true, arguments: {x-a: 1}},
   exchanges: [{name: x, type: Headers, durable: false, auto_delete: true, internal: true, alternate_exchange: ax, arguments: {x-b: 2}}],
   bindings: [{exchange: x, keys: [a, b], arguments: {x-match: any}}]}}}`)
	p, err := a.newPublication(file)
	if err != nil {
		t.Fatal(err)
	}
	expectOptions(t, p.cfg.Connection, queue.Connection{
		Host: "h", Port: 1, VHost: "v", Username: "u", Password: "p", Timeout: 2 * time.Second, Heartbeat: 3 * time.Second,
		ChannelMax: 4, FrameMax: 9000, Name: "n", NoRecovery: true, RecoveryInterval: 500 * time.Millisecond, NoRedeclare: true,
	})
	p.cfg.Connection = queue.Connection{}
	expectOptions(t, p.cfg, queue.PublisherConfig{
		Exchange: "x", RoutingKey: "k", BatchSize: 5, ConfirmTimeout: 6 * time.Second, MaxInFlight: 7,
		Transient: true, NoTimestamp: true, GenerateMessageID: true, Expiration: 8 * time.Second, ContentType: "a/b", Priority: 9,
		CorrelationID: "c", ReplyTo: "r", Type: "t", AppID: "a", Headers: queue.Table{"h": "text"},
		Declare: queue.Topology{
			Mode: queue.DeclareMissing,
			Queues: []queue.Queue{{
				Name: "q", Type: queue.Classic, Transient: true, Exclusive: true, AutoDelete: true, DeadLetterExchange: "dx", DeadLetterRoutingKey: "dk",
				MessageTTL: time.Minute, Expires: 2 * time.Minute, MaxLength: 10, MaxBytes: 11, Overflow: queue.RejectPublish, MaxPriority: 12,
				SingleActiveConsumer: true, Arguments: queue.Table{"x-a": int64(1)},
			}},
			Exchanges: []queue.Exchange{{
				Name: "x", Type: queue.Headers, Transient: true, AutoDelete: true, Internal: true, AlternateExchange: "ax", Arguments: queue.Table{"x-b": int64(2)},
			}},
			Bindings: []queue.Binding{{Exchange: "x", Queue: "q", Keys: []string{"a", "b"}, Arguments: queue.Table{"x-match": "any"}}},
		},
	})
	if p.flushEvery != 5 {
		t.Errorf("it waits for confirms every %d messages, want 5", p.flushEvery)
	}
}

func TestQueueIngestKeysReachTheirOptions(t *testing.T) {
	a, file := parseQueueFile(t, `
{url: ["amqps://127.0.0.1:1", "amqps://127.0.0.1:2"], ack: checkpoint, checkpoint_interval: 1, deduplicate: message-id, window_size: 1,
 idle_timeout: 2, drain_timeout: 3s,
 sources: [{queue: q, table: t, prefetch: 4, global_prefetch: true, consumer_priority: 5, exclusive_consumer: true, consumer_tag: c,
            consumer_arguments: {x-a: b}, on_bad_message: requeue, requeue_delay: 6s}]}`)
	var in ingestion
	if err := a.configureIngestion(&in, file); err != nil {
		t.Fatal(err)
	}
	r := in.reader
	r.Window.Add("q", "a")
	if !r.Window.Add("q", "b") || r.Window.Len() != 1 {
		t.Error("the window does not hold exactly one id")
	}
	if r.Ack != queue.AckAtCheckpoint || r.CheckpointInterval != time.Second || r.Deduplicate != queue.ByMessageID ||
		r.IdleTimeout != 2*time.Second || r.DrainTimeout != 3*time.Second || r.Connection.TLS == nil || len(r.Connection.FailoverURLs) != 1 {
		t.Errorf("%+v", r)
	}
	r.Sources[0].Handler = nil
	expectOptions(t, r.Sources[0], queue.Source{
		Queue: "q", Table: "t", Prefetch: 4, GlobalPrefetch: true, Priority: 5, Exclusive: true, ConsumerTag: "c",
		Arguments: queue.Table{"x-a": "b"}, OnBadMessage: queue.Requeue, RequeueDelay: 6 * time.Second,
	})
}

func TestAFileInFormat1MeansWhatItDid(t *testing.T) {
	const then = `
URI: amqp://h
vhost: v
User-Name: u
sink: {uri: "rabbitmq-stream://h", stream: s}
sources:
  - &first
    queue: drop
    prefetch_count: 5
    on_bad_message: DROP
    consumer_arguments: {uri: a, prefetch_count: 1}
    declare: &declare
      queue: {max_length_bytes: 9}
      exchange: {name: x}
      binding: [{exchange: x, key: a}, {exchange: y, key: [b, c]}]
  - {<<: *first, on_bad_message: stop}
publish: {exchange: x, declare: *declare}`
	const now = `
url: amqp://h
virtual_host: v
user: u
sink: {url: "rabbitmq-stream://h", super_stream: s}
sources:
  - &first
    queue: drop
    prefetch: 5
    on_bad_message: skip
    consumer_arguments: {uri: a, prefetch_count: 1}
    declare: &declare
      queue: {max_bytes: 9}
      exchanges: {name: x}
      bindings: [{exchange: x, keys: a}, {exchange: y, keys: [b, c]}]
  - {<<: *first, on_bad_message: stop}
publish: {exchange: x, declare: *declare}`
	var want queueFile
	n, err := config.Parse([]byte(now), nil)
	if err == nil {
		err = n.Decode(&want) // It needs no migration.
	}
	if err != nil || want.Sources[0].OnBadMessage != queue.Skip {
		t.Fatalf("%+v, %v", want, err)
	}
	for _, text := range []string{then, now} {
		if _, got := parseQueueFile(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s\ngave %+v, want %+v", text, got, want)
		}
	}
}

func TestErrorsInFormat1NameTheKeyAsItIsWritten(t *testing.T) {
	for text, want := range map[string]string{
		"sources: {prefetch_count: many}": "line 1: sources.prefetch_count: it must be",
		"uri: a\nurl: b":                  "line 2: url: uri sets the same thing",
		"publish: {uri: a}":               "line 1: publish.uri: unknown",
	} {
		n, err := config.Parse([]byte(text), nil)
		if err == nil {
			err = new(queueFile).decode(n)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}
