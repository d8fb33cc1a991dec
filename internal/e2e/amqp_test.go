package e2e

import (
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/buildinfo"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func TestFromAnAMQP091Publisher(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	at := time.Unix(1_800_000_000, 0).UTC()
	amqptest.New(t, e.Broker, 0).Publish("s", "1", amqp091.Publishing{
		Body: []byte("\x00é"), MessageId: "id", CorrelationId: "c", ContentType: "text/plain", ReplyTo: "r", Timestamp: at, DeliveryMode: amqp091.Persistent,
		Headers: amqp091.Table{"text": "é", "int": int32(7), "long": int64(1 << 40), "flag": true, "double": 1.5, "x-trace": "t"},
	}, amqp091.Publishing{})
	all := e.Stored("s").All()
	p, err := all[0].Properties()
	e.Must(err)
	headers := map[string]any{"text": "é", "int": int32(7), "long": int64(1 << 40), "flag": true, "double": 1.5}
	if all[0].Partition != "s-1" || string(all[0].Body) != "\x00é" || len(all[1].Body) != 0 || p.MessageID != "id" || p.CorrelationID != "c" ||
		p.ContentType != "text/plain" || !strings.HasSuffix(p.ReplyTo, "r") || !p.CreationTime.Equal(at) || !reflect.DeepEqual(p.Headers, headers) ||
		p.Annotations["x-routing-key"] != "1" || p.Annotations["x-trace"] != "t" {
		t.Errorf("got body %q with %+v", all[0].Body, p)
	}
}

func session(e *streamtest.Env) *amqp10.Session {
	if buildinfo.Older(e.Broker.Version(), 4, 0) {
		e.T.Skip("before RabbitMQ 4.0, AMQP 1.0 is a plugin that converts messages to 0-9-1")
	}
	u, err := url.Parse(e.Broker.AMQPURL())
	e.Must(err)
	c, err := amqp10.Dial(e.Ctx, u.String(), &amqp10.ConnOptions{HostName: "vhost:" + e.Broker.VHost()})
	e.Must(err)
	e.T.Cleanup(func() { _ = c.Close() })
	s, err := c.NewSession(e.Ctx, nil)
	e.Must(err)
	return s
}

func TestEveryValueTypeBothWaysWithAnAMQP10Client(t *testing.T) {
	e := streamtest.Shared(t)
	s := session(e)
	at, long := time.UnixMilli(1_800_000_000_123).UTC(), strings.Repeat("é", 300)
	same := func(v any) [2]any { return [2]any{v, v} }
	values := [][2]any{ // Warren's, and the other client's
		same(true), same(false), same(uint8(200)), same(uint16(60000)), same(uint32(0)), same(uint32(1 << 31)), same(uint64(5)), same(uint64(1 << 63)),
		same(int8(-1)), same(int16(-300)), same(int32(-5)), same(int32(-1 << 31)), same(int64(-5)), same(int64(-1 << 63)), same(float32(1.5)), same(-2.25),
		same("é"), same(long), same([]byte{0, 255}), same([]byte(long)), same(at), same([]any{nil, "a", []any{long}}), same(map[string]any{"k": map[string]any{"n": int8(1)}}),
		{superstream.UUID{1, 15: 2}, amqp10.UUID{1, 15: 2}},
		{superstream.Symbol("s"), amqp10.Symbol("s")},
		{superstream.Array{int32(1), int32(1 << 20)}, []int32{1, 1 << 20}},
		{superstream.Array{"a", long}, []string{"a", long}},
		{superstream.Array{true, false}, []bool{true, false}},
		{superstream.Map{{Key: int64(1), Value: "one"}}, map[any]any{int64(1): "one"}},
	}
	e.Declare("ours", 0)
	e.Declare("theirs", 0)
	p := e.Producer(producer.Config{Stream: "ours"})
	sender, err := s.NewSender(e.Ctx, "/queues/theirs", nil)
	e.Must(err)
	receiver, err := s.NewReceiver(e.Ctx, "/queues/ours", &amqp10.ReceiverOptions{Credit: 100, Filters: []amqp10.LinkFilter{amqp10.NewLinkFilter("rabbitmq:stream-offset-spec", 0, "first")}})
	e.Must(err)
	receive := func(msg superstream.Message) *amqp10.Message {
		e.Must(p.SendWait(e.Ctx, msg))
		m, err := receiver.Receive(e.Ctx, nil)
		e.Must(err)
		return m
	}
	for _, v := range values {
		e.Must(sender.Send(e.Ctx, &amqp10.Message{Value: v[1]}, nil))
		got := receive(superstream.Message{Properties: &superstream.Properties{Value: v[0]}}).Value
		switch value := got.(type) {
		case time.Time:
			got = value.UTC()
		case string: // That client reads a symbol as a string.
			if _, symbol := v[1].(amqp10.Symbol); symbol {
				got = amqp10.Symbol(value)
			}
		}
		if !reflect.DeepEqual(got, v[1]) {
			t.Errorf("the other client read %#v, want %#v", got, v[1])
		}
	}

	ours := superstream.Properties{
		MessageID: superstream.UUID{1}, CorrelationID: []byte{2}, Subject: "s", ContentType: "a/b", CreationTime: at, GroupSequence: 3,
		Headers: map[string]any{"h": int16(1), "null": nil}, Footer: map[string]any{"x-f": "f"}, Lists: [][]any{{"a"}, {int8(2)}},
	}
	theirs := &amqp10.Message{
		Properties:            &amqp10.MessageProperties{MessageID: amqp10.UUID{1}, CorrelationID: []byte{2}, Subject: new("s"), ContentType: new("a/b"), CreationTime: &at, GroupSequence: new(uint32(3))},
		ApplicationProperties: ours.Headers, Footer: amqp10.Annotations{"x-f": "f"}, Sequence: ours.Lists,
	}
	e.Must(sender.Send(e.Ctx, theirs, nil))
	m := receive(superstream.Message{Key: "k", Properties: &ours})
	m.Properties.CreationTime = new(m.Properties.CreationTime.UTC())
	if m.Annotations["x-key"] != "k" || !reflect.DeepEqual([]any{m.Properties, m.ApplicationProperties, m.Footer, m.Sequence}, []any{theirs.Properties, ours.Headers, theirs.Footer, ours.Lists}) {
		t.Errorf("the other client read %+v with %+v", m, m.Properties)
	}

	for i, d := range e.Stored("theirs").All() {
		got, err := d.Properties()
		e.Must(err)
		want := ours
		got.Annotations, got.FirstAcquirer, got.Durable = nil, false, false
		if i < len(values) { // The broker adds these.
			want = superstream.Properties{Value: values[i][0]}
		}
		if !reflect.DeepEqual(*got, want) {
			t.Errorf("Warren read %#v\nwant %#v", *got, want)
		}
	}
}
