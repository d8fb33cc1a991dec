package state_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
)

func TestSourcesAreMergedByTime(t *testing.T) {
	both(t, 2, func(e *env) {
		e.Declare("more", 2)
		e.Declare("idle", 2)
		cfg := config()
		cfg.With, cfg.Time = []pipeline.Source{{Stream: "more"}, {Stream: "idle"}}, inSeconds
		var want []string
		messages := map[string][]string{}
		for n := range 3000 {
			stream := []string{"in", "more"}[n/7%3%2]
			messages[stream], want = append(messages[stream], fmt.Sprint("k ", n)), append(want, fmt.Sprint(stream, n))
		}
		for stream, batch := range messages {
			send(e, stream, batch...)
		}
		start(e, cfg, func(ctx context.Context, _ *delivery, out *output) error {
			return say(ctx, out, "%s%d", out.Source(), out.Time().Unix())
		})
		caughtUp(e, "in", "more")
		testutil.Equal(e.T, outputs(e)["k"], want...)
	})
}

// Each message is sent when the one before it is confirmed, so that is the order to handle them in.
func TestATableAndASourceKeepTheOrderInWhichTheyWereStored(t *testing.T) {
	both(t, 2, func(e *env) {
		e.Declare("names", 2)
		e.Declare("more", 2)
		names, last := state.Value("names", codec.String()), state.Value("last", codec.String())
		cfg := config(last)
		cfg.With = []pipeline.Source{{Stream: "names", Table: names}, {Stream: "more", Handle: func(ctx context.Context, d *delivery, out *output) error {
			n := streamtest.Number(d)
			name, _ := strconv.Atoi(names.Get(out))
			paid, _ := strconv.Atoi(last.Get(out))
			return say(ctx, out, "%t", name >= n && paid >= n)
		}}}
		handle := func(_ context.Context, d *delivery, out *output) error { last.Set(out, string(d.Body)); return nil }
		var producers []*producer.Producer
		for _, stream := range []string{"names", "in", "more"} {
			producers = append(producers, e.Producer(producer.Config{Stream: stream}))
		}
		const rounds = 60
		for n := 1; n <= rounds; n++ {
			if n == rounds/2 { // It has a backlog, and then follows.
				start(e, cfg, handle)
			}
			for _, p := range producers {
				e.Must(p.SendWait(e.Ctx, superstream.Message{Key: "k", Body: []byte(strconv.Itoa(n))}))
			}
		}
		send(e, "names", "gone soon", "gone", "stays here")
		caughtUp(e, "names", "in", "more")
		testutil.Equal(e.T, outputs(e)["k"], slices.Repeat([]string{"true"}, rounds)...)
		testutil.Equal(e.T, stored(e), "last k 60", "names k 60", "names stays here")
	})
}

func TestTimersFireOnce(t *testing.T) {
	both(t, 1, func(e *env) {
		fired := state.Value("fired", codec.JSON[int]())
		byClock := state.ClockTimer("clock", func(ctx context.Context, out *output) error { return say(ctx, out, "clock") })
		byEvent := state.EventTimer("event", func(ctx context.Context, out *output) error {
			fired.Set(out, fired.Get(out)+1)
			return say(ctx, out, "timer %d", out.Time().Unix())
		})
		cfg := config(fired, byClock, byEvent)
		cfg.Time, cfg.Idle = inSeconds, -1
		handle := func(ctx context.Context, d *delivery, out *output) error {
			switch _, what, _ := strings.Cut(string(d.Body), " "); what {
			case "set":
				byEvent.Set(out, out.Time().Add(10*time.Second))
			case "cancel":
				byEvent.Cancel(out)
			case "past":
				byEvent.Set(out, time.Unix(1, 0))
			case "clock":
				byClock.Set(out, time.Now().Add(50*time.Millisecond))
			}
			return say(ctx, out, "%s", d.Body)
		}
		send(e, "in", "k 0 set", "j 1 set", "k 5 set", "j 6 cancel")
		m := start(e, cfg, handle)
		awaitOutputs(e, 4)
		m.crash()
		send(e, "in", "k 14", "k 15", "c 16 clock", "p 17 past")
		m = start(e, cfg, handle)
		awaitOutputs(e, 11)
		m.crash()
		send(e, "in", "k 99")
		e.Must(toEnd(e, cfg, handle))
		got := outputs(e)
		testutil.Equal(e.T, slices.Concat(got["k"], got["j"], got["c"], got["p"]),
			"0 set", "5 set", "14", "timer 15", "15", "99", "1 set", "6 cancel", "16 clock", "clock", "17 past", "timer 1")
		testutil.Equal(e.T, stored(e), "fired k 1", "fired p 1")
	})
}

