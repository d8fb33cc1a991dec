package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/notebook"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func managedEnv(t *testing.T) (*shell, *streamtest.Env) {
	t.Helper()
	sh, b := managedShell(t)
	return sh, streamtest.On(t, b)
}

// says runs the program to exit with status, and checks that its output or its errors have
// each text. Empty cells are left out.
func (sh *shell) says(status int, args string, texts ...string) {
	sh.t.Helper()
	j := sh.start(nil, strings.Fields(args)...).wait(status)
	words := slices.DeleteFunc(strings.Fields(j.stdout.String()+j.stderr.String()), func(word string) bool { return word == "-" })
	said := strings.Join(words, " ")
	for _, text := range texts {
		if !strings.Contains(said, text) {
			sh.t.Errorf("warren %s printed %q, want a mention of %q", args, said, text)
		}
	}
}

type mapStore struct{ sync.Map }

func (s *mapStore) Load(_ context.Context, group, partition string) (int64, bool, error) {
	v, ok := s.Map.Load(group + "/" + partition)
	offset, _ := v.(int64)
	return offset, ok, nil
}

func (s *mapStore) Save(_ context.Context, group, partition string, offset int64) error {
	s.Store(group+"/"+partition, offset)
	return nil
}

func TestResetRefusesASlip(t *testing.T) {
	sh := streamShell(t, 2)
	sh.fill(0, 10)
	sh.ok("", "consume", "s", "--group", "billing", "--max", "4")
	for args, mention := range map[string]string{
		"--group biling --to first":                 "--create",
		"--group biling --to first --dry-run":       "--create",
		"--group billing --to 20261230":             "beyond the end",
		"--group billing --to 2999-01-01T00:00:00Z": "beyond the end",
	} {
		t.Run(args, func(t *testing.T) { (&shell{t, sh.env}).says(exitFailed, "offsets reset s "+args, mention) })
	}
	testutil.Equal(t, []int64{sh.lagOf("billing"), sh.lagOf("biling")}, 6, 10)
	sh.says(exitDone, "offsets reset s --group new --to last --create")
	testutil.Equal(t, []int64{sh.lagOf("new")}, 0)
}

func TestAGroupWithAStoreShowsItsLagAndIsNotReset(t *testing.T) {
	sh, e := managedEnv(t)
	e.Declare("s", 2)
	e.Fill("s", 0, 10)
	e.Read(consumer.Config{Stream: "s", Group: "ledger", Store: new(mapStore), MaxMessages: 7})
	sh.says(exitDone, "lag --all", "s ledger 3")
	sh.says(exitDone, "top s --once --json", `"lag":3`)
	sh.says(exitFailed, "offsets reset s --group ledger --to first", "PostgreSQL", "consumer.Reset")
}

func TestConsumeStaysOutOfAGroupWithAStore(t *testing.T) {
	sh, e := managedEnv(t)
	e.Declare("s", 2)
	e.Fill("s", 0, 10)
	e.Read(consumer.Config{Stream: "s", Group: "ledger", Store: new(mapStore), MaxMessages: 7})
	sh.says(exitFailed, "consume s --group ledger --until-end", "store of its own", "group forget")
	testutil.Equal(t, []int64{sh.lagOf("ledger")}, 3)
	sh.says(exitDone, "group forget s ledger")
	testutil.Equal(t, []int{len(sh.read("--group", "ledger"))}, 10)
}

func TestAGroupThatRetentionHasPassedStaysListed(t *testing.T) {
	sh, e := managedEnv(t)
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", Plain: true, MaxBytes: 40_000, SegmentBytes: 10_000}))
	e.Fill("s", 0, 3)
	long := strings.Repeat("é", 127)
	for _, group := range []string{"stopped", long} {
		e.Read(consumer.Config{Stream: "s", Group: group})
	}
	testutil.Equal(t, decode[seatInfo](sh, "group", "list", "s")[1:], seatInfo{Group: long})
	p, c := e.Producer(producer.Config{Stream: "s"}), amqptest.New(t, e.Broker, 0)
	testutil.Eventually(t, "retention to remove the offset", func() bool {
		e.Must(p.SendWait(e.Ctx, superstream.Message{Body: make([]byte, 4000)}))
		var tracking struct{ Offsets map[string]uint64 }
		c.API("GET", "stream/{vhost}/s/tracking", nil, &tracking)
		_, kept := tracking.Offsets["stopped"]
		return !kept
	})
	for _, args := range []string{"lag --all", "group list s", "top --once"} {
		sh.says(exitDone, args, "stopped", long[:100], "lost)")
	}
	sh.says(exitFailed, "lag --all --max-lag 1000000", `"stopped" has lost`)
	exporter := sh.start(nil, "lag", "--all", "--watch", "--metrics-listen", "127.0.0.1:0")
	exporter.awaitPage("/metrics", `warren_consumer_lost{messaging_consumer_group_name="stopped"`)

	sh.says(exitFailed, "group forget s stoped", "no group")
	sh.says(exitDone, "group forget s "+long)
	e.Read(consumer.Config{Stream: "s", Group: "stopped"})
	testutil.Equal(t, decode[seatInfo](sh, "group", "list", "s"), seatInfo{Group: "stopped"})
	sh.says(exitDone, "lag --all --max-lag 0")
}

