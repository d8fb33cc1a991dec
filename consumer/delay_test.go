package consumer_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/superstream"
)

const delay = 2 * time.Minute

func delaying(e *streamtest.Env, delay time.Duration) consumer.Config {
	for _, name := range []string{"s", "later", "dead"} {
		e.Declare(name, 0)
	}
	return consumer.Config{Stream: "s", Group: "g", OnFailure: consumer.FailurePolicy{
		Delay: delay, DelayedRetries: 2, RetryStream: "later", Then: consumer.DeadLetter, DeadLetterStream: "dead",
	}}
}

// failureHeaders lists, for each message of a stream, some of its x-failed headers.
func failureHeaders(e *streamtest.Env, stream string, names ...string) (all []string) {
	e.Must(e.Consumer(consumer.Config{Stream: stream, StopAtEnd: true}).Run(e.Ctx, func(_ context.Context, d *delivery) error {
		p, err := d.Properties()
		line := []string{string(d.Body)}
		for _, name := range names {
			line = append(line, fmt.Sprint(p.Headers["x-failed-"+name]))
		}
		all = append(all, strings.Join(line, " "))
		return err
	}))
	return all
}

// eachWay runs a test for each kind of handler. A batch that has a message which check refuses has no effect.
func eachWay(t *testing.T, test func(e *streamtest.Env, start func(consumer.Config, *streamtest.Log, func(*delivery) error) *streamtest.Running)) {
	for _, way := range []string{"each", "keyed", "deferred", "batch", "sink"} {
		t.Run(way, func(t *testing.T) {
			streamtest.Fake(t, 1, func(e *streamtest.Env) {
				test(e, func(cfg consumer.Config, log *streamtest.Log, check func(*delivery) error) *streamtest.Running {
					if way == "keyed" {
						cfg.Concurrency = 4
					}
					batch := func(ctx context.Context, batch []delivery) error {
						for i := range batch {
							if err := check(&batch[i]); err != nil {
								return err
							}
						}
						for i := range batch {
							_ = log.Handle(ctx, &batch[i])
						}
						return nil
					}
					each := func(ctx context.Context, d *delivery) error { return batch(ctx, []delivery{*d}) }
					return e.Go(cfg, func(ctx context.Context, c *consumer.Consumer) error {
						switch way {
						case "batch":
							return c.RunBatch(ctx, batch)
						case "sink":
							return c.RunSink(ctx, consumer.Batching{}, batch)
						case "deferred":
							return c.RunDeferred(ctx, func(ctx context.Context, d *delivery, done func(error)) error { done(each(ctx, d)); return nil })
						}
						return c.Run(ctx, each)
					})
				})
			})
		})
	}
}

func sorted(log *streamtest.Log) []int { return slices.Sorted(slices.Values(log.Numbers())) }

func TestADelayedRetryHoldsNothingUp(t *testing.T) {
	eachWay(t, func(e *streamtest.Env, start func(consumer.Config, *streamtest.Log, func(*delivery) error) *streamtest.Running) {
		cfg := delaying(e, delay)
		e.Fill("s", 0, 6)
		var log streamtest.Log
		check := func(d *delivery) error {
			switch n := streamtest.Number(d); {
			case n == 1 && d.Partition == "s", n == 2:
				return errBad
			case n == 4:
				return consumer.BadMessage(errBad)
			}
			return nil
		}
		began := time.Now()
		first := start(cfg, &log, check)
		log.Await(e.T, 3)
		second := start(cfg, &log, check)
		second.AwaitConnected()
		stopping := time.Now()
		first.Stop()
		second.AwaitOwned(2)
		if took := time.Since(stopping); took > 5*time.Second {
			e.T.Errorf("the shutdown and the hand-over took %v", took)
		}
		e.Must(second.Ready())

		time.Sleep(delay - time.Second - time.Since(began))
		testutil.Equal(e.T, sorted(&log), 0, 3, 5)
		log.Await(e.T, 4)
		testutil.Equal(e.T, failureHeaders(e, "dead", "partition", "offset", "delays"), "4 s 4 <nil>")
		time.Sleep(delay + 10*time.Second)
		second.Stop()
		testutil.Equal(e.T, sorted(&log), 0, 1, 3, 5)
		testutil.Equal(e.T, failureHeaders(e, "dead", "partition", "offset", "delays"), "4 s 4 <nil>", "2 s 2 2")
	})
}

