package e2e

import (
	"context"
	"crypto/rsa"
	"sync/atomic"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// withoutFollowers suspends the replica processes of s-0 while during runs.
// The leader goes on taking writes, and commits none.
func withoutFollowers(e *streamtest.Env, during func()) {
	leader := e.Broker.NodeAt(placement(e, 0).Leader)
	each := func(action string) {
		_, err := leader.Ctl(e.Ctx, "rabbitmqctl", "eval", `{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"s-0">>)),
			{ok, Members} = rabbit_stream_coordinator:members(maps:get(name, amqqueue:get_type_state(Q))),
			[ok = sys:`+action+`(Pid) || {Pid, replica} <- maps:values(Members)].`)
		e.Must(err)
	}
	each("suspend")
	defer each("resume")
	during()
}

// The leader answers from its memory, which dies with it.
func uncommitted(e *streamtest.Env) {
	e.Fill("s-0", 0, 10)
	var log streamtest.Log
	r := e.Start(consumer.Config{Stream: "s-0", Group: "g", ManualCommit: true}, log.Handle)
	log.Await(e.T, 10)
	cfg := producer.Config{Stream: "s-0", Name: "job", DeliveryTimeout: time.Second}
	first := e.Producer(cfg)
	withoutFollowers(e, func() {
		streamtest.Fails(e.T, first.SendWait(e.Ctx, superstream.Message{Sequence: 1}), producer.ErrTimeout)
		_ = first.Close(e.Ctx)
		_, err := producer.New(e.Within(4*time.Second), e.Cluster, cfg) // It asks for its name first.
		streamtest.Fails(e.T, err, context.DeadlineExceeded, "replicas")
		streamtest.Fails(e.T, r.Commit(e.Within(time.Second)), context.DeadlineExceeded)
	})
	if got := e.Producer(cfg).Status()[0].Sequence; got != 1 {
		e.T.Errorf("the sequence is %d once the followers are back", got)
	}
	r.AwaitOwned(1)
	e.Must(r.Commit(e.Ctx))
	r.Stop()
}

func tokenDuringAlarm(e *streamtest.Env, key *rsa.PrivateKey) {
	e.Declare("renewal", 0)
	var issued, dropped atomic.Int32
	e.Must(e.Broker.Node(0).SetDiskAlarm(e.Ctx, true))
	user := e.With(superstream.Config{
		URLs: []string{"rabbitmq-stream://" + e.Broker.Node(0).Addr()},
		Hooks: superstream.Hooks{Disconnected: func(c superstream.ConnectionEvent) {
			if c.Err != nil {
				dropped.Add(1)
			}
		}},
		Token: func(context.Context) (string, time.Time, error) {
			issued.Add(1)
			token, err := sign(key, time.Now().Add(time.Hour))
			return token, time.Now().Add(time.Second), err // It is due at once, and outlives the alarm.
		},
	})
	var log streamtest.Log
	r := user.Start(consumer.Config{Stream: "renewal", Group: "g"}, log.Handle)
	testutil.Eventually(e.T, "renewals", func() bool { return issued.Load() >= 4 })
	e.Must(e.Broker.Node(0).SetDiskAlarm(e.Ctx, false))
	e.Fill("renewal", 0, 10)
	log.Await(e.T, 10)
	r.Stop()
	if dropped.Load() > 0 {
		e.T.Errorf("%d connections were dropped", dropped.Load())
	}
}
