package workload

import (
	"context"
	"errors"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func init() { workloads["delayed"] = delayed }

// retryStream is a plain stream, whose name gives it an [Index] that no partition has.
const retryStream = "later-200"

var errNotYet = errors.New("not yet")

// delayed is a group whose handler fails on the messages of one key until they have been delayed
// once, and on those of another until twice. A key's messages all take one way, so they keep their order.
func delayed(s Spec) Workload {
	keys := s.keys(13)
	return Workload{
		Streams: []Stream{{Name: s.Stream, Partitions: s.Partitions, Growths: int(s.Seed % 2)}},
		Senders: []Sender{s.input(keys, producer.Config{})},
		Member: func(ctx context.Context, p *Process) error {
			return p.supervise(ctx, func(cluster *superstream.Cluster) error {
				if err := topology.Declare(ctx, cluster, topology.Spec{Name: retryStream, Plain: true}); err != nil {
					return err
				}
				c, err := consumer.New(cluster, consumer.Config{
					Stream: s.Stream, Group: groupName,
					OnFailure: consumer.FailurePolicy{Delay: 3 * time.Second, DelayedRetries: 2, RetryStream: retryStream},
				})
				if err != nil {
					return err
				}
				return c.Run(ctx, func(ctx context.Context, d *superstream.Delivery) error {
					properties, err := d.Properties()
					if err != nil {
						return err
					}
					delays, _ := properties.Headers["x-failed-delays"].(int64)
					mark, m := Parse(d.Body)
					if key := int64(m.Number) % int64(keys); mark == Numbered && key <= 2 && delays < key {
						return errNotYet
					}
					return s.call(ctx, p, 10*time.Millisecond, *d)
				})
			})
		},
		Rules: ledger.Rules{Keys: keys},
	}
}
