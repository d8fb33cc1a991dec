package state_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
)

func TestCountsGoOnThroughCrashesAndHandOvers(t *testing.T) {
	both(t, 3, func(e *env) {
		_, cfg, count := counter()
		stop := e.Flow(e.Producer(producer.Config{Stream: "in"}), 1000)
		members := []member{start(e, cfg, count), start(e, cfg, count)}
		for i, end := range []func(){members[0].crash, members[1].stop} {
			awaitOutputs(e, e.Stored("out").Len()+200)
			end()
			members[i] = start(e, cfg, count)
		}
		n := stop()
		caughtUp(e, "in")
		wantCounts(e, n, 1)
	})
}

func TestARunThatFailsChangesNothing(t *testing.T) {
	both(t, 1, func(e *env) {
		e.Declare("dead", 0)
		e.Declare("more", 1)
		last := state.Value("last", codec.String())
		cfg := config(last)
		cfg.With = []pipeline.Source{{Stream: "more"}}
		cfg.From.OnFailure = consumer.FailurePolicy{Retries: 1, Backoff: time.Millisecond, Then: consumer.DeadLetter, DeadLetterStream: "dead"}
		send(e, "in", "k one", "k fail", "k panic", "k two", "j three", "j delete", " keyless")
		send(e, "more", "k fail", "k four", "j five")
		e.Must(toEnd(e, cfg, func(ctx context.Context, d *delivery, out *output) error {
			err := say(ctx, out, "%s after %q", d.Body, last.Get(out))
			switch last.Set(out, string(d.Body)); string(d.Body) {
			case "fail":
				return io.ErrUnexpectedEOF
			case "panic":
				panic("at the end")
			case "delete":
				last.Delete(out)
			}
			return err
		}))
		got := outputs(e)
		testutil.Equal(e.T, got["k"], `one after ""`, `two after "one"`, `four after "two"`)
		testutil.Equal(e.T, got["j"], `three after ""`, `delete after "three"`, `five after ""`)
		testutil.Equal(e.T, stored(e), "last j five", "last k four")
		var letters []string
		for _, d := range e.Stored("dead").All() {
			p, err := d.Properties()
			e.Must(err)
			letters = append(letters, fmt.Sprintf("%s %v %v", d.Body, p.Headers["x-failed-partition"], p.Headers["x-failed-group"]))
		}
		testutil.Equal(e.T, letters, "fail in-0 g", "panic in-0 g", "keyless in-0 g", "fail more-0 g")
	})
}

func TestAValueExpires(t *testing.T) {
	both(t, 1, func(e *env) {
		seen := state.Expiring("seen", codec.JSON[bool](), 10*time.Second)
		cfg := config(seen)
		cfg.Time, cfg.Idle = inSeconds, -1
		handle := func(ctx context.Context, d *delivery, out *output) error {
			defer seen.Set(out, true)
			return say(ctx, out, "%s %t", d.Body, seen.Has(out))
		}
		for _, batch := range [][]string{{"j 0", "k 0", "k 9"}, {"k 18", "k 28"}} {
			send(e, "in", batch...)
			e.Must(toEnd(e, cfg, handle))
		}
		testutil.Equal(e.T, outputs(e)["k"], "0 false", "9 true", "18 true", "28 false")
		testutil.Equal(e.T, stored(e), "seen k true")
	})
}

func TestEveryKeyKeepsItsStateThroughGrowth(t *testing.T) {
	for name, counts := range map[string][]int{"by multiples": {2, 4, 8}, "otherwise": {2, 3, 5}} {
		t.Run(name, func(t *testing.T) {
			both(t, counts[0], func(e *env) {
				_, cfg, count := counter()
				p := e.Producer(producer.Config{Stream: "in", RefreshInterval: 50 * time.Millisecond})
				stop := e.Flow(p, 500)
				useAll := func(n int) {
					testutil.Eventually(e.T, "the added partitions to be used", func() bool {
						lags := e.Lag("in", "none")
						return len(lags) == n && lags[n-1].Lag > 20
					})
				}
				first := start(e, cfg, count)
				awaitOutputs(e, 200)
				growTo(e, "in", counts[0], counts[1])
				useAll(counts[1])
				awaitOutputs(e, e.Stored("in").Len())
				first.crash()
				growTo(e, "in", counts[1], counts[2]) // No member sees this one.
				useAll(counts[2])
				cfg.From.Start = consumer.Next() // It is for a new group only.
				start(e, cfg, count)
				start(e, cfg, count)
				n := stop()
				caughtUp(e, "in")
				wantCounts(e, n, 1)

				cfg.From.Group, cfg.From.Start = "late", consumer.First() // It has more shards than the stream once had partitions.
				e.Must(toEnd(e, cfg, count))
				wantCounts(e, n, 2)
			})
		})
	}
}

