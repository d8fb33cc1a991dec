package streams

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// position is a flag that names a place in a partition.
type position consumer.Position

func (p *position) Set(text string) error {
	at, err := parsePosition(strings.TrimSpace(text), time.Now())
	*p = position(at)
	return err
}

func (p *position) String() string { return consumer.Position(*p).String() }
func (*position) Type() string     { return "POSITION" }

func parsePosition(text string, now time.Time) (consumer.Position, error) {
	for _, named := range []consumer.Position{consumer.First(), consumer.Last(), consumer.Next()} {
		if strings.EqualFold(text, named.String()) {
			return named, nil
		}
	}
	if offset, err := strconv.ParseUint(text, 10, 63); err == nil {
		return consumer.AtOffset(int64(offset)), nil
	}
	if t, err := parseTime(text); err == nil {
		return consumer.AtTime(t), nil
	}
	var ago cli.Span
	if ago.Set(text) == nil {
		return consumer.AtTime(now.Add(-time.Duration(ago))), nil
	}
	return consumer.Position{}, errors.New("use first, last, next, an offset, a time with its zone such as 2026-01-31T09:00:00Z, or a duration ago such as 15m")
}

// parseTime reads RFC 3339, which allows a space for the T, as date --rfc-3339 writes it.
func parseTime(text string) (time.Time, error) {
	return time.Parse(time.RFC3339, strings.ToUpper(strings.Replace(text, " ", "T", 1)))
}

// completePartitions lets --partition leave out the stream's name: "0" for
// "invoices-0".
func completePartitions(ctx context.Context, cluster *superstream.Cluster, cfg *consumer.Config) error {
	if len(cfg.Partitions) == 0 {
		return nil
	}
	stream, err := topology.Discover(ctx, cluster, cfg.Stream)
	if err != nil {
		return err
	}
	names := stream.Names()
	for i, p := range cfg.Partitions {
		switch full := cfg.Stream + "-" + p; {
		case slices.Contains(names, p):
		case slices.Contains(names, full):
			cfg.Partitions[i] = full
		default:
			return cli.Usagef("--partition is %q, which %s does not have; warren topology show lists its partitions", p, cfg.Stream)
		}
	}
	return nil
}
