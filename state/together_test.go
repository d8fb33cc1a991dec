package state_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestAPanicOverStateThatDoesNotDecodeBlamesNoMessage(t *testing.T) {
	t.Parallel()
	onFake(t, 1, func(e *env) {
		_, cfg, count := counter()
		cfg.From.OnFailure.Then = consumer.Skip
		send(e, "in", "k 1")
		e.Must(toEnd(e, cfg, count))
		send(e, "in", "k 2")
		tally, changed := state.Value("count", codec.JSON[map[string]int]()), cfg
		changed.State = []state.Spec{tally}
		streamtest.Fails(e.T, toEnd(e, changed, func(_ context.Context, _ *delivery, out *output) error {
			if tally.Has(out) {
				tally.Get(out)["seen"]++ // The zero value is a nil map.
			}
			return nil
		}), state.ErrUndecodable)
		e.Must(toEnd(e, cfg, count))
		testutil.Equal(e.T, outputs(e)["k"], "1", "2")
	})
}

func TestATimerThatFailsBlamesNoMessage(t *testing.T) {
	t.Parallel()
	for _, stream := range []string{"in", "more"} {
		onFake(t, 1, func(e *env) {
			e.Declare("more", 1)
			broken := errors.New("broken")
			failure := consumer.BadMessage(broken)
			timer := state.EventTimer("timer", func(context.Context, *output) error { return failure })
			cfg := config(timer)
			cfg.Time, cfg.Idle, cfg.From.OnFailure.Then, cfg.With = inSeconds, -1, consumer.Skip, []pipeline.Source{{Stream: "more"}}
			handle := func(ctx context.Context, d *delivery, out *output) error {
				timer.Set(out, out.Time().Add(time.Second))
				return say(ctx, out, "%s", d.Body)
			}
			send(e, stream, "k 1", "k 5")
			streamtest.Fails(e.T, toEnd(e, cfg, handle), broken)
			failure = nil
			e.Must(toEnd(e, cfg, handle))
			testutil.Equal(e.T, outputs(e)["k"], "1", "5")
		})
	}
}

func TestAPipelineThatGainsStateAfterGrowthRepeatsNothing(t *testing.T) {
	t.Parallel()
	for _, grown := range []int{6, 4} {
		for _, behind := range []bool{false, true} {
			onFake(t, 3, func(e *env) {
				_, cfg, _ := counter()
				e.Fill("in", 0, 200)
				e.Must(toEnd(e, config(), pipeline.Copy))
				e.Fill("in", 200, 300)
				_, err := growth.KeepFirstCount(e.Ctx, access.Pool(e.Cluster), "in-0", conn.Tracking, 3) // As grow.Partitions does.
				e.Must(err)
				growTo(e, "in", 3, grown)
				e.Fill("in", 300, 400)
				if !behind {
					e.Must(toEnd(e, config(), pipeline.Copy))
				}
				e.Fill("in", 400, 500)
				e.Must(toEnd(e, cfg, pipeline.Copy))
				e.Stored("out").Exactly(e.T, 0, 500)
			})
		}
	}
}

func TestASourcesKeyFromComesBeforeKeyOf(t *testing.T) {
	t.Parallel()
	onFake(t, 1, func(e *env) {
		e.Declare("more", 1)
		_, cfg, count := counter()
		cfg.From.KeyOf = func(d *delivery) string { return strings.ToLower(string(d.Body)) }
		cfg.With = []pipeline.Source{{Stream: "more", KeyFrom: "field:account"}}
		send(e, "in", "x ACME")
		e.Must(e.Producer(producer.Config{Stream: "more", OmitKey: true}).SendWait(e.Ctx, superstream.Message{Key: "x", Body: []byte(`{"account":"acme"}`)}))
		e.Must(toEnd(e, cfg, count))
		testutil.Equal(e.T, stored(e), "count acme 2")
	})
}