func TestARunWithAnEndTakesTheRetriesThatAreDue(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		cfg := delaying(e, delay)
		e.Fill("s", 0, 2)
		cfg.StopAtEnd = true
		other := cfg
		other.Group = "other"
		for _, cfg := range []consumer.Config{cfg, other} {
			e.Must(e.Consumer(cfg).Run(e.Ctx, func(context.Context, *delivery) error { return errBad }))
		}
		wantNumbers(e.T, e.Read(cfg))
		time.Sleep(delay)
		wantNumbers(e.T, e.Read(cfg), 0, 1)
		wantNumbers(e.T, e.Read(cfg))

		e.Declare("elsewhere", 0)
		other.Stream = "elsewhere"
		testutil.Fails(e.T, e.Consumer(other).Run(e.Ctx, ignore), superstream.ErrConfig, "a retry stream of its own")
	})
}

func TestANameUsedAgainTakesNoneOfTheDeletedGroupsRetries(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		cfg := delaying(e, time.Second)
		cfg.StopAtEnd = true
		postpone := func(from, to int) {
			e.Fill("s", from, to)
			e.Must(e.Consumer(cfg).Run(e.Ctx, func(context.Context, *delivery) error { return errBad }))
			time.Sleep(2 * time.Second)
		}
		postpone(0, 2)
		wantNumbers(e.T, e.Read(cfg), 0, 1)
		postpone(2, 3)
		client, err := admin.New(e.Cluster, admin.Config{})
		e.Must(err)
		e.Must(client.DeleteGroup(e.Ctx, "s", "g"))
		e.Must(client.DeleteGroup(e.Ctx, "later", "g"))

		cfg.Start = consumer.Next()
		wantNumbers(e.T, e.Read(cfg))
		postpone(3, 5)
		wantNumbers(e.T, e.Read(cfg), 3, 4)
	})
}

func TestADeadLetterKeepsItsFirstPlaceThroughEveryHop(t *testing.T) {
	e := streamtest.Shared(t)
	cfg := delaying(e, 10*time.Millisecond)
	e.Declare("last", 0)
	e.Fill("s", 0, 2)
	var reports testutil.List[*consumer.HandlerError]
	cfg.OnFailure.Report = func(_ context.Context, f *consumer.HandlerError) { reports.Add(f) }
	refuse := func(_ context.Context, d *delivery) error {
		if streamtest.Number(d) == 1 {
			return errBad
		}
		return nil
	}
	r := e.Start(cfg, refuse)
	reports.Wait(t, 1)
	first := failureHeaders(e, "dead", "partition", "offset")
	testutil.Equal(t, first, "1 s 1")

	redrive := pipeline.Config{From: consumer.Config{Stream: "dead", Group: "redrive", StopAtEnd: true, MaxMessages: 1}, Pure: true}
	redrive.To.Stream = "s"
	p, err := pipeline.New(e.Cluster, redrive)
	e.Must(err)
	e.Must(p.Run(e.Ctx, pipeline.Redrive))
	reports.Wait(t, 2)
	r.Stop()
	onward := consumer.Config{Stream: "dead", StopAtEnd: true, OnFailure: consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "last"}}
	e.Must(e.Consumer(onward).Run(e.Ctx, refuse))
	testutil.Equal(t, failureHeaders(e, "last", "first-partition", "first-offset"), first[0], first[0])
}

func TestADelayIsRefusedWhereItCannotWork(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		good := delaying(e, delay)
		for want, spoil := range map[string]func(*consumer.Config){
			"Group is empty":       func(c *consumer.Config) { c.Group = "" },
			"RetryStream is empty": func(c *consumer.Config) { c.OnFailure.RetryStream = "" },
			"use another":          func(c *consumer.Config) { c.OnFailure.RetryStream = "dead" },
			"Delay is zero":        func(c *consumer.Config) { c.OnFailure.Delay = 0 },
			"ManualCommit":         func(c *consumer.Config) { c.ManualCommit = true },
		} {
			cfg := good
			spoil(&cfg)
			_, err := consumer.New(e.Cluster, cfg)
			testutil.Fails(e.T, err, superstream.ErrConfig, want)
		}
		open := func(context.Context, superstream.PartitionEvent) (consumer.Processor, error) { return nil, errBad }
		testutil.Fails(e.T, e.Consumer(good).RunProcessor(e.Ctx, open), superstream.ErrConfig, "Delay")
		good.OnFailure.RetryStream = "missing"
		testutil.Fails(e.T, e.Consumer(good).Run(e.Ctx, ignore), superstream.ErrNotFound, "missing")
	})
}
