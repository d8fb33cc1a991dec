package consumer_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/superstream"
)

// With no message waiting, the watchdog mends nothing that the roster gets wrong.
func TestIdleMembersThatStartTogetherShareEverything(t *testing.T) {
	const partitions = 48
	for seed := range uint64(testutil.Scale(4, 500)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			streamtest.Fake(t, 3, func(e *streamtest.Env) {
				random := rand.New(rand.NewPCG(seed, 0))
				e.Declare("s", partitions)
				for _, node := range e.Fake.Nodes() {
					node.SetDelay(time.Duration(random.Int64N(int64(time.Millisecond) << random.IntN(7))))
				}
				var members []*streamtest.Running
				for range 2 + random.IntN(3) {
					members = append(members, e.With(superstream.Config{}).Go(consumer.Config{Stream: "s", Group: "g"}, func(ctx context.Context, c *consumer.Consumer) error { return c.Run(ctx, ignore) }))
					time.Sleep(time.Duration(random.Int64N(int64(time.Millisecond) << random.IntN(11))))
				}
				time.Sleep(10 * time.Second)
				var shares []int
				for _, m := range members {
					shares = append(shares, m.Owned())
				}
				if slices.Min(shares) != partitions/len(members) || slices.Max(shares) != partitions/len(members) {
					t.Errorf("the shares are %v", shares)
				}
			})
		})
	}
}

func TestAMemberThatNamesTheFirstPartitionsSharesThemWithTheOthers(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 6)
		few := e.Start(consumer.Config{Stream: "s", Group: "g", Partitions: []string{"s-1", "s-0", "s-3", "s-2"}}, ignore)
		all := e.With(superstream.Config{}).Start(consumer.Config{Stream: "s", Group: "g"}, ignore)
		time.Sleep(10 * time.Second)
		if status := few.Status(); !status[0].Owned || !status[1].Owned || few.Owned() != 2 || all.Owned() != 4 {
			t.Errorf("they have %+v, and %d", status, all.Owned())
		}
	})
}
