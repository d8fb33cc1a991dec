package workload

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
)

// stateful is the workload of a pipeline with values that last or expire, a table, a second source, timers,
// windows and late messages, whose members also look keys up. By the seed, its sources grow meanwhile, or the
// destination, or both, or neither.
func stateful(s Spec) Workload {
	keys, growths := s.keys(5), int(s.Seed&1)
	input := s.input(keys, producer.Config{RefreshInterval: 2 * time.Second})
	input.echoes = []string{s.Stream + ".table", s.Stream + ".echo"}
	return Workload{
		Journals: s.journals(),
		Streams: []Stream{
			{s.Stream, s.Partitions, 2 * growths}, {input.echoes[0], s.Partitions, growths}, {input.echoes[1], s.Partitions, growths},
			{s.Stream + ".out", 5, int(s.Seed >> 1 & 1)},
		},
		Senders: []Sender{input},
		Member: func(ctx context.Context, p *Process) error {
			return p.supervise(ctx, func(cluster *superstream.Cluster) error { return newTally(s, p).run(ctx, cluster, false) })
		},
		Rules: ledger.Rules{Keys: keys, Pipeline: true, Stateful: true, Rebuilds: s.Retain == 0},
	}
}

// tally is that pipeline.
type tally struct {
	Spec
	process *Process
	count   *state.Values[ledger.Run]
	table   *state.Values[[]byte]
	recent  *state.Values[bool]
	specs   []state.Spec
	// Each of these makes a message wait for a role's timer or window.
	enlist map[uint8]func(out *pipeline.Output, number uint32)
}

const countName = "count"

func newTally(s Spec, p *Process) *tally {
	t := &tally{Spec: s, process: p, count: state.Value(countName, codec.JSON[ledger.Run]()), table: state.Value("table", codec.Bytes())}
	t.recent = state.Expiring("recent", codec.JSON[bool](), ledger.Lifetime)
	t.specs, t.enlist = []state.Spec{t.count, t.recent}, map[uint8]func(*pipeline.Output, uint32){}
	t.addTimer(ledger.ByEvent, state.EventTimer)
	t.addTimer(ledger.ByClock, state.ClockTimer)
	t.addWindow(ledger.Tumbling, state.Windowing[[]uint32]{Size: ledger.TumblingSize})
	t.addWindow(ledger.Hopping, state.Windowing[[]uint32]{Size: 2 * ledger.Hop, Every: ledger.Hop})
	t.addWindow(ledger.Session, state.Windowing[[]uint32]{Gap: ledger.SessionGap, Merge: func(a, b []uint32) []uint32 { return append(a, b...) }})
	return t
}

func (t *tally) send(ctx context.Context, out *pipeline.Output, role uint8, run ledger.Run, numbers ...uint32) error {
	for _, number := range numbers {
		m := ledger.Message{Number: number, Key: uint16(int(number) % t.keys(5)), Index: role, Run: run}
		if err := out.Send(ctx, superstream.Message{Key: outputKey(m), Body: Body(Numbered, m)}); err != nil {
			return err
		}
	}
	return nil
}

func (t *tally) addTimer(role uint8, kind func(string, func(context.Context, *pipeline.Output) error) *state.Timer) {
	waiting := state.Value(fmt.Sprint("waiting ", role), codec.JSON[[]uint32]())
	timer := kind(fmt.Sprint("timer ", role), func(ctx context.Context, out *pipeline.Output) error {
		defer waiting.Delete(out)
		return t.send(ctx, out, role, ledger.Run(out.Time().UnixMilli()), waiting.Get(out)...)
	})
	t.specs = append(t.specs, waiting, timer)
	t.enlist[role] = func(out *pipeline.Output, number uint32) {
		if waiting.Set(out, append(waiting.Get(out), number)); len(waiting.Get(out)) == 1 {
			timer.Set(out, out.Time().Add(1500*time.Millisecond))
		}
	}
}

func (t *tally) addWindow(role uint8, by state.Windowing[[]uint32]) {
	by.Close = func(ctx context.Context, w state.Pane[[]uint32], out *pipeline.Output) error {
		return t.send(ctx, out, role, ledger.Pair(w.Start.UnixMilli(), len(w.Value)), w.Value...)
	}
	window := state.Window(fmt.Sprint("window ", role), codec.JSON[[]uint32](), by)
	t.specs = append(t.specs, window)
	t.enlist[role] = func(out *pipeline.Output, number uint32) {
		window.Update(out, func(numbers []uint32) []uint32 { return append(numbers, number) })
	}
}