func TestMembersThatTheBrokerHidesAreUnknown(t *testing.T) {
	sh, e := managedEnv(t)
	e.Declare("s", 2)
	e.Fill("s", 0, 10)
	e.Start(consumer.Config{Stream: "s", Group: "g"}, new(streamtest.Log).Handle)
	testutil.Eventually(t, "the commits", func() bool { return sh.lagOf("g") == 0 })
	user, err := e.Broker.AddUser(e.Ctx, brokertest.Permissions{Read: ".*"})
	e.Must(err)
	amqptest.New(t, e.Broker, 0).API("PUT", "users/"+user.Name, map[string]any{"password": user.Password, "tags": "management"}, nil)
	api, err := url.Parse(e.Broker.ManagementURL())
	e.Must(err)
	api.User = url.UserPassword(user.Name, user.Password)
	sh.env["WARREN_MANAGEMENT_URL"] = api.String()
	sh.says(exitDone, "group list s --json", `"members":null`, "tag monitoring")
	sh.says(exitDone, "group describe s g", "s-0 ?", "tag monitoring")
	sh.says(exitDone, "top --once", "g 0 unknown", "tag monitoring")
	sh.says(exitDone, "doctor s", "warn groups", "tag monitoring")
}

func withoutStatistics(t *testing.T, b *brokertest.Broker) {
	e := streamtest.On(t, b)
	sh := newShell(t, e.Broker)
	sh.env["WARREN_MANAGEMENT_URL"] = e.Broker.ManagementURL()
	e.Declare("s", 1)
	e.Fill("s", 0, 10)
	e.Read(consumer.Config{Stream: "s", Group: "g", MaxMessages: 7})
	const cause = "disable_metrics_collector"
	sh.says(exitDone, "top --once", "s 1 10 groups unknown", cause)
	sh.says(exitDone, "top s --group g --once", "g 3 unknown", cause)
	sh.says(exitDone, "group describe s g", "s-0 ? 6 9 3", cause)
	sh.says(exitFailed, "group list s", cause)
	sh.says(exitFailed, "lag --all", cause)
	sh.says(exitFailed, "doctor", "fail groups", cause)
}

// From RabbitMQ 4.2.9, the management API refuses the offsets of a stream that the user may not read.
func TestOneStreamThatIsRefusedHidesNoOther(t *testing.T) {
	sh, e := managedEnv(t)
	for _, name := range []string{"s", "secret"} {
		e.Declare(name, 0)
		e.Fill(name, 0, 10)
		e.Read(consumer.Config{Stream: name, Group: "g", MaxMessages: 7})
	}
	api, err := url.Parse(e.Broker.ManagementURL())
	e.Must(err)
	proxy := httputil.NewSingleHostReverseProxy(api)
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/secret/tracking") {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	defer server.Close()
	sh.env["WARREN_MANAGEMENT_URL"] = strings.Replace(server.URL, "//", fmt.Sprintf("//%s@", api.User), 1)
	sh.says(exitDone, "top --once", "g 3 not running", "secret", "read permission")
	sh.says(exitFailed, "lag --all", "s g 3", `"secret"`, "read permission")
	sh.says(exitDone, "doctor", "warn groups", `"secret"`)
}

// deadLetter has a group fail on all that it has not read.
func deadLetter(e *streamtest.Env, stream, group, to string) {
	e.T.Helper()
	cfg := consumer.Config{Stream: stream, Group: group, StopAtEnd: true, OnFailure: consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: to}}
	e.Must(e.Consumer(cfg).Run(e.Ctx, func(context.Context, *superstream.Delivery) error { return errors.New("declined") }))
}

