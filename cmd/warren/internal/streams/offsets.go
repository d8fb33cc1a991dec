package streams

import (
	"context"
	"fmt"
	"slices"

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
		cfg                           consumer.Config
		to                            consumer.Position
		dryRun, force, create, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "reset NAME --group G --to POSITION",
		Short: "Set where a group goes on",
		Long: `Set where a group goes on: first replays everything, last skips all that is stored, and an offset or
a time starts at that message. It refuses while the group has members, whose next commit would undo it.
It also refuses a group that has no offsets in the broker, and a position beyond a partition's end.`,
		Example: `  warren offsets reset invoices --group billing --to 2026-01-31T09:00:00Z --dry-run
  warren offsets reset invoices --group billing --to 1200 --partition invoices-0`,
		Args: cli.Arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cfg.Group == "" {
				return cli.Usagef("--group is empty")
			}
			ctx, reset, outcome := cmd.Context(), consumer.ForceReset, "%s is reset on %s"
			if dryRun {
				reset, outcome = consumer.PlanReset, "nothing is changed; without --dry-run, %s would be reset on %s"
			}
			cfg.Stream = args[0]
			return a.WithCluster(ctx, func(cluster *superstream.Cluster) error {
				if err := completePartitions(ctx, cluster, &cfg); err != nil {
					return err
				}
				if err := checkReset(ctx, cluster, cfg, to, create); err != nil {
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
				defer a.Notef(outcome, cli.Safe(cfg.Group), cli.Counted(int64(len(changes)), "partition"))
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
	flags.BoolVar(&create, "create", false, "create the group if it has no offsets")
	flags.BoolVar(&force, "force", false, "reset even if the group has members")
	flags.BoolVar(&asJSON, "json", false, "print a JSON object for each partition")
	_, _ = cmd.MarkFlagRequired("group"), cmd.MarkFlagRequired("to")
	_ = cmd.RegisterFlagCompletionFunc("to", cobra.FixedCompletions([]string{"first", "last"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// checkReset refuses what is more likely a slip than meant.
func checkReset(ctx context.Context, cluster *superstream.Cluster, cfg consumer.Config, to consumer.Position, create bool) error {
	plan, err := consumer.PlanReset(ctx, cluster, cfg, to)
	if err != nil {
		return err
	}
	lags, err := consumer.Lag(ctx, cluster, consumer.Config{Stream: cfg.Stream, Group: cfg.Group})
	if err != nil {
		return err
	}
	if !create && !slices.ContainsFunc(lags, func(l consumer.PartitionLag) bool { return l.Stored }) {
		return fmt.Errorf("group %q has no offsets on %q, so nothing is changed: check its name with warren group list, or give --create; "+
			"if it keeps them in a store of its own, such as PostgreSQL, call consumer.Reset with that Store", cfg.Group, cfg.Stream)
	}
	// An empty partition has nothing to skip, and need not stand in the way of one that has the position.
	somewhere := slices.ContainsFunc(plan, func(c consumer.OffsetChange) bool { return !c.Beyond })
	for _, c := range plan {
		if c.Beyond && (c.To > 0 || !somewhere) {
			return fmt.Errorf("--to %v is beyond the end of partition %q, which is at offset %d, so nothing is changed: "+
				"give --to last to skip everything, --partition to leave it out, or a past time such as 2026-01-31T09:00:00Z", to, c.Partition, c.To)
		}
	}
	return nil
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
		infos = append(infos, resetInfo{c.Partition, c.From, c.To})
	}
	return cli.Show(a.Output(), asJSON, infos, []string{"PARTITION", "FROM", "TO"}, func(c resetInfo) []string {
		return []string{c.Partition, offsetCell(&c.From), offsetCell(&c.To)}
	})
}
