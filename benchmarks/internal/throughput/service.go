package throughput

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/benchmarks/internal/rig"
)

// serviceRate is in orders a second. Both clients keep up with it on two cores.
const serviceRate = 20_000

// serve sends orders at a fixed rate to a group's member in the same process,
// so the CPU time is that of both ends.
func (l load) serve(ctx context.Context, c rig.Client, j rig.Job, m *meter) error {
	s, err := c.OrderProducer(ctx, j.Name)
	if err != nil {
		return err
	}
	warmUp, total := timedCounts(j)
	group, ctx := errgroup.WithContext(ctx)
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	var (
		orders          = rig.MakeOrders()
		epoch           = time.Now()
		handled, strays atomic.Int64
		greeted, all    = make(chan struct{}), make(chan struct{})
	)
	group.Go(func() error {
		return c.ConsumeOrders(consuming, j.Name, rig.UniqueName(), func(_, tenant string, o *rig.Order) {
			if tenant != rig.Tenant || len(o.Lines) == 0 {
				strays.Add(1)
			}
			if o.Due > 0 {
				m.observe(time.Since(epoch) - time.Duration(o.Due))
			}
			switch handled.Add(1) {
			case greetings:
				close(greeted)
			case greetings + int64(total):
				close(all)
			}
		})
	})
	group.Go(func() (err error) {
		defer stop()
		for i := range greetings { // Once these are handled, the member has every partition.
			if err := s.SendOrder(ctx, &orders[i]); err != nil {
				return err
			}
		}
		if err := await(ctx, greeted); err != nil {
			return err
		}
		m.start()
		// A service's goroutines wake by the runtime's timers, about once a millisecond.
		rig.Pace(j.Rate, time.Sleep, func(i int, due time.Time) bool {
			o := &orders[i&(len(orders)-1)]
			if i >= warmUp {
				o.Due = int64(due.Sub(epoch))
			}
			err = s.SendOrder(ctx, o)
			return err == nil && i+1 < total
		})
		if err != nil {
			return err
		}
		if err := await(ctx, all); err != nil {
			return err
		}
		m.stop(int64(total))
		if n := strays.Load(); n > 0 {
			return fmt.Errorf("%d orders came without their header or their lines", n)
		}
		return s.Flush(ctx)
	})
	return group.Wait()
}

func (l load) serving(name string, suites ...string) *Scenario {
	s := l.delivering(name, serviceRate, suites...)
	s.contenders = using(l.serve, rig.NameWarren, rig.NamePeer)
	return s
}