func TestATimerThatFailsStaysSet(t *testing.T) {
	onFake(t, 1, func(e *env) {
		failures := []error{consumer.Outage(io.EOF), io.ErrUnexpectedEOF}
		timer := state.EventTimer("t", func(ctx context.Context, out *output) error {
			err := say(ctx, out, "fired")
			if len(failures) > 0 {
				err, failures = failures[0], failures[1:]
			}
			return err
		})
		cfg := config(timer)
		cfg.Time, cfg.From.OnFailure.Then = inSeconds, consumer.Skip
		handle := func(ctx context.Context, d *delivery, out *output) error {
			timer.Set(out, out.Time().Add(time.Second))
			return say(ctx, out, "%s", d.Body)
		}
		send(e, "in", "k 1", "k 5")
		streamtest.Fails(e.T, toEnd(e, cfg, handle), io.ErrUnexpectedEOF, `event timer "t" of the key "k"`)
		e.Must(toEnd(e, cfg, handle))
		testutil.Equal(e.T, outputs(e)["k"], "1", "fired", "5")
	})
}

// listing gives a pipeline whose windows list their messages' times.
func listing(by state.Windowing[string]) (pipeline.Config, pipeline.Handler) {
	by.Merge = func(earlier, later string) string { return earlier + later }
	by.Close = func(ctx context.Context, w state.Pane[string], out *output) error {
		return say(ctx, out, "%d-%d:%s", w.Start.Unix(), w.End.Unix(), w.Value)
	}
	window := state.Window("w", codec.String(), by)
	cfg := config(window)
	cfg.Time, cfg.Idle = inSeconds, -1
	cfg.Late = func(ctx context.Context, d *delivery, out *output) error { return say(ctx, out, "late %s", d.Body) }
	return cfg, func(_ context.Context, d *delivery, out *output) error {
		window.Update(out, func(list string) string { return list + " " + string(d.Body) })
		return nil
	}
}

func TestWindowsCloseOnce(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		by   state.Windowing[string]
		want []string
	}{
		"tumbling": {state.Windowing[string]{Size: 10 * s, Grace: 5 * s}, []string{"0-10: 1 9 5", "late 3", "10-20: 10 14 15", "40-50: 40"}},
		"hopping":  {state.Windowing[string]{Size: 10 * s, Every: 5 * s}, []string{"-5-5: 1", "0-10: 1 9", "late 5", "5-15: 9 10 14 5", "late 3", "10-20: 10 14 15", "15-25: 15", "35-45: 40", "40-50: 40"}},
		"session":  {state.Windowing[string]{Gap: 5 * s, Grace: 10 * s}, []string{"1-20: 1 9 10 14 5 15 3", "40-45: 40"}},
		"strict":   {state.Windowing[string]{Gap: 5 * s}, []string{"1-6: 1", "late 5", "late 3", "9-20: 9 10 14 15", "40-45: 40"}},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, 1, func(e *env) {
				cfg, handle := listing(c.by)
				send(e, "in", "k 1", "k 9", "k 10", "k 14", "k 5")
				e.Must(toEnd(e, cfg, handle))
				send(e, "in", "k 15", "k 3", "k 40", "other 100") // Another key closes the last.
				m := start(e, cfg, handle)
				caughtUp(e, "in")
				testutil.Equal(e.T, outputs(e)["k"], c.want...)
				late := int64(strings.Count(strings.Join(c.want, ""), "late"))
				testutil.Eventually(e.T, "lag and Status to show the state", func() bool {
					shown, status := e.Lag("in", "g")[0].State, m.Status()[0].State
					return shown != nil && *shown == status && status.Late == late && status.Bytes > 0 && !status.Restoring
				})
			})
		})
	}
}

