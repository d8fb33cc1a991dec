package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/buildinfo"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// owners fails the test when two members hold one partition at once.
type owners struct {
	t    *testing.T
	held sync.Map
}

func (o *owners) watch(cfg consumer.Config) consumer.Config {
	cfg.OnAssigned = func(_ context.Context, e superstream.PartitionEvent) error {
		if _, taken := o.held.LoadOrStore(e.Partition, true); taken {
			o.t.Errorf("%s has two owners", e.Partition)
		}
		return nil
	}
	cfg.OnRevoked = func(_ context.Context, e superstream.PartitionEvent) { o.held.Delete(e.Partition) }
	cfg.OnLost = func(_ context.Context, e superstream.PartitionEvent) {
		o.t.Errorf("%s was lost", e.Partition)
		o.held.Delete(e.Partition)
	}
	return cfg
}

// secondPartition is a group on two partitions, of which s-1 goes to the second member
// that joins. It gets the messages numbered 0 to n.
func secondPartition(e *streamtest.Env, n int) consumer.Config {
	e.T.Helper()
	e.Declare("s", 2)
	e.Fill("s-1", 0, n)
	return consumer.Config{Stream: "s", Group: "g"}
}

func TestJoinsAndLeavesUnderLoad(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 6)
	var (
		log       streamtest.Log
		cfg       = (&owners{t: t}).watch(consumer.Config{Stream: "s", Group: "g"})
		instances = []*streamtest.Env{e.With(superstream.Config{}), e.With(superstream.Config{}), e.With(superstream.Config{})}
		members   = make([]*streamtest.Running, 3)
		random    = rand.New(rand.NewPCG(1, 2))
	)
	stop := e.Flow(e.Producer(producer.Config{Stream: "s"}), 3000)
	for range 100 {
		if i := random.IntN(3); members[i] == nil {
			members[i] = instances[i].Start(cfg, log.Handle)
		} else {
			members[i].Stop()
			members[i] = nil
		}
		if slices.ContainsFunc(members, func(r *streamtest.Running) bool { return r != nil }) {
			log.Await(t, log.Len()+1)
		}
	}
	for i := range members {
		if members[i] == nil {
			members[i] = instances[i].Start(cfg, log.Handle)
		}
	}
	for _, m := range members {
		m.AwaitOwned(2)
	}
	n := stop()
	log.Await(t, n)
	for _, m := range members {
		m.Stop()
	}
	log.Exactly(t, 0, n)
}

func TestMembersThatJoinAtOnceNeverOverlap(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 4)
	var log streamtest.Log
	cfg := (&owners{t: t}).watch(consumer.Config{Stream: "s", Group: "g"})
	slow := func(ctx context.Context, d *delivery) error { // Updates pile up behind a busy handler.
		time.Sleep(time.Millisecond)
		return log.Handle(ctx, d)
	}
	stop := e.Flow(e.Producer(producer.Config{Stream: "s"}), 1000)
	for range 3 {
		var members []*streamtest.Running
		for range 5 {
			members = append(members, e.With(superstream.Config{}).Go(cfg, func(ctx context.Context, c *consumer.Consumer) error { return c.Run(ctx, slow) }))
		}
		log.Await(t, log.Len()+200)
		for _, m := range members {
			m.Cancel()
		}
		for _, m := range members {
			e.Must(m.Wait())
		}
	}
	n := stop()
	cfg.StopAtEnd = true
	e.Must(e.Consumer(cfg).Run(e.Ctx, log.Handle))
	log.Exactly(t, 0, n)
}

func TestAHandOverWaitsForTheHandler(t *testing.T) { streamtest.Fake(t, 1, handOverFromAHandler) }

