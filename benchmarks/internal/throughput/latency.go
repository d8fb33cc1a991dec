package throughput

import (
	"context"
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
)

// timed sends j.Rate messages a second for j.Duration, after a tenth of that to
// warm up. A timed message's body starts with when it was due, as nanoseconds
// since origin. If confirms is set, it records the time to each confirm.
func (l load) timed(ctx context.Context, s rig.Sender, j rig.Job, m *meter, origin time.Time, confirms bool) (err error) {
	keys, bodies := rig.MakeKeys(), rig.MakeBodies(l.size)
	warmUp, total := timedCounts(j)
	rig.Pace(j.Rate, rig.Nap, func(i int, due time.Time) bool {
		if i == 0 {
			m.start()
		}
		var (
			stamp time.Duration
			done  func(string, error)
		)
		if i >= warmUp {
			stamp = due.Sub(origin)
			if confirms {
				done = func(string, error) { m.observe(time.Since(due)) }
			}
		}
		body := slices.Clone(bodies[i&(len(bodies)-1)])
		binary.BigEndian.PutUint64(body, uint64(stamp))
		err = s.Send(ctx, keys[i&(rig.KeyCount-1)], body, done)
		return err == nil && i+1 < total
	})
	if err != nil {
		return err
	}
	return s.Flush(ctx)
}

func timedCounts(j rig.Job) (warmUp, total int) {
	n := max(1, int(float64(j.Rate)*j.Duration.Seconds()))
	return n / 10, n/10 + n
}

func (l load) confirmLatency(ctx context.Context, c rig.Client, j rig.Job, m *meter) error {
	s, err := c.Producer(ctx, j.Name, rig.Sending{})
	if err != nil {
		return err
	}
	_, total := timedCounts(j)
	err = l.timed(ctx, s, j, m, time.Now(), true)
	m.stop(int64(total))
	return err
}

// A trip is the way of messages from a sender to a handler in the same process, so
// that one clock serves both.
type trip struct {
	// consume calls handled for each message, with when it was due or else 0.
	consume func(ctx context.Context, handled func(due time.Duration)) error
	// greet sends a message that is not timed.
	greet func(ctx context.Context, i int) error
	// send starts the meter, and sends the timed messages.
	send func(ctx context.Context, origin time.Time) error
}

// run times each message to its handler, and stops the meter after the last.
func (t trip) run(ctx context.Context, j rig.Job, m *meter) error {
	_, total := timedCounts(j)
	group, ctx := errgroup.WithContext(ctx)
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	var (
		origin       = time.Now()
		handled      atomic.Int64
		greeted, all = make(chan struct{}), make(chan struct{})
	)
	group.Go(func() error {
		return t.consume(consuming, func(due time.Duration) {
			if due > 0 {
				m.observe(time.Since(origin) - due)
			}
			switch handled.Add(1) {
			case greetings:
				close(greeted)
			case greetings + int64(total):
				close(all)
			}
		})
	})
	group.Go(func() error {
		defer stop()
		for i := range greetings { // Once these are handled, every partition is subscribed.
			if err := t.greet(ctx, i); err != nil {
				return err
			}
		}
		if err := await(ctx, greeted); err != nil {
			return err
		}
		if err := t.send(ctx, origin); err != nil {
			return err
		}
		err := await(ctx, all)
		m.stop(int64(total))
		return err
	})
	return group.Wait()
}

func (l load) endToEnd(ctx context.Context, c rig.Client, j rig.Job, m *meter) error {
	s, err := c.Producer(ctx, j.Name, rig.Sending{})
	if err != nil {
		return err
	}
	keys := rig.MakeKeys()
	return trip{
		consume: func(ctx context.Context, handled func(time.Duration)) error {
			return c.Consume(ctx, j.Name, rig.Reading{}, func(_ string, body []byte) { handled(time.Duration(binary.BigEndian.Uint64(body))) })
		},
		greet: func(ctx context.Context, i int) error { return s.Send(ctx, keys[i], make([]byte, 8), nil) },
		send:  func(ctx context.Context, origin time.Time) error { return l.timed(ctx, s, j, m, origin, false) },
	}.run(ctx, j, m)
}

// greetings is enough keys to reach each of a few partitions.
const greetings = 64

func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (l load) confirming(name string, rate int, suites ...string) *Scenario {
	return publishesTo(l.partitions, &Scenario{
		Name: name, Suites: suites, prepare: atRate(rate), contenders: using(l.confirmLatency, rig.NameWarren, rig.NamePeer),
	})
}

func (l load) delivering(name string, rate int, suites ...string) *Scenario {
	s := publishesTo(l.partitions, &Scenario{
		Name: name, Suites: suites, prepare: atRate(rate), contenders: using(l.endToEnd, rig.NameWarren, rig.NamePeer),
	})
	counted := s.after
	s.after = func(ctx context.Context, run *rig.Stage, sample report.Sample) error {
		sample.Messages += greetings
		return counted(ctx, run, sample)
	}
	return s
}

func atRate(rate int) func(context.Context, *rig.Stage) error {
	return func(_ context.Context, s *rig.Stage) error {
		s.Rate = rate
		return nil
	}
}
