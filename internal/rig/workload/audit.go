package workload

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/superstream"
)

// Audit reads what the workload has stored, once running has ended, with each partition at a
// speed of its own. Under retention it reads along from the start, before that removes anything.
func (w Workload) Audit(ctx, running context.Context, p *Process) (stored []ledger.Message, err error) {
	var (
		mu   sync.Mutex
		next = map[string]int64{} // by partition
	)
	read := func(ctx context.Context, toEnd bool) error {
		cluster, err := p.Connect(ctx)
		if err != nil {
			return err
		}
		defer cluster.Close()
		c, err := consumer.New(cluster, consumer.Config{Stream: w.Streams[len(w.Streams)-1].Name, StopAtEnd: toEnd})
		if err != nil {
			return err
		}
		from := maps.Clone(next)
		return c.Run(ctx, func(ctx context.Context, d *superstream.Delivery) error {
			mark, m := Parse(d.Body)
			if mark != Numbered || d.Offset < from[d.Partition] {
				return nil
			}
			if key, _ := d.Key(); w.Rules.Pipeline && key != outputKey(m) {
				m.Number = ledger.NoNumber
			}
			w.spec.work(ctx, time.Duration((uint64(Index(d.Partition))+w.spec.Seed)%3)*10*time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			stored, next[d.Partition] = append(stored, m), d.Offset+1
			return nil
		})
	}
	if w.spec.Retain > 0 {
		if _, err := insist(running, func() (any, error) { return nil, read(running, false) }); running.Err() == nil {
			return nil, err
		}
	}
	<-running.Done()
	if err := read(ctx, true); err != nil || !w.Rules.Stateful {
		return stored, err
	}
	counts, err := w.auditState(ctx, p)
	return append(stored, counts...), err
}
