package consumer_test

import (
	"context"
	"errors"
	"math"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// hookedStore calls before ahead of each of the group's loads and saves, and fails if that does.
type hookedStore struct {
	consumer.Store
	before func(save bool) error
}

func (s hookedStore) Load(ctx context.Context, group, partition string) (int64, bool, error) {
	if group == "g" {
		if err := s.before(false); err != nil {
			return 0, false, err
		}
	}
	return s.Store.Load(ctx, group, partition)
}

func (s hookedStore) Save(ctx context.Context, group, partition string, offset int64) error {
	if group == "g" {
		if err := s.before(true); err != nil {
			return err
		}
	}
	return s.Store.Save(ctx, group, partition, offset)
}

func TestAMemberThatStartsSlowlyRewindsNothing(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Fill("s", 0, 5)
		store := new(memoryStore)
		cfg := consumer.Config{Stream: "s", Group: "g", Start: consumer.AtOffset(2), Store: store}
		slow := cfg
		var delayed atomic.Bool
		slow.Store = hookedStore{store, func(save bool) error {
			if save && !delayed.Swap(true) {
				time.Sleep(20 * time.Second) // virtual time
			}
			return nil
		}}
		var log streamtest.Log
		run := func(ctx context.Context, c *consumer.Consumer) error { return c.Run(ctx, log.Handle) }
		first := e.Go(slow, run)
		time.Sleep(time.Second)
		second := e.With(superstream.Config{}).Go(cfg, run)
		log.Await(e.T, 3)
		time.Sleep(time.Minute)
		second.Stop()
		first.AwaitOwned(1)
		time.Sleep(time.Second)
		first.Stop()
		log.Exactly(e.T, 2, 5)
	})
}

func TestAStandbyBacksOffFromAStoreThatIsDownAndSaysSo(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		store := new(memoryStore)
		cfg := consumer.Config{Stream: "s", Group: "g", Store: store}
		owner := e.Start(cfg, ignore)
		owner.AwaitOwned(1)
		var (
			down  atomic.Bool
			calls atomic.Int32
		)
		cfg.Store = hookedStore{store, func(bool) error {
			if !down.Load() {
				return nil
			}
			calls.Add(1)
			return superstream.ErrUnavailable
		}}
		standby := e.With(superstream.Config{}).Start(cfg, ignore)
		down.Store(true)
		time.Sleep(time.Minute) // virtual time
		if s := standby.Status()[0]; calls.Load() > 30 || !errors.Is(s.Err, superstream.ErrUnavailable) {
			e.T.Errorf("after %d calls in a minute, the status has %v", calls.Load(), s.Err)
		}
		down.Store(false)
		testutil.Eventually(e.T, "the standby to be ready", func() bool { return standby.Ready() == nil })
	})
}

func TestAnOwnerSaysThatItsStoreIsDown(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Fill("s", 0, 5)
		var up atomic.Bool
		owner := e.Start(consumer.Config{Stream: "s", Group: "g", Store: hookedStore{new(memoryStore), func(save bool) error {
			if save && !up.Load() {
				return superstream.ErrUnavailable
			}
			return nil
		}}}, ignore)
		testutil.Eventually(e.T, "the cause", func() bool { return owner.Status()[0].Err != nil })
		up.Store(true)
		testutil.Eventually(e.T, "the commit", func() bool { s := owner.Status()[0]; return s.Err == nil && s.Committed == 4 })
	})
}

// detachedStore's tokens do not end with the term.
type detachedStore struct{ consumer.Store }

func (detachedStore) Claim(ctx context.Context, _, _ string) (context.Context, error) {
	return context.WithoutCancel(ctx), nil
}

func TestNothingIsStoredWithoutBeforeCommit(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Fill("s", 0, 10)
		var (
			flushed atomic.Bool
			lost    = make(chan struct{})
			saves   atomic.Int32
		)
		cfg := consumer.Config{Stream: "s", Group: "g", BeforeCommit: func(context.Context, string, int64) error { flushed.Store(true); return nil }}
		cfg.Store = detachedStore{hookedStore{new(memoryStore), func(save bool) error {
			if save && !flushed.Swap(false) {
				e.T.Error("an offset was stored without a flush")
			}
			if save && saves.Add(1) == 1 {
				close(lost)
				return consumer.ErrOwnershipLost
			}
			return nil
		}}}
		g := newGate(5)
		defer g.release()
		r := e.Start(cfg, g.handle)
		<-lost
		time.Sleep(100 * time.Millisecond) // virtual time
		streamtest.Fails(e.T, r.Commit(e.Ctx), consumer.ErrOwnershipLost)
	})
}

type slowConn struct{ net.Conn }

func (c slowConn) Write(p []byte) (int, error) {
	time.Sleep(100 * time.Millisecond)
	return c.Conn.Write(p)
}