func (t *tally) run(ctx context.Context, cluster *superstream.Cluster, toEnd bool) error {
	p, err := pipeline.New(cluster, pipeline.Config{
		From:  consumer.Config{Stream: t.Stream, Group: groupName, StopAtEnd: toEnd},
		With:  []pipeline.Source{{Stream: t.Stream + ".table", Table: t.table}, {Stream: t.Stream + ".echo", Handle: t.echo, Time: backdated}},
		To:    producer.Config{Stream: t.Stream + ".out", RefreshInterval: time.Duration(1+t.process.Member%8) * time.Second},
		State: t.specs, Idle: time.Second,
		Late: func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
			_, m := Parse(d.Body)
			return t.send(ctx, out, ledger.Late, 0, m.Number)
		},
	})
	if err != nil {
		return err
	}
	var looker sync.WaitGroup
	defer looker.Wait()
	looking, stop := context.WithCancel(ctx)
	defer stop()
	looker.Go(func() {
		for n := 0; !toEnd && retry.Sleep(looking, 70*time.Millisecond); n++ {
			key := n % t.keys(5)
			if count, found, _ := t.count.Lookup(looking, p, numbered(0, key).Key); found {
				t.process.Note("", ledger.Event{Kind: ledger.Looked, Number: uint32(key), Value: int64(count)})
			}
		}
	})
	return p.Run(ctx, func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
		mark, m := Parse(d.Body)
		if mark != Numbered {
			return nil
		}
		if !toEnd {
			t.process.Note(fmt.Sprint(partition.Index(out.Key(), t.Partitions)), ledger.Event{Kind: ledger.Handled, Number: m.Number})
			t.work(ctx, time.Duration(1+m.Number%5/4*30)*5*time.Millisecond)
		}
		t.count.Set(out, ledger.Pair(int64(t.count.Get(out)>>16)+1, t.process.Member))
		for _, enlist := range t.enlist {
			enlist(out, m.Number)
		}
		recalled := ledger.Run(1)
		if t.recent.Has(out) {
			recalled = 2
		}
		t.recent.Set(out, true)
		return errors.Join(
			t.send(ctx, out, ledger.Counted, t.count.Get(out), m.Number),
			t.send(ctx, out, ledger.Stamped, ledger.Run(out.Time().UnixMilli()), m.Number),
			t.send(ctx, out, ledger.Recalled, recalled, m.Number))
	})
}

func (t *tally) echo(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
	mark, m := Parse(d.Body)
	if mark == Stale {
		t.enlist[ledger.Tumbling](out, m.Number)
		return nil
	}
	var found ledger.Run
	if _, row := Parse(t.table.Get(out)); t.table.Has(out) && row.Number >= m.Number && int(t.count.Get(out)>>16) > int(m.Number)/t.keys(5) {
		found = 1
	}
	return t.send(ctx, out, ledger.Echoed, found, m.Number)
}

// backdated makes a stale copy late, since its original has moved event time on.
func backdated(d *superstream.Delivery) (time.Time, error) {
	if mark, _ := Parse(d.Body); mark == Stale {
		return d.Timestamp.Add(-time.Hour), nil
	}
	return d.Timestamp, nil
}

// counts reads the journals. For [ledger.Kept] it fails while a timer, a window or an expiring value is left.
func (s Spec) counts(ctx context.Context, cluster *superstream.Cluster, role uint8) (counts []ledger.Message, err error) {
	for e, err := range state.Read(ctx, cluster, s.Stream, groupName) {
		if err != nil {
			return nil, err
		}
		if (e.Kind != "value" || !e.Due.IsZero()) && role == ledger.Kept {
			return nil, fmt.Errorf("%s of the key %s is left", e.Name, e.Key)
		}
		if e.Name == countName {
			key, _ := strconv.Atoi(e.Key[1:])
			run, _ := strconv.ParseInt(string(e.Value), 10, 64)
			counts = append(counts, ledger.Message{Number: uint32(key), Index: role, Run: ledger.Run(run >> 16)})
		}
	}
	return counts, nil
}

// auditState reads the counts once all members have ended, and again after a reset.
func (w Workload) auditState(ctx context.Context, p *Process) ([]ledger.Message, error) {
	cluster, err := p.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	kept, err := w.spec.counts(ctx, cluster, ledger.Kept)
	if err != nil || !w.Rules.Rebuilds {
		return kept, err
	}
	group := consumer.Config{Stream: w.spec.Stream, Group: groupName}
	if _, err := consumer.ForceReset(ctx, cluster, group, consumer.Next()); !errors.Is(err, superstream.ErrConfig) {
		return nil, errors.Join(errors.New("a reset to the end was not refused"), err)
	}
	if _, err := consumer.ForceReset(ctx, cluster, group, consumer.First()); err != nil {
		return nil, err
	}
	if err := newTally(w.spec, p).run(ctx, cluster, true); err != nil {
		return nil, err
	}
	rebuilt, err := w.spec.counts(ctx, cluster, ledger.Rebuilt)
	return append(kept, rebuilt...), err
}

// chain gives a function that sends a message to the first of some streams, and to each next one
// when it is stored in the one before. The last also gets the stale copies. Wait returns when all that was sent is through.
func chain(ctx context.Context, cluster *superstream.Cluster, cfg producer.Config, streams []string) (send func(superstream.Message), wait func() error, err error) {
	if len(streams) == 0 {
		return func(superstream.Message) {}, func() error { return nil }, nil
	}
	next, waitNext, err := chain(ctx, cluster, cfg, streams[1:])
	if err != nil {
		return nil, nil, err
	}
	cfg.Stream, cfg.DeliveryTimeout = streams[0], -1
	out, err := insist(ctx, func() (*producer.Producer, error) { return producer.New(ctx, cluster, cfg) })
	send = func(msg superstream.Message) { // The ledger misses the echo of one that fails.
		_ = out.SendAsync(ctx, msg, func(r producer.Result) {
			if r.Err == nil {
				next(msg)
			}
		})
		if _, m := Parse(msg.Body); len(streams) == 1 && ledger.HasStaleCopy(m.Number) {
			_ = out.Send(ctx, superstream.Message{Key: msg.Key, Body: Body(Stale, m)})
		}
	}
	return send, func() error { return errors.Join(out.Close(ctx), waitNext()) }, err
}

// fixShards does what a first member would, since one refuses sources that have grown unequally before it.
func (s Spec) fixShards(ctx context.Context, cluster *superstream.Cluster) error {
	_, err := insist(ctx, func() (any, error) {
		return nil, access.Pool(cluster).AtLeader(ctx, s.Stream+"-0", conn.Tracking, func(a *conn.Attachment) error {
			_, err := note.KeepShards(a, groupName, s.Partitions)
			return err
		})
	})
	return err
}