func TestAGroupThatStartsAtTheEndKeepsThatPlaceInEverySource(t *testing.T) {
	t.Parallel()
	for _, from := range []func() consumer.Position{consumer.Next, consumer.Last, func() consumer.Position { return consumer.AtTime(time.Now()) }} {
		onFake(t, 1, func(e *env) {
			e.Declare("spacer", 1) // The sources get different leaders.
			e.Declare("more", 1)
			send(e, "more", "old 0")
			time.Sleep(time.Second)
			_, cfg, count := counter()
			cfg.From.Start, cfg.From.CommitInterval, cfg.With = from(), time.Minute, []pipeline.Source{{Stream: "more"}}
			if e.Fake.Leader("more-0") == e.Fake.Leader("in-0") {
				e.T.Fatal("the sources have one leader, so one cannot be slower")
			}
			e.Fake.Leader("more-0").SetDelay(100 * time.Millisecond)
			first := start(e, cfg, count)
			time.Sleep(10 * time.Second)
			send(e, "in", "k 1")
			awaitOutputs(e, 1)
			first.crash()
			send(e, "more", "k 2")
			time.Sleep(time.Second)
			send(e, "more", "k 3")
			start(e, cfg, count)
			time.Sleep(30 * time.Second)
			testutil.Equal(e.T, outputs(e)["k"], "1", "2", "3")
		})
	}
}

func TestARunThatCannotSaveHandlesNoMore(t *testing.T) {
	t.Parallel()
	onFake(t, 1, func(e *env) {
		cfg, blob := blobs(200_000)
		handled := 0
		handle := func(ctx context.Context, d *delivery, out *output) error { handled++; return blob(ctx, d, out) }
		user, err := e.Fake.AddUser(fakecluster.Permissions{Read: `^(in|out|warren-journal\.)`, Write: `^(out|warren-journal\.)`})
		e.Must(err)
		limited := e.With(user)
		_, err = pipeline.CreateJournals(e.Ctx, e.Cluster, "in", "g")
		e.Must(err)
		e.Fill("in", 0, 120)
		streamtest.Fails(e.T, toEnd(limited, cfg, handle), superstream.ErrAccessRefused, "let the account configure")
		handled = 0
		streamtest.Fails(e.T, toEnd(limited, cfg, handle), superstream.ErrAccessRefused, "let the account configure")
		if handled > 0 { // Each restart would bring retention nearer to the state.
			e.T.Errorf("%d more messages are handled", handled)
		}
		e.Must(toEnd(e, cfg, handle))
	})
}

func TestGrowthPausesHandlingOnlyBriefly(t *testing.T) {
	if !testutil.Full() {
		t.Skip("it takes half a minute of a core: set WARREN_TEST_FULL=1")
	}
	t.Parallel()
	for _, grown := range []int{4, 6} {
		onFake(t, 3, func(e *env) {
			_, cfg, count := counter()
			cfg.From.RefreshInterval = 0
			start(e, cfg, count)
			start(e, cfg, count)
			stop := e.Flow(e.Producer(producer.Config{Stream: "in"}), 10)
			time.Sleep(15 * time.Second)
			growTo(e, "in", 3, grown)
			time.Sleep(25 * time.Second)
			n := stop()
			time.Sleep(4 * time.Second)
			wantCounts(e, n, 1)
			in, out := map[string]time.Time{}, map[string]int{}
			for _, d := range e.Stored("in").All() {
				in[fmt.Sprint(streamtest.Number(d)%streamtest.Keys, streamtest.Number(d)/streamtest.Keys+1)] = d.Timestamp
			}
			for n := range streamtest.Keys {
				out[streamtest.Numbered(n).Key] = n
			}
			for _, d := range e.Stored("out").All() {
				key, _ := d.Key()
				if wait := d.Timestamp.Sub(in[fmt.Sprintf("%d %s", out[key], d.Body)]); wait > 4*time.Second {
					e.T.Fatalf("after growth to %d, a message has waited %v", grown, wait)
				}
			}
		})
	}
}

func TestDeletingADamagedJournalRemovesItsSnapshots(t *testing.T) {
	t.Parallel()
	onFake(t, 1, func(e *env) {
		cfg, handle := blobs(200_000)
		e.Fill("in", 0, 120)
		e.Must(toEnd(e, cfg, handle))
		of := journal.Of{Partition: "in-0", Group: "g"}
		const streamAt = 68
		var snapshots []string
		for _, d := range e.Stored(of.Name()).All() { // The streams cannot be listed, and a header has their numbers.
			if number := binary.BigEndian.Uint64(d.Body[streamAt:]); number != 0 {
				snapshots = append(snapshots, strings.Replace(of.Name(), ".g.", fmt.Sprintf(".g.state-%016x.", number), 1))
			}
		}
		_, err := topology.Discover(e.Ctx, e.Cluster, snapshots[0])
		e.Must(err)
		e.Must(e.Producer(producer.Config{Stream: of.Name()}).SendWait(e.Ctx, superstream.Message{Body: []byte("no record")}))
		e.Fill("in", 120, 121)
		streamtest.Fails(e.T, toEnd(e, cfg, handle), pipeline.ErrJournalDamaged)
		_, err = pipeline.DeleteJournals(e.Ctx, e.Cluster, "in", "g")
		e.Must(err)
		_, err = topology.Discover(e.Ctx, e.Cluster, snapshots[0])
		streamtest.Fails(e.T, err, superstream.ErrNotFound)
	})
}

