package streams

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/superstream"
)

// look is what a monitor found at one moment.
type look struct {
	at      time.Time
	streams []admin.StreamState
	err     error // why there are none
}

func lookOnce(ctx context.Context, client *admin.Client, cfg admin.MonitorConfig) ([]admin.StreamState, error) {
	m, err := client.Monitor(cfg)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	return m.Look(ctx)
}

// watch gives show a look at each interval, until ctx ends or show fails. It waits out an
// outage, and gives up on any other failure of a look.
func watch(ctx context.Context, m *admin.Monitor, interval time.Duration, show func(look) error) error {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for {
		streams, err := m.Look(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && !superstream.Retryable(err):
			return err
		}
		if err := show(look{time.Now(), streams, err}); err != nil {
			return err
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// unreadable is the error of the first partition that could not be asked, or nil.
func unreadable(streams ...admin.StreamState) error {
	for _, s := range streams {
		for _, p := range s.Partitions {
			if p.Err != nil {
				return fmt.Errorf("partition %q: %w", p.Name, p.Err)
			}
		}
	}
	return nil
}

func messagesIn(s admin.StreamState) (total int64) {
	for _, p := range s.Partitions {
		total += p.Messages()
	}
	return total
}

// rounded is a rate to a tenth.
func rounded(rate *float64) *float64 {
	if rate == nil {
		return nil
	}
	return new(math.Round(10**rate) / 10)
}

// addRates is nil if both are.
func addRates(sum, rate *float64) *float64 {
	if sum == nil && rate == nil {
		return nil
	}
	return rounded(new(orZero(sum) + orZero(rate)))
}

// ageInfo is the oldest unread message in a line of JSON. Both are null if there is none.
type ageInfo struct {
	Oldest *string  `json:"oldest_unread"`
	Age    *float64 `json:"age_seconds"`
}

func ageOf(p admin.Progress, now time.Time) *ageInfo {
	if p.Oldest.IsZero() {
		return &ageInfo{}
	}
	return &ageInfo{new(p.Oldest.UTC().Format(cli.TimeLayout)), new(max(now.Sub(p.Oldest), 0).Round(time.Millisecond).Seconds())}
}

func (a *ageInfo) age() time.Duration {
	if a == nil {
		return 0
	}
	return time.Duration(orZero(a.Age) * float64(time.Second))
}

func (a *ageInfo) cell() string {
	if a == nil || a.Age == nil {
		return ""
	}
	return cli.Duration(a.age())
}
