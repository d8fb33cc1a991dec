package streams

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/superstream"
)

func (a *app) offsetsCommand() *cobra.Command {
	return cli.Group("offsets", "Change a group's stored offsets", "  warren offsets reset invoices --group billing --to first", a.offsetsReset())
}

// resetInfo is a line of offsets reset --json: where the group would have gone
// on, and where it goes on now.
type resetInfo struct {
	Partition string `json:"partition"`
	From      int64  `json:"from"`
	To        int64  `json:"to"`
}

func (a *app) offsetsReset() *cobra.Command {
	var (
		cfg                   consumer.Config
		to                    consumer.Position
		dryRun, force, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "reset NAME --group G --to POSITION",
		Short: "Set where a group goes on",
		Long: `Set where a group goes on: first replays everything, last skips all that is stored, and an offset or
a time starts at that message. It refuses while the group has members, whose next commit would undo it.`,
		Example: `  warren offsets reset invoices --group billing --to 2026-01-31T09:00:00Z --dry-run
  warren offsets reset invoices --group billing --to 1200 --partition invoices-0`,
		Args: cli.Arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cfg.Group == "" {
				return cli.Usagef("--group is empty")
			}
			ctx, reset, outcome := cmd.Context(), consumer.Reset, "%s is reset on %s"
			if dryRun {
				reset, outcome = consumer.PlanReset, "nothing is changed; without --dry-run, %s would be reset on %s"
			}
			cfg.Stream = args[0]
			return a.WithCluster(ctx, func(cluster *superstream.Cluster) error {
				if err := completePartitions(ctx, cluster, &cfg); err != nil {
					return err
				}
				if !force && !dryRun {
					if err := checkStopped(ctx, cluster, cfg); err != nil {
						return err
					}
				}
				changes, err := reset(ctx, cluster, cfg, to)
				if err != nil {
					return err
				}
				defer a.Notef(outcome, cfg.Group, cli.Counted(int64(len(changes)), "partition"))
				return a.showChanges(changes, asJSON)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Group, "group", "", "the `GROUP`")
	flags.Var((*position)(&to), "to", "first, last, an offset, an RFC 3339 time, or a duration ago")
	flags.Lookup("to").DefValue = "" // it has none
	flags.StringArrayVar(&cfg.Partitions, "partition", nil, "reset only partition `P`, such as invoices-0 or 0; may be repeated")
	flags.BoolVar(&dryRun, "dry-run", false, "print what would change, and change nothing")
	flags.BoolVar(&force, "force", false, "reset even if the group has members")
	flags.BoolVar(&asJSON, "json", false, "print a JSON object for each partition")
	_, _ = cmd.MarkFlagRequired("group"), cmd.MarkFlagRequired("to")
	_ = cmd.RegisterFlagCompletionFunc("to", cobra.FixedCompletions([]string{"first", "last"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func checkStopped(ctx context.Context, cluster *superstream.Cluster, cfg consumer.Config) error {
	running, err := consumer.HasMembers(ctx, cluster, cfg)
	if running {
		return fmt.Errorf("group %q has members on %q, whose next commit would undo a reset, so nothing is changed: stop them first, or give --force", cfg.Group, cfg.Stream)
	}
	return err
}

func (a *app) showChanges(changes []consumer.OffsetChange, asJSON bool) error {
	var infos []resetInfo
	for _, c := range changes {
		infos = append(infos, resetInfo(c))
	}
	return cli.Show(a.Output(), asJSON, infos, []string{"PARTITION", "FROM", "TO"}, func(c resetInfo) []string {
		return []string{c.Partition, offsetCell(&c.From), offsetCell(&c.To)}
	})
}
