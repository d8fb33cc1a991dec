package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/spf13/cobra"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/superstream"
)

// topRun is a run of warren top.
type topRun struct {
	cfg          admin.MonitorConfig
	interval     time.Duration
	asJSON, once bool
}

func (a *app) topCommand() *cobra.Command {
	t := topRun{interval: defaultInterval}
	cmd := &cobra.Command{
		Use:   "top [NAME]",
		Short: "Watch streams and groups live: rates, lag and owners",
		Long: `Watch streams and groups live: rates, lag and owners. The arrow keys pick a row, enter shows its partitions,
and q quits. It needs --management-url, unless it is given NAME and --group; it then shows no owners.
If the output is not a terminal, it prints a table at each interval.

A look costs one small request for each idle partition. The management API is asked less often when it is slow,
so a new stream or member can take up to 30 seconds to show.`,
		Example: "  warren top\n  warren top invoices --group billing --interval 1s",
		Args:    cli.Arguments("[NAME]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			t.cfg.Stream, t.cfg.Owners = cmp.Or(args...), a.HasManagement()
			if t.cfg.Stream == "" || t.cfg.Group == "" {
				if err := a.NeedManagement("list streams and groups (top NAME --group G works without it)"); err != nil {
					return err
				}
			}
			show := a.printTop
			if a.Output().Terminal && !t.asJSON && !t.once {
				show = a.drawTop
				a.Log = slog.New(slog.DiscardHandler) // The screen has a line for trouble, and a log would tear it.
			}
			ctx := cmd.Context()
			return cli.UnlessStopped(ctx, a.WithAdmin(ctx, func(_ *superstream.Cluster, client *admin.Client) error {
				m, err := client.Monitor(t.cfg)
				if err != nil {
					return err
				}
				defer m.Close()
				return show(ctx, m, t)
			}))
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&t.cfg.Journals, "journals", false, "show pipelines' journals too")
	flags.StringVar(&t.cfg.Group, "group", "", "show only this `GROUP`")
	flags.Var((*cli.Span)(&t.interval), "interval", "time between looks")
	flags.BoolVar(&t.asJSON, "json", false, "print a JSON object for each stream and each group, at each interval")
	flags.BoolVar(&t.once, "once", false, "print one look, which has no rates, and exit")
	return cmd
}

var errOnce = errors.New("one look is printed")

func (a *app) printTop(ctx context.Context, m *admin.Monitor, t topRun) error {
	err := watch(ctx, m, t.interval, func(l look) error {
		if l.err != nil && t.once {
			return l.err
		}
		if trouble := l.trouble(); trouble != nil {
			a.Log.Warn("cannot read everything just now", "error", trouble)
		}
		if l.err != nil {
			return nil
		}
		err := a.printLook(l, t)
		if err == nil && t.once {
			return errOnce
		}
		return err
	})
	if errors.Is(err, errOnce) {
		return nil
	}
	return err
}

func (a *app) printLook(l look, t topRun) error {
	infos := summarize(l, t.cfg.Owners)
	if t.asJSON {
		return cli.WriteJSONLines(a.Output(), infos)
	}
	rows := [][]string{overviewHeader}
	for _, info := range infos {
		rows = append(rows, info.row())
	}
	_, err := fmt.Fprintf(a.Output(), "at %s\n%s\n", l.at.Format(time.TimeOnly), cli.Table(rows))
	return err
}

func (a *app) drawTop(ctx context.Context, m *admin.Monitor, t topRun) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	screen := tea.NewProgram(&topScreen{owners: t.cfg.Owners}, tea.WithInput(a.Stdin), tea.WithOutput(a.Stdout), tea.WithoutSignalHandler(), tea.WithFPS(20))
	var (
		looking sync.WaitGroup
		failure error
	)
	looking.Go(func() {
		defer screen.Quit()
		failure = watch(ctx, m, t.interval, func(l look) error {
			screen.Send(l)
			return nil
		})
	})
	_, err := screen.Run()
	stop()
	looking.Wait()
	return cmp.Or(failure, err)
}