func TestAnIdlePartitionClosesItsWindows(t *testing.T) {
	both(t, 2, func(e *env) {
		cfg, handle := listing(state.Windowing[string]{Size: time.Second})
		cfg.Idle = 100 * time.Millisecond
		send(e, "in", "k 7", "k 7")
		start(e, cfg, handle)
		awaitOutputs(e, 1)
		testutil.Equal(e.T, outputs(e)["k"], "7-8: 7 7")
	})
}

func TestNothingIsIdleWhileItHasABacklog(t *testing.T) {
	onFake(t, 1, func(e *env) {
		cfg, list := listing(state.Windowing[string]{Size: time.Second})
		cfg.Idle = 0
		send(e, "in", "k 7")
		send(e, "in", "k 7")
		time.Sleep(30 * time.Second)
		var m member
		started := make(chan struct{})
		m = start(e, cfg, func(ctx context.Context, d *delivery, out *output) error {
			if <-started; d.Offset == 0 {
				e.Must(m.Pause())
			}
			return list(ctx, d, out)
		})
		close(started)
		time.Sleep(30 * time.Second)
		testutil.Equal(e.T, outputs(e)["k"])
		e.Must(m.Resume())
		awaitOutputs(e, 1)
		testutil.Equal(e.T, outputs(e)["k"], "7-8: 7 7")
	})
}

func TestATimeFromTheFarFutureIsABadMessage(t *testing.T) {
	onFake(t, 1, func(e *env) {
		cfg, handle := listing(state.Windowing[string]{Size: time.Second})
		send(e, "in", "k 1", "k 99999999999", "k soon", "k 1", "k 2")
		streamtest.Fails(e.T, toEnd(e, cfg, handle), nil, "would make all later messages late")
		cfg.From.OnFailure.Then = consumer.Skip
		e.Must(toEnd(e, cfg, handle))
		testutil.Equal(e.T, outputs(e)["k"], "1-2: 1 1")
	})
}

func TestAParkedMessageHoldsTheOtherSources(t *testing.T) {
	onFake(t, 1, func(e *env) {
		e.Declare("more", 1)
		cfg := config()
		cfg.With, cfg.Time, cfg.From.OnFailure.Then = []pipeline.Source{{Stream: "more"}}, inSeconds, consumer.Park
		send(e, "in", "k 1", "k 3")
		send(e, "more", "k 2")
		var mended atomic.Bool
		m := start(e, cfg, func(ctx context.Context, d *delivery, out *output) error {
			if out.Source() == "more" && !mended.Load() {
				return io.ErrUnexpectedEOF
			}
			return say(ctx, out, "%s", d.Body)
		})
		time.Sleep(time.Minute)
		if s := m.Status()[0]; !s.Parked || !errors.Is(s.Err, io.ErrUnexpectedEOF) {
			e.T.Errorf("the status is %+v", s)
		}
		testutil.Equal(e.T, outputs(e)["k"], "1")
		mended.Store(true)
		e.Must(m.Resume())
		awaitOutputs(e, 3)
		mended.Store(false)
		send(e, "more", "k 4")
		send(e, "in", "k 5")
		testutil.Eventually(e.T, "the next to be skipped", func() bool {
			failed, _ := errors.AsType[*consumer.HandlerError](m.Status()[0].Err)
			return failed != nil && m.Unpark(failed.Partition, failed.Offset, consumer.Skip) == nil
		})
		caughtUp(e, "in", "more")
		testutil.Equal(e.T, outputs(e)["k"], "1", "2", "3", "5")
	})
}

func TestAFilterOnTheFirstSourceHoldsNothingUp(t *testing.T) {
	onFake(t, 1, func(e *env) {
		e.Declare("more", 1)
		cfg := config()
		cfg.With, cfg.From.Filter = []pipeline.Source{{Stream: "more"}}, []string{"wanted"}
		start(e, cfg, pipeline.Copy)
		p := e.Producer(producer.Config{Stream: "in"})
		for n := range 5 {
			time.Sleep(10 * time.Second)
			e.Must(p.SendWait(e.Ctx, superstream.Message{Key: "k", FilterValue: "other"}))
			send(e, "more", "k 1")
			began := time.Now()
			if awaitOutputs(e, n+1); time.Since(began) > 2*time.Second {
				e.T.Errorf("a message has waited %v", time.Since(began))
			}
		}
	})
}