func TestARunToTheEndThatStartsAtTheEndKeepsThatPlace(t *testing.T) {
	t.Parallel()
	onFake(t, 2, func(e *env) {
		e.Declare("more", 2)
		_, cfg, count := counter()
		cfg.From.Start, cfg.With = consumer.Next(), []pipeline.Source{{Stream: "more"}}
		send(e, "more", "k 0")
		e.Must(toEnd(e, cfg, count))
		send(e, "more", "k 1")
		send(e, "in", "k 2")
		e.Must(toEnd(e, cfg, count))
		testutil.Equal(e.T, outputs(e)["k"], "1", "2")
	})
}

func TestAKeyKeepsItsStateThroughGrowthsThatOnlyOtherClientsSaw(t *testing.T) {
	onFake(t, 3, func(e *env) {
		_, cfg, count := counter()
		cfg.From.KeyFrom = "field:id"
		had := 3
		for _, partitions := range []int{3, 4, 6} {
			if partitions > had {
				e.Must(growth.BeforeGrowing(e.Ctx, access.Pool(e.Cluster), "in-0", had))
			}
			growTo(e, "in", had, partitions)
			had = partitions
			for n := range 12 {
				p := e.Producer(producer.Config{Stream: fmt.Sprint("in-", partition.Index(strconv.Itoa(n), partitions))})
				e.Must(p.SendWait(e.Ctx, superstream.Message{Body: fmt.Appendf(nil, `{"id": "%d"}`, n)}))
			}
			if partitions != 4 {
				e.Must(toEnd(e, cfg, count))
			}
		}
		for n := range 12 {
			testutil.Equal(e.T, outputs(e)[strconv.Itoa(n)], "1", "2", "3")
		}
	})
}

func TestStateIsRefusedToAKeyThatDidNotRouteItsMessage(t *testing.T) {
	both(t, 3, func(e *env) {
		count, cfg, handle := counter()
		cfg.From.KeyFrom, cfg.From.OnFailure.Then = "field:user", consumer.Skip
		p := e.Producer(producer.Config{Stream: "in", OmitKey: true})
		for n := range 24 {
			e.Must(p.Send(e.Ctx, superstream.Message{Key: fmt.Sprint("tenant-", n%4), Body: fmt.Appendf(nil, `{"user": "%d"}`, n%12)}))
		}
		e.Must(p.Close(e.Ctx))
		streamtest.Fails(e.T, toEnd(e, cfg, handle), superstream.ErrConfig, "not routed by its key")

		stateless := cfg
		stateless.From.Group = "other"
		e.Must(toEnd(e, stateless, func(context.Context, *delivery, *output) error { return nil }))

		cfg.Prepartitioned = true
		members := []member{start(e, cfg, handle), start(e, cfg, handle)}
		awaitOutputs(e, 24)
		for n := range 12 {
			user := strconv.Itoa(n)
			testutil.Equal(e.T, outputs(e)[user], "1", "2")
			for _, m := range members { // The member that the user hashes to may not have it.
				if got, _, err := count.Lookup(e.Ctx, m.Pipeline, user); got != 2 && !errors.Is(err, pipeline.ErrNotOwned) {
					e.T.Errorf("user %s has the count %d: %v", user, got, err)
				}
			}
		}
	})
}

func TestStateIsKeptByABindingKeyOnly(t *testing.T) {
	t.Parallel()
	streamtest.Fake(t, 1, func(e *env) {
		e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "in", BindingKeys: []string{"eu", "us"}}))
		e.Declare("out", 1)
		p := e.Producer(producer.Config{Stream: "in", Routing: partition.BindingKey()})
		for _, region := range []string{"eu", "us", "eu"} {
			e.Must(p.SendWait(e.Ctx, superstream.Message{Key: region, Body: []byte("ann")}))
		}
		_, cfg, count := counter()
		byUser := cfg
		byUser.From.KeyOf = func(d *delivery) string { return string(d.Body) }
		streamtest.Fails(e.T, toEnd(e, byUser, count), superstream.ErrConfig, "not routed by its key")
		e.Must(toEnd(e, cfg, count))
		testutil.Equal(e.T, stored(e), "count eu 2", "count us 1")
	})
}