func handOverFromAHandler(e *streamtest.Env) {
	t := e.T
	cfg, g := secondPartition(e, 100), newGate(40)
	var calls events
	calls.watch(&cfg)
	cfg.CommitInterval = -1
	first := e.Start(cfg, g.handle)
	<-g.reached
	var log streamtest.Log
	second := e.Start(cfg, log.Handle)
	time.Sleep(10 * time.Second)
	if second.Owned() != 0 {
		t.Fatal("the second member took over from a running handler")
	}
	g.release()
	second.AwaitOwned(1)
	log.Await(t, 100-g.Len())
	if g.Len() == 100 {
		t.Error("the first member went on with its buffered messages")
	}
	g.Exactly(t, 0, g.Len())
	log.Exactly(t, g.Len(), 100)

	// Activated again, the first member reads the stored offset afresh.
	had := g.Len()
	second.Stop()
	e.Fill("s-1", 100, 110)
	g.Await(t, had+10)
	first.Stop()
	if got := g.Numbers()[had:]; got[0] != 100 || len(got) != 10 {
		t.Errorf("handled %v after coming back", got)
	}
	calls.await(t, "assigned", "assigned", "revoked", "assigned", "revoked", "assigned", "revoked", "revoked")
}

func TestAHandlerThatOutlastsAHandOverIsCancelled(t *testing.T) {
	e := streamtest.Shared(t)
	cfg, g := secondPartition(e, 10), newGate(4)
	cfg.DrainTimeout = 100 * time.Millisecond
	first := e.Start(cfg, g.handle)
	<-g.reached
	var log streamtest.Log
	second := e.Start(cfg, log.Handle)
	streamtest.Fails(t, <-g.cause, consumer.ErrDrainTimeout)
	log.Await(t, 6)
	first.Stop()
	second.Stop()
	log.Exactly(t, 4, 10)
}

func TestAHandlerThatIgnoresItsContextIsLeftBehind(t *testing.T) {
	e := streamtest.Shared(t)
	cfg, g := secondPartition(e, 10), newGate(4)
	defer g.release()
	cfg.DrainTimeout = 50 * time.Millisecond
	r := e.Start(cfg, func(ctx context.Context, d *delivery) error { return g.handle(context.WithoutCancel(ctx), d) })
	<-g.reached
	r.Cancel()
	streamtest.Fails(t, r.Wait(), consumer.ErrDrainTimeout, "s-1")
	e.Read(cfg).Exactly(t, 4, 10)
}

func TestExtraMembersIdleAndTakeOver(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	cfg := consumer.Config{Stream: "s", Group: "g", CommitInterval: -1}
	var active, spare streamtest.Log
	owner := e.Start(cfg, active.Handle)
	active.Await(t, 10)
	standby := e.Start(cfg, spare.Handle)

	cfg.Start = consumer.Next()
	e.Start(cfg, spare.Handle).Stop()
	if lag := e.Lag("s", "g")[0]; lag.Stored {
		t.Fatalf("a standby member stored %+v as it closed", lag)
	}

	owner.Stop()
	e.Fill("s", 10, 20)
	spare.Await(t, 10)
	standby.Stop()
	active.Exactly(t, 0, 10)
	spare.Exactly(t, 10, 20)
}

func TestANewGroupActivatedLateHonoursItsStart(t *testing.T) {
	for name, want := range map[string]int{"first": 0, "last": 9, "next": 10, "offset": 4, "time": 10} {
		t.Run(name, func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 0)
			e.Fill("s", 0, 10)
			start := map[string]consumer.Position{"last": consumer.Last(), "next": consumer.Next(), "offset": consumer.AtOffset(4), "time": consumer.AtTime(boundary(e))}[name]
			blocker := e.Start(consumer.Config{Stream: "s", Group: "g", ManualCommit: true}, ignore)
			blocker.AwaitOwned(1)
			var log streamtest.Log
			cfg := consumer.Config{Stream: "s", Group: "g", Start: start}
			late := e.Start(cfg, log.Handle)
			e.Fill("s", 10, 20)
			blocker.Stop()
			log.Await(t, 20-want)
			late.Stop()
			log.Exactly(t, want, 20)

			e.Fill("s", 20, 30) // A stored offset wins.
			e.Read(cfg).Exactly(t, 20, 30)
		})
	}
}

