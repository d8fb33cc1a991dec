package telemetry_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
)

func TestAScrapeShowsLagRiseAndFall(t *testing.T) {
	r := newRig(t, nil)
	r.Declare("s", 3)
	cfg := consumer.Config{Stream: "s", Group: "billing"}
	stop := r.tel.ObserveLag(r.Cluster, cfg)
	defer r.tel.ObserveLag(r.Cluster, consumer.Config{Stream: "missing", Group: "billing"})() // must not spoil the scrape
	expect := func(want float64) {
		t.Helper()
		if got := r.scrape("warren_consumer_lag", `messaging_consumer_group_name="billing"`); got != want {
			t.Errorf("the lag is %v, want %v", got, want)
		}
	}
	expect(0)
	r.Fill("s", 0, 300)
	expect(300)
	cfg.MaxMessages = 120
	r.Read(cfg)
	expect(180)
	cfg.MaxMessages = 0
	r.Read(cfg)
	expect(0)
	stop()
	expect(-1)
}

type lateOutbox struct{}

func (lateOutbox) Status(context.Context) (pgoutbox.Status, error) {
	return pgoutbox.Status{Stream: "s", Waiting: 7, Age: 90 * time.Second, Active: true}, nil
}

// It ends by checking that every metric in the docs, the dashboard and the alerts has been seen.
func TestMetricsFollowConfirmsReconnectsAndOwnership(t *testing.T) {
	r := newRig(t, nil)
	r.Declare("s", 2)
	var clusterConfig superstream.Config
	r.tel.Cluster(&clusterConfig)
	e := r.Proxied(clusterConfig)
	sending, reading := producer.Config{Stream: "s"}, consumer.Config{Stream: "s", Group: "g"}
	r.tel.Producer(&sending)
	r.tel.Consumer(&reading)
	p := e.Producer(sending)
	defer r.tel.ObserveProducer("s", p)()
	defer r.tel.ObserveLag(r.Cluster, reading)()
	defer r.tel.ObserveOutbox(lateOutbox{})()
	testutil.Equal(t, []float64{r.scrape("warren_outbox_waiting"), r.scrape("warren_outbox_age_seconds"), r.scrape("warren_outbox_active")}, 7, 90, 1)
	failures := make(chan error, 2)
	member := e.Start(reading, func(context.Context, *superstream.Delivery) error {
		select {
		case err := <-failures:
			return err
		default:
			return nil
		}
	})
	r.await(2, "warren_consumer_owned")

	e.Proxy.Hold(brokertest.ToClient)
	e.Send(p, 0, 40)
	r.await(40, "warren_producer_unconfirmed")
	e.Proxy.Release(brokertest.ToClient)
	r.await(0, "warren_producer_unconfirmed")
	r.await(40, "warren_producer_confirmed_total")
	r.await(40, "messaging_client_consumed_messages_total")
	r.await(40, "warren_consumer_handled_total", `messaging_consumer_group_name="g"`)
	streamtest.Fails(t, p.Send(r.Ctx, superstream.Message{Body: make([]byte, 2<<20)}), producer.ErrTooLarge)
	r.await(1, "messaging_client_operation_duration_seconds_count", `error_type="too_large"`)
	r.await(40, "messaging_client_sent_messages_total")

	e.Proxy.Cut()
	r.await(2, "warren_reconnects_total", `warren_role="producer"`)
	r.await(4, "warren_connections_lost_total", `warren_role="consumer"`) // Two for reading, and those for locks and offsets.
	failures <- consumer.Outage(superstream.ErrUnavailable)
	failures <- consumer.ErrOwnershipLost
	e.Send(p, 40, 41)
	r.await(1, "warren_consumer_retries_total")
	r.await(1, "warren_consumer_ownership_changes_total", `warren_change="lost"`)
	r.await(3, "warren_consumer_ownership_changes_total", `warren_change="assigned"`)
	r.await(0, "warren_consumer_lag")
	member.Stop()
	r.await(0, "warren_consumer_owned")
	e.Cluster.Close()
	r.await(0, "warren_connections")

	page, err := os.ReadFile("../docs/telemetry.md")
	r.Must(err)
	names := regexp.MustCompile("(?m)^\\| `[a-z._]+` \\| `([a-z_]+)` \\|").FindAllStringSubmatch(string(page), -1)
	for _, name := range names {
		if r.scrape(name[1]) < 0 && r.scrape(name[1]+"_count") < 0 && !strings.HasPrefix(name[1], "warren_publisher") {
			t.Errorf("%s is documented and not served", name[1])
		}
	}
	if len(names) < 10 {
		t.Errorf("found %d metrics in the docs", len(names))
	}
	r.checkDashboardAndAlerts()
}

func TestAQueueClientsReconnectsAreCounted(t *testing.T) {
	r := newRig(t, nil)
	proxy, url := amqptest.New(t, r.Broker, 0).Proxy()
	cfg := queue.PublisherConfig{Connection: queue.Connection{URL: url}}
	r.tel.Connection(&cfg.Connection)
	p, err := queue.NewPublisher(r.Ctx, cfg)
	r.Must(err)
	defer p.Close(r.Ctx)
	proxy.Cut()
	testutil.Eventually(t, "a reconnect", func() bool { return r.scrape("warren_reconnects_total", `warren_role="queue"`) == 1 })
	r.await(1, "warren_connections_lost_total")
}