func TestAResetBuildsTheStateAfreshOrIsRefused(t *testing.T) {
	both(t, 2, func(e *env) {
		e.Declare("more", 2)
		_, cfg, count := counter()
		cfg.With = []pipeline.Source{{Stream: "more"}}
		e.Fill("in", 0, 300)
		e.Fill("more", 300, 500)
		e.Must(toEnd(e, cfg, count))
		caughtUp(e, "in", "more")
		for _, refused := range []struct {
			cfg consumer.Config
			to  consumer.Position
		}{{cfg.From, consumer.Next()}, {cfg.From, consumer.AtOffset(50)}, {consumer.Config{Stream: "in", Group: "g", Partitions: []string{"in-0"}}, consumer.First()}, {consumer.Config{Stream: "more", Group: "g"}, consumer.First()}} {
			_, err := consumer.ForceReset(e.Ctx, e.Cluster, refused.cfg, refused.to)
			streamtest.Fails(e.T, err, superstream.ErrConfig, "is a pipeline")
		}
		e.Must(toEnd(e, cfg, count))
		wantCounts(e, 500, 1)

		_, err := consumer.ForceReset(e.Ctx, e.Cluster, cfg.From, consumer.First())
		e.Must(err)
		testutil.Equal(e.T, stored(e))
		cfg.From.Start = consumer.Next() // It is for a new group only.
		e.Must(toEnd(e, cfg, count))
		wantCounts(e, 500, 2)
	})
}

func TestStateThatIsGoneIsNotTakenForEmpty(t *testing.T) {
	onFake(t, 2, func(e *env) {
		_, cfg, count := counter()
		e.Fill("in", 0, 300)
		e.Must(toEnd(e, cfg, count))
		_, err := pipeline.DeleteJournals(e.Ctx, e.Cluster, "in", "g")
		e.Must(err)
		send(e, "in", "other 1")
		streamtest.Fails(e.T, toEnd(e, cfg, count), pipeline.ErrJournalDamaged, "reset it to first")
		_, err = consumer.Reset(e.Ctx, e.Cluster, cfg.From, consumer.First())
		e.Must(err)
		e.Must(toEnd(e, cfg, count))
		wantCounts(e, 300, 2)
	})
}

func TestAPipelineGainsStateAndCannotDropItUnseen(t *testing.T) {
	onFake(t, 2, func(e *env) {
		_, cfg, count := counter()
		e.Fill("in", 0, 300)
		e.Must(toEnd(e, config(), pipeline.Copy))
		send(e, "in", "new 1", "new 2")
		e.Must(toEnd(e, cfg, count))
		testutil.Equal(e.T, outputs(e)["new"], "1", "2")

		send(e, "in", "new 3")
		streamtest.Fails(e.T, toEnd(e, config(), pipeline.Copy), superstream.ErrConfig, "journal has state")
		other := state.Value("other", codec.String())
		streamtest.Fails(e.T, toEnd(e, config(other), pipeline.Copy), superstream.ErrConfig, `state.Drop("count")`)
		timer := state.EventTimer("count", func(context.Context, *output) error { return nil })
		streamtest.Fails(e.T, toEnd(e, config(timer), pipeline.Copy), superstream.ErrConfig, "another name")
		testutil.Equal(e.T, stored(e), "count new 2")
		e.Must(toEnd(e, config(other, state.Drop("count")), pipeline.Copy))
		testutil.Equal(e.T, stored(e))
	})
}

func TestAMemberAnswersForItsKeys(t *testing.T) {
	both(t, 2, func(e *env) {
		value, cfg, count := counter()
		e.Fill("in", 0, 3*streamtest.Keys)
		members := []member{start(e, cfg, count), start(e, cfg, count)}
		caughtUp(e, "in")
		testutil.Eventually(e.T, "each key to have one member that answers", func() bool {
			answered := make([]int, len(members))
			for n := range streamtest.Keys + 1 {
				key, want := streamtest.Numbered(n).Key, 3
				if n == streamtest.Keys {
					key, want = "unknown", 0
				}
				for i, m := range members {
					switch got, found, err := value.Lookup(e.Ctx, m.Pipeline, key); {
					case errors.Is(err, pipeline.ErrNotOwned):
					case err != nil || got != want || found != (want > 0):
						e.T.Fatalf("key %s has %d, %t, %v", key, got, found, err)
					default:
						answered[i]++
					}
				}
			}
			return slices.Min(answered) > 0 && answered[0]+answered[1] == streamtest.Keys+1
		})
		for _, m := range members {
			m.crash()
		}
		if lines := stored(e); len(lines) != streamtest.Keys || lines[0] != "count "+streamtest.Numbered(0).Key+" 3" {
			e.T.Errorf("the journals have %q", lines)
		}
	})
}