func TestHasMembersFailsNoConsumerThatIsStarting(t *testing.T) {
	for after := time.Duration(0); after < 4*time.Second; after += 70 * time.Millisecond {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			e.Declare("s", 2)
			cfg := consumer.Config{Stream: "s", Group: "g", Partitions: []string{"s-1"}}
			distant := e.With(superstream.Config{URLs: e.Fake.URLs(), Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
				c, err := e.Fake.Dial(ctx, network, address)
				return slowConn{c}, err
			}})
			asking := testutil.Go(e.T, func(ctx context.Context) error {
				_, err := consumer.HasMembers(ctx, distant.Cluster, cfg)
				return err
			})
			time.Sleep(after) // virtual time
			e.Start(cfg, ignore).AwaitOwned(1)
			e.Must(asking.Wait())
		})
	}
}

func createAgain(e *streamtest.Env, from, to int) {
	e.Must(topology.Delete(e.Ctx, e.Cluster, "s"))
	e.Declare("s", 0)
	e.Fill("s", from, to)
}

func TestAStoresOffsetsAreNotUsedOnAStreamCreatedAgain(t *testing.T) {
	onFakeAndBroker(t, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Fill("s", 0, 10)
		cfg := consumer.Config{Stream: "s", Group: "g", Store: new(memoryStore), StopAtEnd: true}
		e.Read(cfg).Exactly(e.T, 0, 10)
		createAgain(e, 10, 40)
		for range 2 {
			streamtest.Fails(e.T, e.Consumer(cfg).Run(e.Ctx, ignore), consumer.ErrOffsetOutOfRange, "created again", "Reset")
		}
		if lags, err := consumer.Lag(e.Ctx, e.Cluster, cfg); err != nil || lags[0].Lag != 30 {
			e.T.Errorf("the lag is %+v, with error %v", lags, err)
		}
		_, err := consumer.Reset(e.Ctx, e.Cluster, cfg, consumer.First())
		e.Must(err)
		e.Read(cfg).Exactly(e.T, 10, 40)
	})
}

// oneGroupStore takes every group for its own.
type oneGroupStore struct{ memoryStore }

func (s *oneGroupStore) Load(ctx context.Context, _, partition string) (int64, bool, error) {
	return s.memoryStore.Load(ctx, "g", partition)
}

func (s *oneGroupStore) Save(ctx context.Context, _, partition string, offset int64) error {
	return s.memoryStore.Save(ctx, "g", partition, offset)
}

// narrowStore has 32 bits for an offset.
type narrowStore struct{ memoryStore }

func (s *narrowStore) Save(ctx context.Context, group, partition string, offset int64) error {
	if offset > math.MaxInt32 {
		return errors.New("out of range")
	}
	return s.memoryStore.Save(ctx, group, partition, offset)
}

func TestAStoreThatCanKeepOnlyOffsetsWorks(t *testing.T) {
	for _, store := range []consumer.Store{new(oneGroupStore), new(narrowStore)} {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			e.Declare("s", 0)
			cfg := consumer.Config{Stream: "s", Group: "g", Store: store}
			e.Read(cfg)
			for from := 0; from < 30; from += 10 {
				e.Fill("s", from, from+10)
				e.Read(cfg).Exactly(e.T, from, from+10)
			}
		})
	}
}

func TestASpareMemberNoticesAStreamCreatedAgain(t *testing.T) {
	onFakeAndBroker(t, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Fill("s", 0, 10)
		cfg := consumer.Config{Stream: "s", Group: "g"}
		owner := e.Start(cfg, ignore)
		owner.AwaitOwned(1)
		spare := e.With(superstream.Config{}).Start(cfg, ignore)
		createAgain(e, 10, 40)
		for _, r := range []*streamtest.Running{owner, spare} {
			if err := r.Wait(); !errors.Is(err, consumer.ErrOffsetOutOfRange) && !errors.Is(err, superstream.ErrNotFound) {
				e.T.Errorf("the run ended with %v", err)
			}
		}
	})
}

func TestAReaderThatHasHadNoMessageSkipsNoneOfAStreamCreatedAgain(t *testing.T) {
	for _, had := range []int{0, 10} {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			e.Declare("s", 0)
			e.Fill("s", 0, had)
			var log streamtest.Log
			r := e.Start(consumer.Config{Stream: "s", Start: consumer.Next()}, log.Handle)
			e.Read(consumer.Config{Stream: "s", Group: "other"})
			createAgain(e, 10, 40)
			time.Sleep(10 * time.Second) // virtual time
			if !r.Ended() {
				log.Exactly(e.T, 10, 40)
			} else if err := r.Wait(); err == nil || !strings.Contains(err.Error(), "created again") {
				e.T.Errorf("the run ended with %v", err)
			}
		})
	}
}
