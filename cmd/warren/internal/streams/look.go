package streams

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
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

// incomplete is the first cause of a partition or a group that is missing, or nil.
func incomplete(streams ...admin.StreamState) error {
	for _, s := range streams {
		if s.GroupsErr != nil {
			return cmp.Or(unreadable(streams...), s.GroupsErr)
		}
	}
	return unreadable(streams...)
}

// unseen is why members may be missing, or nil.
func unseen(streams ...admin.StreamState) error {
	for _, s := range streams {
		if s.MembersErr != nil && slices.ContainsFunc(s.Groups, func(g admin.GroupState) bool { return !membersKnown(s, g) }) {
			return fmt.Errorf("members are unknown: %w", s.MembersErr)
		}
	}
	return nil
}

// membersKnown is also true of a group whose every owner can be seen.
func membersKnown(s admin.StreamState, g admin.GroupState) bool {
	return s.MembersErr == nil || ownersOf(g)[""] == 0
}

// unknownCell stands in a table for what cannot be known.
const unknownCell = "?"

// trouble is the first cause of anything that a look lacks, or nil.
func (l look) trouble() error { return cmp.Or(l.err, incomplete(l.streams...), unseen(l.streams...)) }

// lagCell also says what retention has removed ahead of a group.
func lagCell(lag string, lost int64) string {
	if lost == 0 {
		return lag
	}
	return fmt.Sprintf("%s (+%s lost)", lag, short(float64(lost)))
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
