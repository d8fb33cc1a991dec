package workload

import (
	"context"
	"fmt"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// growth is the workload of a stream that grows one to three times. Two producers notice that
// at different times, and a third replays. By the seed, the group is plain, parallel by key,
// filtered, or commits by count.
func growth(s Spec) Workload {
	configs := []producer.Config{{RefreshInterval: 500 * time.Millisecond}, {RefreshInterval: 5 * time.Second}, {RefreshInterval: time.Second, Name: "named"}}
	keys, senders := s.keys(5), len(configs)
	w := Workload{
		Streams: []Stream{{s.Stream, s.Partitions, 1 + int(s.Seed/4%3)}},
		Rules:   ledger.Rules{Keys: senders * keys}, // The senders' numbers alternate, and each has an order of its own.
	}
	for i, cfg := range configs {
		cfg.DeliveryTimeout = -1
		w.Senders = append(w.Senders, Sender{
			Name: fmt.Sprint("producer ", i), Replays: cfg.Name != "", spec: s, config: cfg,
			message: func(n int) (uint32, superstream.Message) {
				number := uint32(n*senders + i)
				msg := numbered(number, n%keys)
				msg.FilterValue = fmt.Sprint("f", n%2)
				return number, msg
			},
			due: func(n int) time.Duration { return time.Duration(n-n%3%2) * 200 * time.Millisecond },
		})
	}
	cfg := consumer.Config{Stream: s.Stream, Group: groupName}
	switch s.Seed % 4 {
	case 1:
		cfg.Concurrency = 4
	case 2:
		cfg.Filter, w.Rules.Wanted = []string{"f0"}, func(number uint32) bool { return int(number)/senders%2 == 0 }
	case 3:
		cfg.CommitInterval, cfg.CommitEvery = -1, 50
	}
	w.Member = func(ctx context.Context, p *Process) error {
		return p.supervise(ctx, func(cluster *superstream.Cluster) error {
			c, err := consumer.New(cluster, cfg)
			if err != nil {
				return err
			}
			return c.Run(ctx, func(ctx context.Context, d *superstream.Delivery) error {
				if int(Index(d.Partition)) < s.Partitions { // Slower, so that the new ones would get ahead.
					return s.call(ctx, p, 80*time.Millisecond, *d)
				}
				return s.call(ctx, p, 0, *d)
			})
		})
	}
	return w
}
