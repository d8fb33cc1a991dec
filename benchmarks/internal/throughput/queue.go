package throughput

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"google.golang.org/protobuf/types/known/typepb"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/codec"
	"github.com/warren/warren/codec/protobuf"
	"github.com/warren/warren/queue"
)

const (
	nameBare = "amqp091-go"
	// queueMessages is the length of a run. A queue has to be filled before it is
	// read, so runs are counted and not timed.
	queueMessages = 30_000
	// queueWindow is every contender's prefetch, and its limit on unconfirmed messages.
	queueWindow = 1000
)

// A queueCodec is one way to hold the same record of about 100 bytes.
type queueCodec struct {
	name    string
	body    func() ([]byte, error)
	handler func(count func()) queue.Handler
	sender  func(*queue.Publisher) func(context.Context, func(error)) error
}

func usingCodec[T any](name string, c codec.Codec[T], record T) queueCodec {
	return queueCodec{
		name: name,
		body: func() ([]byte, error) { return c.Append(nil, record) },
		handler: func(count func()) queue.Handler {
			return queue.Decode(c, func(context.Context, T, *queue.Delivery) error {
				count()
				return nil
			})
		},
		sender: func(p *queue.Publisher) func(context.Context, func(error)) error {
			typed := queue.NewTyped(p, c)
			return func(ctx context.Context, done func(error)) error {
				return typed.SendAsync(ctx, queue.Message{}, record, done)
			}
		},
	}
}

var queueBody = []byte(strings.Repeat("x", 100))

// queueCodecs starts with Warren on plain bytes. The generated protobuf type is
// one that the library ships.
func queueCodecs() []queueCodec {
	const name, email = "Ada Lovelace, Countess", "ada.lovelace@analytical-engine.example"
	type record struct {
		Syntax int32    `json:"syntax"`
		Name   string   `json:"name"`
		Oneofs []string `json:"oneofs"`
	}
	row := codec.Row{"syntax": int32(1), "name": name, "oneofs": []any{email, "admin"}}
	schema, schemaErr := codec.ParseSchema("syntax int, name string, oneofs array<string>")
	compiled, protoErr := protobuf.Rows(protobuf.Config{
		Message: "Record", Source: `syntax = "proto3"; message Record { string name = 1; repeated string oneofs = 3; int32 syntax = 6; }`,
	})
	if err := errors.Join(schemaErr, protoErr); err != nil {
		panic(err) // Both texts are constant.
	}
	return []queueCodec{
		{
			name: rig.NameWarren, body: func() ([]byte, error) { return queueBody, nil },
			handler: func(count func()) queue.Handler {
				return func(context.Context, *queue.Delivery) error {
					count()
					return nil
				}
			},
			sender: func(p *queue.Publisher) func(context.Context, func(error)) error {
				return func(ctx context.Context, done func(error)) error {
					return p.SendAsync(ctx, queue.Message{Body: queueBody}, done)
				}
			},
		},
		usingCodec("json", codec.JSON[record](), record{1, name, []string{email, "admin"}}),
		usingCodec("json-rows", codec.JSONRows(schema), row),
		usingCodec("protobuf", protobuf.New[*typepb.Type](), &typepb.Type{Syntax: 1, Name: name, Oneofs: []string{email, "admin"}}),
		usingCodec("protobuf-rows", compiled, row),
	}
}

func init() {
	nearBare := holds("95% of bare amqp091-go", faster(nameBare, 0.95))
	publish := &Scenario{Name: "queue/publish", Suites: []string{"queues"}, needsAMQP: true, targets: []target{nearBare}}
	publish.before = func(_ context.Context, s *rig.Stage) error { return newQueues(s, "") }
	publish.after = func(_ context.Context, s *rig.Stage, sample report.Sample) error {
		return expectQueued(s.Job, "", sample.Messages)
	}

	ingest := &Scenario{Name: "queue/ingest", Suites: []string{"queues"}, needsAMQP: true, targets: []target{nearBare}}
	ingest.after = func(_ context.Context, s *rig.Stage, _ report.Sample) error { return expectQueued(s.Job, "", 0) }
	bodies := map[string]func() ([]byte, error){}
	for i, c := range queueCodecs() {
		bodies[c.name] = c.body
		publish.contenders = append(publish.contenders, contender{c.name, c.publish})
		ingest.contenders = append(ingest.contenders, contender{c.name, c.ingest})
		if i == 0 {
			bodies[nameBare] = c.body
			publish.contenders = append(publish.contenders, contender{nameBare, publishBare})
			ingest.contenders = append(ingest.contenders, contender{nameBare, ingestBare})
		}
	}
	ingest.before = func(_ context.Context, s *rig.Stage) error {
		body, err := bodies[s.Contender]()
		if err = errors.Join(err, newQueues(s, "")); err != nil {
			return err
		}
		return fillQueue(s.Job, body)
	}
	register(publish)
	register(ingest)
}

func queueLength(j rig.Job) int { return j.Scaled(queueMessages) }

