package consumer_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func sendFiltered(e *streamtest.Env, p *producer.Producer, from, to int, value func(n int) string) {
	e.T.Helper()
	for n := from; n < to; n++ {
		msg := streamtest.Numbered(n)
		msg.FilterValue = value(n)
		e.Must(p.Send(e.Ctx, msg))
	}
	e.Must(p.Flush(e.Ctx))
}

func TestTheBrokerSkipsWhatIsNotWanted(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	p := e.Producer(producer.Config{Stream: "s"})
	for run := range 100 {
		sendFiltered(e, p, run*300, (run+1)*300, func(int) string { return strconv.Itoa(run) })
	}
	all, some := e.Proxied(superstream.Config{}), e.Proxied(superstream.Config{})
	all.Stored("s").Exactly(t, 0, 30000)
	some.Read(consumer.Config{Stream: "s", Filter: []string{"42"}}).Exactly(t, 42*300, 43*300)
	full, filtered := all.Proxy.Bytes(brokertest.ToClient), some.Proxy.Bytes(brokertest.ToClient)
	t.Logf("received %d bytes with the filter, and %d without", filtered, full)
	if filtered*10 > full {
		t.Error("that is not a tenth")
	}
}

func TestFalsePositivesAreRemoved(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	sendFiltered(e, e.Producer(producer.Config{Stream: "s"}), 0, 9, func(n int) string { return []string{"", "é", "b"}[n%3] })
	log := e.Read(consumer.Config{Stream: "s", Filter: []string{"é"}})
	wantNumbers(t, log, 1, 4, 7)
	if log.All()[0].FilterValue() != "é" {
		t.Errorf("the filter value is %q", log.All()[0].FilterValue())
	}
	wantNumbers(t, e.Read(consumer.Config{Stream: "s", Filter: []string{"b"}, MatchUnfiltered: true}), 0, 2, 3, 5, 6, 8)
	wantNumbers(t, e.Read(consumer.Config{Stream: "s", Filter: []string{"é", "b"}, MaxMessages: 3}), 1, 2, 4)
}

func TestOffsetsMoveOnWhenNothingMatches(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	p := e.Producer(producer.Config{Stream: "s"})
	other := func(int) string { return "other" }
	caughtUp := func() bool {
		return !slices.ContainsFunc(e.Lag("s", "g"), func(l consumer.PartitionLag) bool { return l.Lag > 0 })
	}
	sendFiltered(e, p, 0, 100, other)
	cfg := consumer.Config{Stream: "s", Group: "g", Filter: []string{"wanted"}}
	e.Read(cfg).Exactly(t, 0, 0)
	if !caughtUp() {
		t.Fatalf("after reading to the end, the lag is %+v", e.Lag("s", "g"))
	}

	var log streamtest.Log
	r := e.Start(cfg, log.Handle)
	sendFiltered(e, p, 100, 200, other)
	testutil.Eventually(t, "the lag to fall", caughtUp)
	sendFiltered(e, p, 200, 210, func(int) string { return "wanted" })
	log.Await(t, 10)
	r.Stop()
	log.Exactly(t, 200, 210)
}