func TestAGroupAtNextKeepsItsPlaceBeforeAnyMessage(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	cfg := consumer.Config{Stream: "s", Group: "g", Start: consumer.Next()}
	r := e.Start(cfg, ignore)
	r.AwaitOwned(2)
	r.Stop()
	e.Fill("s", 0, 20)
	e.Read(cfg).Exactly(t, 0, 20)
}

func TestALostPartitionEndsTheHandlersContext(t *testing.T) {
	e := streamtest.Shared(t)
	cfg, g := secondPartition(e, 10), newGate(4)
	cfg.Partitions = []string{"s-1"}
	var calls events
	calls.watch(&cfg)
	cfg.CommitEvery = 1
	behind := e.Proxied(superstream.Config{})
	r := behind.Start(cfg, g.handle)
	<-g.reached
	cutOff(behind, r, func() {
		streamtest.Fails(t, <-g.cause, consumer.ErrOwnershipLost, "s-1")
		streamtest.Fails(t, r.CommitOffset(e.Ctx, "s-1", 4), consumer.ErrOwnershipLost)
		g.release()
	})
	g.Await(t, 10)
	r.Stop()
	g.Exactly(t, 0, 10)
	calls.await(t, "assigned", "lost", "assigned", "revoked")
}

func TestALoneMemberRepeatsNothingThroughCuts(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	behind := e.Proxied(superstream.Config{})
	var log streamtest.Log
	r := behind.Start(consumer.Config{Stream: "s", Group: "g"}, log.Handle)
	stop := e.Flow(e.Producer(producer.Config{Stream: "s"}), 3000)
	for range 6 {
		log.Await(t, log.Len()+200)
		behind.Proxy.Cut()
	}
	n := stop()
	log.Await(t, n)
	r.AwaitOwned(3)
	r.Stop()
	log.Exactly(t, 0, n)
}

// stuckMember prints each number, and blocks for good at 40.
var stuckMember = testutil.NewRole("stuck member", func(args []string) error {
	ctx := context.Background()
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: args})
	if err != nil {
		return err
	}
	c, err := consumer.New(cluster, consumer.Config{Stream: "s", Group: "g", CommitInterval: 10 * time.Millisecond})
	if err != nil {
		return err
	}
	return c.Run(ctx, func(ctx context.Context, d *delivery) error {
		fmt.Println(string(d.Body))
		if streamtest.Number(d) == 40 {
			<-ctx.Done()
		}
		return ctx.Err()
	})
})

func TestAKilledMemberSkipsNothing(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 100)
	child := testutil.StartChild(t, stuckMember, e.Broker.URL())
	testutil.Eventually(t, "a commit while the handler is blocked", func() bool {
		return slices.Contains(child.Lines(), strconv.Itoa(40)) && e.Lag("s", "g")[0].Committed >= 39
	})
	var log streamtest.Log
	r := e.Start(consumer.Config{Stream: "s", Group: "g"}, log.Handle)
	child.Kill()
	log.Await(t, 60)
	r.Stop()
	log.Exactly(t, 40, 100)
}

func TestStopAtEndWaitsForTheOtherMembers(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	g := newGate(5)
	owner := e.Start(consumer.Config{Stream: "s", Group: "g", CommitEvery: 1}, g.handle)
	<-g.reached
	standby := e.Start(consumer.Config{Stream: "s", Group: "g", StopAtEnd: true}, func(context.Context, *delivery) error {
		return errors.New("not the owner")
	})
	if standby.Ended() {
		t.Fatal("the run ended with messages unhandled")
	}
	g.release()
	e.Must(standby.Wait())
	owner.Stop()
}

func TestOneGroupCannotMixPlainAndSuperStreamMembers(t *testing.T) {
	e := streamtest.Shared(t)
	if buildinfo.Older(e.Broker.Version(), 4, 1) {
		t.Skip("RabbitMQ 3.13 lets them mix")
	}
	r := e.Start(secondPartition(e, 0), ignore)
	streamtest.Fails(t, e.Consumer(consumer.Config{Stream: "s-1", Group: "g"}).Run(e.Within(20*time.Second), ignore), superstream.ErrConfig, "plain stream")
	r.Stop()
}