func TestOnlyTheGroupThatFailedGetsADeadLetterAgain(t *testing.T) {
	sh, e := managedEnv(t)
	for _, name := range []string{"payments", "later", "failed", "elsewhere"} {
		e.Declare(name, 2)
	}
	e.Fill("payments", 0, 5)
	ledger, charging := consumer.Config{Stream: "payments", Group: "ledger"}, consumer.Config{Stream: "payments", Group: "charging"}
	e.Read(ledger).Exactly(t, 0, 5)
	deadLetter(e, "payments", "charging", "later")
	deadLetter(e, "later", "retrying", "failed")

	sh.says(exitDone, "redrive failed --to payments", "5 messages")
	e.Read(ledger).Exactly(t, 0, 0)
	e.Read(charging).Exactly(t, 0, 5)
	e.Stored("payments").Exactly(t, 0, 5)
	chunks := 0
	e.Must(e.Consumer(consumer.Config{Stream: "payments", Partitions: []string{"payments-0"}, StopAtEnd: true}).RunChunks(e.Ctx, func(_ context.Context, c *consumer.Chunk) error {
		for c.Next() {
			chunks++
		}
		return nil
	}))
	testutil.Equal(t, []int{chunks}, e.Stored("payments-0").Len())
	sh.says(exitDone, "lag payments --group ledger --max-lag 0")
	for _, to := range []string{"payments", "payments-0", "elsewhere"} {
		sh.says(exitDone, "redrive failed --to "+to, "0 messages")
	}

	// Where the group does not read, the messages are new to all.
	sh.says(exitDone, "redrive failed --to elsewhere --group again", "5 messages")
	e.Read(consumer.Config{Stream: "elsewhere", Group: "audit"}).Exactly(t, 0, 5)
}

func TestRedriveTakesOverFromAGroupNamedAfterItsDestination(t *testing.T) {
	sh, e := managedEnv(t)
	for _, name := range []string{"payments", "failed", "elsewhere"} {
		e.Declare(name, 0)
	}
	charging := consumer.Config{Stream: "payments", Group: "charging"}
	e.Read(charging)
	// As a release stored it that kept only the last failure.
	letter := []string{"produce", "failed", "--header", "x-failed-partition=later-0", "--header", "x-failed-group=charging"}
	sh.ok("0\n", letter...)
	sh.says(exitDone, "redrive failed --to payments --group redrive-to-payments", "1 message")
	sh.ok("1\n", letter...)
	sh.says(exitDone, "redrive failed --to elsewhere --group redrive-to-elsewhere", "2 messages")
	sh.ok("2\n", letter...)
	sh.says(exitDone, "redrive failed --to payments", "1 message sent")
	testutil.Equal(t, e.Read(charging).Numbers(), 0, 2)
	e.Read(consumer.Config{Stream: "payments", Group: "ledger"}).Exactly(t, 0, 0)
}

func TestAKilledRedriveIsFinishedBeforeAnotherDestination(t *testing.T) {
	sh, e := managedEnv(t)
	for _, name := range []string{"a", "b", "failed", "source"} {
		e.Declare(name, 0)
	}
	e.Fill("source", 0, 5)
	failing := consumer.Config{Stream: "source", StopAtEnd: true, OnFailure: consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "failed"}}
	e.Must(e.Consumer(failing).Run(e.Ctx, func(context.Context, *superstream.Delivery) error { return errors.New("refused") }))
	// This member has the partition, so the command waits for it.
	stuck := e.Start(consumer.Config{Stream: "failed", Group: "redrive", ManualCommit: true}, new(streamtest.Log).Handle)
	stuck.AwaitOwned(1)
	child := testutil.StartChild(t, realMain, "redrive", "failed", "--to", "a", "--url", e.Broker.URL())
	testutil.Eventually(t, "the command to begin", func() bool {
		_, begun, err := notebook.In(e.Cluster, "failed").Get(e.Ctx, note.Name("redrive", "redrive"))
		return err == nil && begun
	})
	child.Kill()
	stuck.Stop()
	sh.says(exitFailed, "redrive failed --to b", "was killed")
	sh.says(exitDone, "redrive failed --to a", "5 messages")
	sh.says(exitDone, "redrive failed --to b", "0 messages")
}
