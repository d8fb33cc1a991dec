package throughput

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
)

const (
	nameStateless, nameBuilding, nameTenTimes = "stateless", "building", "after-ten-times"

	stateKeys = 1_000_000
)

// counting is a pipeline that counts a backlog by key, in which the keys take turns.
type counting struct {
	size, updates int // of each message, and for each key
	stateless     bool
}

func init() {
	into := stage{into: 3}
	c := counting{size: 100, updates: 3}
	stateless := c
	stateless.stateless = true
	count := into.scenario("state/count", "state", contender{rig.NameWarren, connected(c.count)}, contender{nameStateless, connected(stateless.count)})
	count.prepare = c.fill
	register(count.aiming(timesRateOf(nameStateless, 0.6)))

	once, tenTimes := counting{size: 10, updates: 1}, counting{size: 10, updates: 10}
	restore := into.scenario("state/restore", "state",
		contender{rig.NameWarren, connected(once.restore)}, contender{nameBuilding, connected(once.count)}, contender{nameTenTimes, connected(tenTimes.restore)})
	restore.after, restore.prepare = nil, func(ctx context.Context, s *rig.Stage) error {
		return errors.Join(once.fill(ctx, s), tenTimes.fill(ctx, s))
	}
	register(restore.aiming(timesRateOf(nameBuilding, 5), target{"at most 1.25x as long after ten times the updates", func(r report.Result, _ []report.Result) (float64, bool) {
		times := r.Over(rig.NameWarren, nameTenTimes, report.Rate)
		return times, times <= 1.25
	}, "%.2fx"}))
}

func (c counting) source(j rig.Job) string { return fmt.Sprint(j.Name, "-x", c.updates) }

func (c counting) fill(ctx context.Context, s *rig.Stage) error {
	name := s.Name
	defer func() { s.Name = name }()
	s.Name = c.source(s.Job)
	if err := s.CreateStream(ctx, usual.partitions); err != nil {
		return err
	}
	return s.WithCluster(ctx, func(cluster *superstream.Cluster) error {
		p, err := producer.New(ctx, cluster, producer.Config{Stream: s.Name})
		if err != nil {
			return err
		}
		keys, bodies := s.Scaled(stateKeys), rig.MakeBodies(c.size)
		for n := 0; n < keys*c.updates && err == nil; n++ {
			err = p.Send(ctx, superstream.Message{Key: "c-" + strconv.Itoa(n%keys), Body: bodies[n&(len(bodies)-1)]})
		}
		return errors.Join(err, p.Close(ctx))
	})
}

// pipeline sends each input's key on with its count, or without state with a constant.
func (c counting) pipeline(w rig.Warren, j rig.Job, from consumer.Config, handling func()) (*pipeline.Pipeline, pipeline.Handler, error) {
	from.Stream, from.Group = c.source(j), outputOf(j)
	cfg, count := pipeline.Config{From: from, To: producer.Config{Stream: outputOf(j)}}, state.Value("count", codec.JSON[int64]())
	if !c.stateless {
		cfg.State = []state.Spec{count}
	}
	p, err := pipeline.New(w.Cluster, cfg)
	return p, func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
		handling()
		key, n := out.Key(), int64(1)
		if c.stateless {
			key, _ = d.Key()
		} else {
			n += count.Get(out)
			count.Set(out, n)
		}
		return out.Send(ctx, superstream.Message{Key: key, Body: strconv.AppendInt(nil, n, 10)})
	}, err
}

func (c counting) build(ctx context.Context, w rig.Warren, j rig.Job, handling func()) error {
	if _, err := pipeline.CreateJournals(ctx, w.Cluster, c.source(j), outputOf(j)); err != nil {
		return err
	}
	p, handle, err := c.pipeline(w, j, consumer.Config{StopAtEnd: true}, handling)
	if err != nil {
		return err
	}
	return p.Run(ctx, handle)
}

func (c counting) removeJournals(w rig.Warren, j rig.Job) error {
	_, err := pipeline.DeleteJournals(context.Background(), w.Cluster, c.source(j), outputOf(j))
	return err
}

// count is timed from the first input until the group has committed the last.
func (c counting) count(ctx context.Context, w rig.Warren, j rig.Job, m *meter) error {
	err := c.build(ctx, w, j, sync.OnceFunc(m.start))
	m.stop(int64(j.Scaled(stateKeys) * c.updates))
	return errors.Join(err, c.removeJournals(w, j))
}

// restore is timed from when a new member gets its first partition until it has restored all.
// Its rate is in keys, and its heap is what that member then holds.
func (c counting) restore(ctx context.Context, w rig.Warren, j rig.Job, m *meter) error {
	if err := c.build(ctx, w, j, func() {}); err != nil {
		return err
	}
	base, start := liveHeap(), sync.OnceFunc(m.start)
	p, handle, err := c.pipeline(w, j, consumer.Config{OnAssigned: func(context.Context, superstream.PartitionEvent) error { start(); return nil }}, func() {})
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	result := make(chan error, 1)
	go func() { defer stop(); result <- p.Run(running, handle) }()
	for restored := 0; restored < usual.partitions && rig.Sleep(running, 2*time.Millisecond) == nil; {
		restored = len(slices.DeleteFunc(p.Status(), func(s consumer.PartitionStatus) bool { return s.State.Restoring || s.State.Bytes == 0 }))
	}
	start()
	m.stop(int64(j.Scaled(stateKeys)))
	m.extra = map[report.Metric]float64{report.PeakHeap: float64(liveHeap() - base)}
	stop()
	return errors.Join(<-result, c.removeJournals(w, j))
}
