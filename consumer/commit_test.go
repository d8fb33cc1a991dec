package consumer_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func wantCommitted(e *streamtest.Env, want int64) {
	e.T.Helper()
	if lag := e.Lag("s", "g")[0]; lag.Committed != want {
		e.T.Fatalf("the group is at %+v, want offset %d", lag, want)
	}
}

func TestOffsetZeroIsNotNoOffset(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 3)
	if lag := e.Lag("s", "g")[0]; lag.Stored || lag.Lag != 3 {
		t.Fatalf("a new group has %+v", lag)
	}
	e.Read(consumer.Config{Stream: "s", Group: "g", MaxMessages: 1}).Exactly(t, 0, 1)
	if lag := e.Lag("s", "g")[0]; !lag.Stored || lag.Committed != 0 || lag.Lag != 2 {
		t.Fatalf("after one message the group has %+v", lag)
	}
	e.Read(consumer.Config{Stream: "s", Group: "g"}).Exactly(t, 1, 3)
	if lag := e.Lag("s", "g")[0]; lag.Lag != 0 {
		t.Fatalf("a group that is caught up has %+v", lag)
	}
}

func TestCommitByCountAndOnRequest(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 100)
	g := newGate(27)
	r := e.Start(consumer.Config{Stream: "s", Group: "g", CommitEvery: 10, CommitInterval: -1}, g.handle)
	<-g.reached
	wantCommitted(e, 19)
	e.Must(r.Commit(e.Ctx))
	wantCommitted(e, 26)
	g.release()
}

func TestManualCommit(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	cfg := consumer.Config{Stream: "s", Group: "g", ManualCommit: true}
	e.Read(cfg).Exactly(t, 0, 10)
	wantCommitted(e, -1)

	var (
		log streamtest.Log
		r   *streamtest.Running
	)
	cfg.OnRevoked = func(ctx context.Context, p superstream.PartitionEvent) {
		if err := r.CommitOffset(ctx, p.Partition, 7); err != nil {
			t.Errorf("commit while revoked: %v", err)
		}
	}
	r = e.Start(cfg, log.Handle)
	log.Await(t, 10)
	e.Must(r.CommitOffset(e.Ctx, "s", 5))
	e.Must(r.CommitOffset(e.Ctx, "s", 2))
	wantCommitted(e, 5)
	streamtest.Fails(t, r.CommitOffset(e.Ctx, "s", 99), superstream.ErrConfig, "not been read")
	streamtest.Fails(t, r.CommitOffset(e.Ctx, "other", 1), consumer.ErrOwnershipLost)
	r.Stop()
	wantCommitted(e, 7)
	streamtest.Fails(t, e.Consumer(consumer.Config{Stream: "s"}).Commit(e.Ctx), superstream.ErrConfig, "Group")
}

func TestAnIdleGroupStoresNothing(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	var log streamtest.Log
	r := e.Start(consumer.Config{Stream: "s", Group: "g", CommitInterval: time.Millisecond}, log.Handle)
	testutil.Eventually(t, "the commit", func() bool { return r.Status()[0].Committed >= 9 })
	// Each store takes an offset, so the distance between two messages counts them.
	e.Fill("s", 10, 11)
	log.Await(t, 11)
	e.Declare("busy", 0)
	var commits atomic.Int32
	e.Start(consumer.Config{Stream: "busy", Group: "g", CommitInterval: time.Millisecond, BeforeCommit: func(context.Context, string, int64) error { commits.Add(1); return nil }}, ignore)
	stop := e.Flow(e.Producer(producer.Config{Stream: "busy"}), 100)
	testutil.Eventually(t, "a busy group to commit again and again", func() bool { return commits.Load() > 20 })
	stop()
	e.Fill("s", 11, 12)
	log.Await(t, 12)
	r.Stop()
	if all := log.All(); all[11].Offset-all[10].Offset > 3 { // One commit is an offset and its bookmark.
		t.Errorf("the stream grew from offset %d to %d while the group was idle", all[10].Offset, all[11].Offset)
	}
}

func TestAFailedFlushIsNeverCommitted(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	var failure error
	cfg := consumer.Config{Stream: "s", Group: "g", StopAtEnd: true, CommitEvery: 5, CommitInterval: -1}
	cfg.BeforeCommit = func(context.Context, string, int64) (err error) {
		err, failure = failure, nil
		return err
	}
	failure = errBad
	streamtest.Fails(t, e.Consumer(cfg).Run(e.Ctx, ignore), errBad, "commit offset 4")
	wantCommitted(e, -1)

	failure = superstream.ErrUnavailable
	wantNumbers(t, e.Read(cfg), 0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9)
}

// memoryStore fails while it is down.
type memoryStore struct {
	offsets sync.Map
	down    atomic.Int32
}

func (s *memoryStore) Load(_ context.Context, group, partition string) (int64, bool, error) {
	if s.down.Add(-1) >= 0 {
		return 0, false, fmt.Errorf("the store is %w", superstream.ErrUnavailable)
	}
	v, ok := s.offsets.Load(group + "/" + partition)
	offset, _ := v.(int64)
	return offset, ok, nil
}

func (s *memoryStore) Save(_ context.Context, group, partition string, offset int64) error {
	s.offsets.Store(group+"/"+partition, offset)
	return nil
}

func TestAStoreOfOnesOwn(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	store := new(memoryStore)
	store.offsets.Store("g/s", int64(3))
	store.down.Store(2)
	cfg := consumer.Config{Stream: "s", Group: "g", Store: store}
	e.Read(cfg).Exactly(t, 4, 10)
	e.Read(cfg).Exactly(t, 0, 0)
	if hasOffset(e) {
		t.Error("the broker has an offset too")
	}

	store.offsets.Store("g/s", int64(5000))
	streamtest.Fails(t, e.Consumer(cfg).Run(e.Ctx, ignore), consumer.ErrOffsetOutOfRange, "5000", "reset")
}

func TestReset(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	at := boundary(e)
	e.Fill("s", 10, 20)
	cfg := consumer.Config{Stream: "s", Group: "g", Start: consumer.Next()}
	for to, want := range map[consumer.Position]int{
		consumer.First(): 0, consumer.Last(): 20, consumer.Next(): 20, consumer.AtOffset(1): 1,
		consumer.AtOffset(999): 20, consumer.AtTime(at): 10, consumer.AtTime(at.Add(time.Hour)): 20,
	} {
		before := e.Lag("s", "g")[0].Committed
		plan, err := consumer.PlanReset(e.Ctx, e.Cluster, cfg, to)
		e.Must(err)
		wantCommitted(e, before)
		changes, err := consumer.Reset(e.Ctx, e.Cluster, cfg, to)
		e.Must(err)
		if changes[0] != plan[0] || changes[0].To != int64(want) {
			t.Fatalf("reset to %v: planned %+v and did %+v, want %d", to, plan, changes, want)
		}
		e.Read(cfg).Exactly(t, want, 20)
	}
}

func TestHooksSeeOwnershipAndCommits(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	var calls events
	hook := func(what string) func(superstream.PartitionEvent) {
		return func(p superstream.PartitionEvent) {
			calls.note(fmt.Sprint(what, " ", p.Group, " ", p.Offset))(e.Ctx, p)
		}
	}
	hooks := superstream.Hooks{Assigned: hook("assigned"), Committed: hook("committed"), Revoked: hook("revoked")}
	e.With(superstream.Config{Hooks: hooks}).Read(consumer.Config{Stream: "s", Group: "g", CommitInterval: -1})
	calls.await(t, "assigned g -1", "committed g 9", "revoked g 9")
}
