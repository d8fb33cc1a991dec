package shovel_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
)

// A life is one process's share of a kill test.
type life struct {
	// Definition is a shovel's. Without it the process ingests Name, a queue, into
	// the super stream of that name.
	Definition         json.RawMessage `json:",omitempty"`
	AMQPURL, StreamURL string
	Name               string
	Deduplicate        queue.IDProperty

	// After so many deliveries the process kills itself as kill -9 does, which
	// leaves a full window in transit; or, with Crawl, it asks for a broker's restart
	// and goes slowly until that has hit it. With none it drains the queue.
	After int
	Crawl bool
}

var mover = testutil.NewRole("mover", func(args []string) error {
	var l life
	if err := json.Unmarshal([]byte(args[0]), &l); err != nil {
		return err
	}
	var s *shovel.Shovel
	seen, hit := 0, 0
	fate := observe(func() {
		seen++
		switch {
		case l.After == 0 || seen < l.After:
		case l.Crawl && s.Status().Error == "":
			if seen == l.After {
				fmt.Println("restart the broker")
			}
			time.Sleep(5 * time.Millisecond)
		case l.Crawl && hit < l.After:
			hit++
		default:
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
			select {}
		}
	})
	s, err := l.shovel(fate)
	if err == nil {
		err = s.Run(context.Background())
	}
	if errors.Is(err, queue.ErrIdle) {
		return nil
	}
	return err
})

func (l life) shovel(adjust func(*queue.ReaderConfig)) (*shovel.Shovel, error) {
	if l.Definition != nil {
		def, err := shovel.ParseDefinition(l.Definition)
		if err != nil {
			return nil, err
		}
		if l.After == 0 {
			def.SrcDeleteAfter = shovel.QueueLength
		}
		return shovel.New("killed", def, shovel.Options{Reader: adjust})
	}
	cfg := shovel.IngestConfig{
		Reader:  queue.ReaderConfig{Connection: queue.Connection{URL: l.AMQPURL}, Sources: []queue.Source{{Queue: l.Name}}, IdleTimeout: time.Second},
		Cluster: superstream.Config{URLs: []string{l.StreamURL}}, Producer: producer.Config{Stream: l.Name}, Deduplicate: l.Deduplicate,
	}
	cfg.Key, _ = shovel.ParseKey("header:customer")
	adjust(&cfg.Reader)
	return shovel.NewIngest(cfg)
}

const customers = 100

func (r *rig) fill(name string, n int) {
	r.Queue(name, nil)
	messages := make([]amqp.Publishing, n)
	for i := range messages {
		id := strconv.Itoa(i)
		messages[i] = amqp.Publishing{Body: []byte(id), CorrelationId: id, DeliveryMode: amqp.Persistent, Headers: amqp.Table{"customer": int32(i % customers)}}
	}
	r.Publish("", name, messages...)
}

// torment runs a life for each kill, and then one that drains the queue. Every
// other one of the first lives also sees a node go down and come back.
func torment(src *rig, l life, n, kills int, restarts ...func() error) {
	t := src.t
	start := func() *testutil.Child {
		text, _ := json.Marshal(l)
		return testutil.StartChild(t, mover, string(text))
	}
	for i := range kills {
		l.After, l.Crawl = n/(kills+len(restarts)+2)+37*i, i%2 == 1 && i/2 < len(restarts)
		child := start()
		if l.Crawl {
			testutil.Eventually(t, "the process to be under way", func() bool { return len(child.Lines()) > 0 })
			src.Must(restarts[i/2]())
		}
		if exit, ok := errors.AsType[*exec.ExitError](child.Wait()); !ok || exit.ExitCode() != -1 {
			t.Fatalf("life %d did not end by a kill: %v", i, child.Wait())
		}
		src.WaitConsumers(l.Name, 0)
	}
	l.After, l.Crawl = 0, false
	src.Must(start().Wait())
	is(t, "the source's length", src.Ready(l.Name), 0)
}

// TestKills has two separate brokers.
func TestKills(t *testing.T) {
	b, n := brokertest.New(t, brokertest.Config{Nodes: 2, Standalone: true}), testutil.Scale(12_000, 200_000)
	restart := func(node int, down func(*brokertest.Node, context.Context) error) func() error {
		return func() error { return errors.Join(down(b.Node(node), t.Context()), b.Node(node).Start(t.Context())) }
	}
	stop, kill := (*brokertest.Node).Stop, (*brokertest.Node).Kill

	for name, by := range map[string]queue.IDProperty{"deduplicated": queue.ByCorrelationID, "plain": ""} {
		t.Run("ingestion, "+name, func(t *testing.T) {
			r, kills, restarts := on(t, b, 0), testutil.Scale(3, 10), []func() error{restart(0, kill), restart(0, stop)}
			if !testutil.Full() {
				restarts = restarts[:min(len(by), 1)]
			}
			r.fill(name, n)
			r.stream(name, 3)
			torment(r, life{AMQPURL: r.URL, StreamURL: r.streamURL, Name: name, Deduplicate: by}, n, kills, restarts...)
			got := bodies(r.stored(name))
			lost, repeated := tally(got, n)
			t.Logf("%d messages, %d kills, %d restarts: %d lost, %d stored twice", n, kills, len(restarts), lost, repeated)
			if lost > 0 || (by != "" && repeated > 0) {
				t.Fail()
			}
			inKeyOrder(t, got, customers)
		})
	}
	t.Run("shovel", func(t *testing.T) {
		src, dest, kills := on(t, b, 0), on(t, b, 1), testutil.Scale(4, 5)
		src.fill("src", n)
		def := src.queues(keys{"dest-uri": dest.URL, "dest-queue": "src", "reconnect-delay": 0.2})
		torment(src, life{Definition: def.json(), Name: "src"}, n, kills, restart(0, stop), restart(1, stop))
		lost, repeated := tally(dest.Drain("src"), n)
		t.Logf("%d messages, %d kills, each broker restarted: %d lost, %d repeated", n, kills, lost, repeated)
		is(t, "the count lost", lost, 0)
	})
	t.Run("an alarm at the destination", func(t *testing.T) {
		src, dest := on(t, b, 0), on(t, b, 1)
		j := src.run(src.queues(keys{"src-queue": "alarm", "dest-uri": dest.URL})).running()
		src.Must(b.Node(1).SetMemoryAlarm(t.Context(), true))
		src.Put("alarm", amqptest.Numbers(10)...)
		is(t, "the count forwarded", j.says(shovel.Running, "memory").Status().Forwarded, 0)
		src.Must(b.Node(1).SetMemoryAlarm(t.Context(), false))
		j.forwarded(10).stop()
		testutil.Equal(t, dest.Drain("dest"), amqptest.Numbers(10)...)
	})
}
