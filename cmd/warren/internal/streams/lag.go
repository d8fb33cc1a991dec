package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/superstream"
)

const defaultInterval = 2 * time.Second

// lagView is a run of warren lag.
type lagView struct {
	cfg                admin.MonitorConfig
	all, asJSON, watch bool
	interval           time.Duration
	maxLag             *int64 // nil for no limit
	maxAge             time.Duration
}

func (a *app) lagCommand() *cobra.Command {
	var (
		v      = lagView{interval: defaultInterval}
		maxLag int64
	)
	cmd := &cobra.Command{
		Use:   "lag [NAME] (--group G | --all)",
		Short: "Show how far a group is behind",
		Long: `Show how far a group is behind. A small lag is exact, and a large one is an upper bound.
A group with no stored offset is behind by the whole stream. One that has lost messages to retention is past any limit.`,
		Example: `  warren lag invoices --group billing --watch
  warren lag invoices --group billing --max-age 30s --max-lag 10000   # exits 1 past either
  warren lag --all --watch --metrics-listen 127.0.0.1:9464            # an exporter for every group`,
		Args: func(cmd *cobra.Command, args []string) error {
			if v.all {
				return cli.Arguments("[NAME]")(cmd, args)
			}
			return cli.Arguments("NAME")(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch given := cmd.Flags().Changed; {
			case !v.all && v.cfg.Group == "":
				return cli.Usagef("--group is empty")
			case !v.watch && (given("interval") || given("metrics-listen")):
				return cli.Usagef("--interval and --metrics-listen need --watch")
			case maxLag < 0:
				return cli.Usagef("--max-lag is %d; use 0 or more", maxLag)
			case given("max-lag"):
				v.maxLag = &maxLag
			}
			if err := a.NeedManagement("list groups for --all"); v.all && err != nil {
				return err
			}
			v.cfg.Stream, v.cfg.Ages = cmp.Or(args...), v.maxAge > 0
			ctx := cmd.Context()
			err := a.WithAdmin(ctx, func(_ *superstream.Cluster, client *admin.Client) error { return a.lag(ctx, client, v) })
			if v.watch {
				return cli.UnlessStopped(ctx, err)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&v.cfg.Group, "group", "", "the `GROUP`")
	flags.BoolVar(&v.all, "all", false, "every group of NAME, or of every stream; needs --management-url")
	flags.Int64Var(&maxLag, "max-lag", 0, "exit 1 if a group's total lag is over `N`")
	flags.Var((*cli.Span)(&v.maxAge), "max-age", "exit 1 if an unread message is older than this")
	flags.BoolVar(&v.asJSON, "json", false, "print a JSON object for each partition")
	flags.BoolVar(&v.watch, "watch", false, "keep looking, and show rates too")
	flags.Var((*cli.Span)(&v.interval), "interval", "time between looks")
	cmd.MarkFlagsOneRequired("group", "all")
	cmd.MarkFlagsMutuallyExclusive("group", "all")
	return a.Monitored(cmd)
}

func (a *app) lag(ctx context.Context, client *admin.Client, v lagView) error {
	m, err := client.Monitor(v.cfg)
	if err != nil {
		return err
	}
	defer m.Close()
	first := true
	show := func(l look) error {
		if first && !v.all && unreadable(l.streams...) == nil && !hasOffsets(l.streams[0].Groups[0]) {
			a.Notef("group %s has stored no offset on %s", cli.Safe(v.cfg.Group), cli.Safe(v.cfg.Stream))
		}
		first = false
		groups := lagsOf(l, v)
		if err := a.showLag(v, l.at, groups); err != nil {
			return err
		}
		return v.judge(groups)
	}
	if !v.watch {
		streams, err := m.Look(ctx)
		if err != nil {
			return err
		}
		return errors.Join(show(look{at: time.Now(), streams: streams}), incomplete(streams...))
	}
	defer a.Telemetry.ObserveMonitor(m)()
	return watch(ctx, m, v.interval, func(l look) error {
		trouble := l.trouble()
		a.Healthy(func() error { return trouble })
		if trouble != nil && !v.all && !superstream.Retryable(trouble) {
			return trouble
		}
		if trouble != nil {
			a.Log.Warn("cannot read the lag just now", "error", trouble)
		}
		if l.err != nil {
			return nil
		}
		return show(l)
	})
}

// judge fails if a group is past a threshold.
func (v lagView) judge(groups []groupLag) (err error) {
	for _, g := range groups {
		if g.total.Lost > 0 && (v.maxLag != nil || v.maxAge > 0) {
			err = errors.Join(err, fmt.Errorf("group %q has lost up to %s on %q to retention: run it or reset it, or use warren group forget", g.group, cli.Counted(g.total.Lost, "message"), g.stream))
		}
		if v.maxLag != nil && g.total.Lag > *v.maxLag {
			err = errors.Join(err, fmt.Errorf("group %q is %s behind on %q, which is over --max-lag %d", g.group, cli.Commas(g.total.Lag), g.stream, *v.maxLag))
		}
		if age := g.total.age(); v.maxAge > 0 && age > v.maxAge {
			err = errors.Join(err, fmt.Errorf("group %q has an unread message on %q that is %v old, which is over --max-age %v", g.group, g.stream, age.Round(time.Millisecond), v.maxAge))
		}
	}
	return err
}