func withChannel(j rig.Job, f func(*amqp.Channel) error) error {
	conn, err := amqp.Dial(j.AMQPURL)
	if err != nil {
		return err
	}
	ch, err := conn.Channel()
	if err == nil {
		err = f(ch)
	}
	return errors.Join(err, conn.Close())
}

// newQueues gives the run a durable classic queue for each suffix to its name.
func newQueues(s *rig.Stage, suffixes ...string) error {
	s.Rename()
	each := func(f func(ch *amqp.Channel, name string) error) error {
		return withChannel(s.Job, func(ch *amqp.Channel) (err error) {
			for _, suffix := range suffixes {
				err = errors.Join(err, f(ch, s.Name+suffix))
			}
			return err
		})
	}
	s.Cleanup(func(context.Context) error {
		return each(func(ch *amqp.Channel, name string) error {
			_, err := ch.QueueDelete(name, false, false, false)
			return err
		})
	})
	return each(func(ch *amqp.Channel, name string) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, amqp.Table{"x-queue-type": "classic"})
		return err
	})
}

func fillQueue(j rig.Job, body []byte) error {
	return withChannel(j, func(ch *amqp.Channel) error {
		if err := ch.Confirm(false); err != nil {
			return err
		}
		return publishPipelined(j, ch, body)
	})
}

func queued(ch *amqp.Channel, name string) (int64, error) {
	q, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
	return int64(q.Messages), err
}

func expectQueued(j rig.Job, suffix string, want int64) error {
	return withChannel(j, func(ch *amqp.Channel) error {
		got, err := queued(ch, j.Name+suffix)
		if err == nil && got != want {
			err = fmt.Errorf("the queue holds %d messages, not %d", got, want)
		}
		return err
	})
}

var errNacked = errors.New("a message was not confirmed")

// publishPipelined sends what Warren sends by default, with a window of confirms.
func publishPipelined(j rig.Job, ch *amqp.Channel, body []byte) (err error) {
	window := make([]*amqp.DeferredConfirmation, queueWindow)
	for i := range queueLength(j) + len(window) {
		slot := &window[i%len(window)]
		if *slot != nil && !(*slot).Wait() {
			return errNacked
		}
		if i < queueLength(j) {
			message := amqp.Publishing{Body: body, DeliveryMode: amqp.Persistent, Timestamp: time.Now()}
			if *slot, err = ch.PublishWithDeferredConfirm("", j.Name, false, false, message); err != nil {
				return err
			}
		}
	}
	return nil
}

func publishBare(_ context.Context, j rig.Job, m *meter) error {
	return withChannel(j, func(ch *amqp.Channel) error {
		if err := ch.Confirm(false); err != nil {
			return err
		}
		m.start()
		defer m.stop(int64(queueLength(j)))
		return publishPipelined(j, ch, queueBody)
	})
}

func (c queueCodec) publish(ctx context.Context, j rig.Job, m *meter) error {
	p, err := queue.NewPublisher(ctx, queue.PublisherConfig{Connection: queue.Connection{URL: j.AMQPURL}, RoutingKey: j.Name, MaxInFlight: queueWindow})
	if err != nil {
		return err
	}
	var confirmed atomic.Int64
	send, done := c.sender(p), func(err error) {
		if err == nil {
			confirmed.Add(1)
		}
	}
	m.start()
	for i := 0; i < queueLength(j) && err == nil; i++ {
		err = send(ctx, done)
	}
	err = errors.Join(err, p.Flush(ctx))
	m.stop(confirmed.Load())
	if confirmed.Load() != int64(queueLength(j)) {
		err = errors.Join(err, errNacked)
	}
	return errors.Join(err, p.Close(ctx))
}

// ingestBare acknowledges a quarter of the window at a time, as Warren does: one
// at a time would be slower.
func ingestBare(_ context.Context, j rig.Job, m *meter) error {
	return withChannel(j, func(ch *amqp.Channel) error {
		if err := ch.Qos(queueWindow, 0, false); err != nil {
			return err
		}
		deliveries, err := ch.Consume(j.Name, "", false, false, false, false, nil)
		m.start()
		defer m.stop(int64(queueLength(j)))
		for n := 1; n <= queueLength(j) && err == nil; n++ {
			if d, open := <-deliveries; !open {
				err = amqp.ErrClosed
			} else if n%(queueWindow/4) == 0 || n == queueLength(j) {
				err = d.Ack(true)
			}
		}
		return err
	})
}

func (c queueCodec) ingest(ctx context.Context, j rig.Job, m *meter) error {
	reader, err := queue.NewReader(queue.ReaderConfig{
		Connection: queue.Connection{URL: j.AMQPURL}, Sources: []queue.Source{{Queue: j.Name, Prefetch: queueWindow}},
		Hooks: queue.ReaderHooks{Subscribed: func(string) { m.start() }},
	})
	if err != nil {
		return err
	}
	ctx, finish := context.WithCancel(ctx)
	defer finish()
	handled := 0
	return reader.Run(ctx, c.handler(func() {
		handled++
		if handled == queueLength(j) {
			m.stop(int64(handled))
			finish()
		}
	}))
}