func TestStateThatDoesNotDecodeOrFitStopsTheRun(t *testing.T) {
	both(t, 2, func(e *env) {
		_, cfg, count := counter()
		cfg.From.OnFailure.Then = consumer.Skip // No message is at fault.
		e.Fill("in", 0, 300)
		small := cfg
		small.StateBytes = 5000
		streamtest.Fails(e.T, toEnd(e, small, count), pipeline.ErrStateTooLarge, "StateBytes")
		e.Must(toEnd(e, cfg, count))

		e.Fill("in", 300, 400)
		streamtest.Fails(e.T, toEnd(e, small, count), pipeline.ErrStateTooLarge, "StateBytes")
		list, changed := state.Value("count", codec.JSON[[]int]()), cfg
		changed.State = []state.Spec{list}
		streamtest.Fails(e.T, toEnd(e, changed, func(ctx context.Context, _ *delivery, out *output) error {
			list.Set(out, append(list.Get(out), 1))
			return say(ctx, out, "wrong")
		}), state.ErrUndecodable, `"count"`, "a codec that reads it")
		e.Must(toEnd(e, cfg, count))
		wantCounts(e, 400, 1)
	})
}

func TestWhatIsRefused(t *testing.T) {
	onFake(t, 2, func(e *env) {
		e.Declare("three", 3)
		value, _, count := counter()
		window := func(by state.Windowing[int]) []state.Spec {
			return []state.Spec{state.Window("w", codec.JSON[int](), by)}
		}
		send(e, "in", "k 1")
		for says, change := range map[string]func(*pipeline.Config){
			"remove Pure":          func(c *pipeline.Config) { c.Pure = true },
			"MaxMessages":          func(c *pipeline.Config) { c.From.MaxMessages = 1 },
			"two states":           func(c *pipeline.Config) { c.State = append(c.State, state.Drop("count")) },
			"is nil: make":         func(c *pipeline.Config) { c.State = append(c.State, (*state.Timer)(nil)) },
			"codec is nil":         func(c *pipeline.Config) { c.State = append(c.State, state.Value[int]("v", nil)) },
			"either Size or Gap":   func(c *pipeline.Config) { c.State = window(state.Windowing[int]{}) },
			"no Merge":             func(c *pipeline.Config) { c.State = window(state.Windowing[int]{Gap: time.Second}) },
			"whose Every":          func(c *pipeline.Config) { c.State = window(state.Windowing[int]{Size: time.Second, Every: time.Hour}) },
			"list it there":        func(c *pipeline.Config) { c.State, c.From.Group = []state.Spec{state.Drop("x")}, "other" },
			"without State":        func(c *pipeline.Config) { c.State, c.Time = nil, inSeconds },
			"a source or the dead": func(c *pipeline.Config) { c.With = []pipeline.Source{{Stream: "in"}} },
			"must be a state.Val":  func(c *pipeline.Config) { c.With = []pipeline.Source{{Stream: "out", Table: state.Drop("x")}} },
			"warren topology grow": func(c *pipeline.Config) { c.With = []pipeline.Source{{Stream: "three"}} },
		} {
			cfg := config(value)
			change(&cfg)
			streamtest.Fails(e.T, toEnd(e, cfg, count), superstream.ErrConfig, says)
		}
	})
}

func TestOtherClientsKeysKeepTheirStateThroughAnyGrowth(t *testing.T) {
	onFake(t, 2, func(e *env) {
		_, cfg, count := counter()
		cfg.From.KeyFrom = "field:id"
		publish := func(key string, index int) { // It stores no key, and marks no switch.
			p := e.Producer(producer.Config{Stream: fmt.Sprint("in-", index)})
			e.Must(p.SendWait(e.Ctx, superstream.Message{Body: fmt.Appendf(nil, `{"id": %q}`, key)}))
		}
		const keys = 20
		for _, partitions := range []int{2, 3} {
			growTo(e, "in", 2, partitions)
			for n := range keys {
				publish(strconv.Itoa(n), partition.Index(strconv.Itoa(n), partitions))
			}
			e.Must(toEnd(e, cfg, count))
		}
		for n := range keys {
			testutil.Equal(e.T, outputs(e)[strconv.Itoa(n)], "1", "2")
		}
		publish("0", slices.IndexFunc([]int{0, 1, 2}, func(i int) bool { return i != partition.Index("0", 2) && i != partition.Index("0", 3) }))
		streamtest.Fails(e.T, toEnd(e, cfg, count), superstream.ErrConfig, "warren copy")
	})
}

func TestARunToTheEndReadsASourceThatAloneHasNews(t *testing.T) {
	both(t, 2, func(e *env) {
		e.Declare("more", 2)
		_, cfg, count := counter()
		cfg.With = []pipeline.Source{{Stream: "more"}}
		for i, stream := range []string{"more", "in", "more"} {
			e.Fill(stream, 200*i, 200*(i+1))
			e.Must(toEnd(e, cfg, count))
			wantCounts(e, 200*(i+1), 1)
		}
	})
}
