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
	"github.com/warren/warren/internal/timetext"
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
	if t, err := timetext.Parse(text); err == nil {
		return consumer.AtTime(t), nil
	}
	var ago cli.Span
	if ago.Set(text) == nil {
		return consumer.AtTime(now.Add(-time.Duration(ago))), nil
	}
	return consumer.Position{}, errors.New("use first, last, next, an offset, a time with its zone such as 2026-01-31T09:00:00Z, or a duration ago such as 15m")
}

// refuseDate refuses an offset that is beyond the end of every partition and reads as a date
// or a Unix time, which is what was meant.
func refuseDate(ctx context.Context, cluster *superstream.Cluster, name, flag string, at consumer.Position) error {
	offset, err := strconv.ParseInt(at.String(), 10, 64)
	if _, dateErr := time.Parse("20060102", at.String()); err != nil || dateErr != nil && offset < 1e9 {
		return nil
	}
	stream, err := topology.Discover(ctx, cluster, name)
	if err != nil {
		return err
	}
	for _, partition := range stream.Names() {
		if held, err := topology.Offsets(ctx, cluster, partition); err != nil || offset <= held.Last+1 {
			return err
		}
	}
	return cli.Usagef("%s %d is an offset beyond the end of every partition; write a time as 2026-01-31T09:00:00Z", flag, offset)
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
