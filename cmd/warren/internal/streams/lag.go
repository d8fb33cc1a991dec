package streams

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/superstream"
)

// lagInfo is a line of lag --json.
type lagInfo struct {
	Partition string `json:"partition"`
	Lag       int64  `json:"lag"`
	Committed *int64 `json:"committed_offset"`
	Last      *int64 `json:"last_offset"`
	// With --watch, from the second look on.
	Incoming *float64 `json:"incoming_per_second,omitempty"`
	Outgoing *float64 `json:"outgoing_per_second,omitempty"`
}

// look is a group's lag at one moment.
type look struct {
	at   time.Time
	lags []consumer.PartitionLag
}

// lagView is a run of warren lag.
type lagView struct {
	cfg           consumer.Config
	asJSON, watch bool
	interval      time.Duration
}

func (a *app) lagCommand() *cobra.Command {
	v := lagView{interval: 2 * time.Second}
	cmd := &cobra.Command{
		Use:     "lag NAME --group G",
		Short:   "Show how far a group is behind",
		Long:    "Show how far a group is behind. One that has handled everything shows 0; other values are upper bounds.",
		Example: "  warren lag invoices --group billing\n  warren lag invoices --group billing --watch",
		Args:    cli.Arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch given := cmd.Flags().Changed; {
			case v.cfg.Group == "":
				return cli.Usagef("--group is empty")
			case !v.watch && (given("interval") || given("metrics-listen")):
				return cli.Usagef("--interval and --metrics-listen need --watch")
			}
			v.cfg.Stream = args[0]
			ctx := cmd.Context()
			err := a.WithCluster(ctx, func(cluster *superstream.Cluster) error { return a.lag(ctx, cluster, v) })
			if v.watch {
				return cli.UnlessStopped(ctx, err)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&v.cfg.Group, "group", "", "the `GROUP`")
	flags.BoolVar(&v.asJSON, "json", false, "print a JSON object for each partition")
	flags.BoolVar(&v.watch, "watch", false, "keep looking, and show rates too")
	flags.Var((*cli.Span)(&v.interval), "interval", "time between looks")
	_ = cmd.MarkFlagRequired("group")
	return a.Monitored(cmd)
}

func (a *app) lag(ctx context.Context, cluster *superstream.Cluster, v lagView) error {
	defer a.Telemetry.ObserveLag(cluster, v.cfg)()
	tick := time.NewTicker(v.interval)
	defer tick.Stop()
	for before := (look{}); ; {
		lags, err := consumer.Lag(ctx, cluster, v.cfg)
		a.Healthy(func() error { return err })
		switch {
		case err == nil:
			now := look{time.Now(), lags}
			if before.lags == nil && !slices.ContainsFunc(lags, func(l consumer.PartitionLag) bool { return l.Stored }) {
				a.Notef("group %s has stored no offset on %s", v.cfg.Group, v.cfg.Stream)
			}
			if err := a.showLag(v, before, now); err != nil || !v.watch {
				return err
			}
			before = now
		case v.watch && ctx.Err() == nil && superstream.Retryable(err):
			a.Log.Warn("cannot read the lag just now", "error", err)
		default:
			return err
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// since describes each partition, with its rates if the earlier look had it.
func (now look) since(before look) []lagInfo {
	rate := func(from, to int64) *float64 {
		return new(math.Round(10*float64(max(to-from, 0))/now.at.Sub(before.at).Seconds()) / 10)
	}
	// What retention has removed was not handled.
	done := func(l consumer.PartitionLag, first int64) int64 { return max(l.Committed, first-1) }
	infos := make([]lagInfo, len(now.lags))
	for i, l := range now.lags {
		info := lagInfo{Partition: l.Partition, Lag: l.Lag}
		if l.Stored {
			info.Committed = &l.Committed
		}
		if l.Last >= 0 {
			info.Last = &l.Last
		}
		if j := slices.IndexFunc(before.lags, func(b consumer.PartitionLag) bool { return b.Partition == l.Partition }); j >= 0 {
			was := before.lags[j]
			info.Incoming, info.Outgoing = rate(max(was.Last, was.First-1), l.Last), rate(done(was, was.First), done(l, was.First))
		}
		infos[i] = info
	}
	return infos
}

func (a *app) showLag(v lagView, before, now look) error {
	infos, out := now.since(before), a.Output()
	if v.asJSON {
		return cli.WriteJSONLines(out, infos)
	}
	text := cli.Table(lagRows(infos, v.watch))
	if v.watch {
		text = fmt.Appendf(nil, "%s on %s at %s\n%s\n", cli.Safe(v.cfg.Group), cli.Safe(v.cfg.Stream), now.at.Format(time.TimeOnly), text)
		out.Clear()
	}
	_, err := out.Write(text)
	return err
}

func lagRows(infos []lagInfo, rates bool) [][]string {
	add := func(sum, rate *float64) *float64 {
		switch {
		case rate == nil:
			return sum
		case sum == nil:
			return rate
		}
		return new(*sum + *rate)
	}
	total := lagInfo{Partition: "total"}
	for _, info := range infos {
		total.Lag += info.Lag
		total.Incoming, total.Outgoing = add(total.Incoming, info.Incoming), add(total.Outgoing, info.Outgoing)
	}
	rows := [][]string{{"PARTITION", "COMMITTED", "LAST", "LAG"}}
	if rates {
		rows[0] = append(rows[0], "IN/S", "OUT/S")
	}
	for _, info := range append(slices.Clip(infos), total) {
		row := []string{info.Partition, offsetCell(info.Committed), offsetCell(info.Last), offsetCell(&info.Lag), rateCell(info.Incoming), rateCell(info.Outgoing)}
		rows = append(rows, row[:len(rows[0])])
	}
	return rows
}

func rateCell(rate *float64) string {
	if rate == nil {
		return ""
	}
	return fmt.Sprintf("%.1f", *rate)
}
