package throughput

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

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
	orders := rig.MakeOrders()
	var strays atomic.Int64
	err = trip{
		consume: func(ctx context.Context, handled func(time.Duration)) error {
			return c.ConsumeOrders(ctx, j.Name, rig.UniqueName(), func(_, tenant string, o *rig.Order) {
				if tenant != rig.Tenant || len(o.Lines) == 0 {
					strays.Add(1)
				}
				handled(time.Duration(o.Due))
			})
		},
		greet: func(ctx context.Context, i int) error { return s.SendOrder(ctx, &orders[i]) },
		send: func(ctx context.Context, origin time.Time) (err error) {
			m.start()
			// A service's goroutines wake by the runtime's timers, about once a millisecond.
			rig.Pace(j.Rate, time.Sleep, func(i int, due time.Time) bool {
				o := &orders[i&(len(orders)-1)]
				if i >= warmUp {
					o.Due = int64(due.Sub(origin))
				}
				err = s.SendOrder(ctx, o)
				return err == nil && i+1 < total
			})
			return err
		},
	}.run(ctx, j, m)
	if err != nil {
		return err
	}
	if n := strays.Load(); n > 0 {
		return fmt.Errorf("%d orders came without their header or their lines", n)
	}
	return s.Flush(ctx)
}

func (l load) serving(name string, suites ...string) *Scenario {
	s := l.delivering(name, serviceRate, suites...)
	s.contenders = using(l.serve, rig.NameWarren, rig.NamePeer)
	return s
}
