package streams

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func (a *app) journalCommand() *cobra.Command {
	return cli.Group("journal", "Create and delete a pipeline's journals", "  warren journal create orders routing", a.journalCreate(), a.journalDelete())
}

func (a *app) journalCreate() *cobra.Command {
	return &cobra.Command{
		Use:   "create NAME GROUP",
		Short: "Create the journals of the pipeline that reads NAME as GROUP",
		Long: `Create the journals of the pipeline that reads NAME as GROUP, for an account that may not do so itself.
It leaves those that exist. Run it again when NAME grows.`,
		Example: "  warren journal create orders routing",
		Args:    cli.Arguments("NAME", "GROUP"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.WithCluster(cmd.Context(), func(cluster *superstream.Cluster) error {
				created, err := pipeline.CreateJournals(cmd.Context(), cluster, args[0], args[1])
				return a.showJournals(created, "created", err)
			})
		},
	}
}

func (a *app) journalDelete() *cobra.Command {
	var cfg consumer.Config
	cmd := &cobra.Command{
		Use:   "delete NAME GROUP",
		Short: "Delete the journals of the pipeline that reads NAME as GROUP",
		Long: `Delete the journals of the pipeline that reads NAME as GROUP. It refuses while the group has members.
The group keeps its offsets. If it was not stopped cleanly, its next run stores the outputs since its last commit again.`,
		Example: "  warren journal delete orders routing --partition orders-2",
		Args:    cli.Arguments("NAME", "GROUP"),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg.Stream = args[0]
			return a.WithCluster(cmd.Context(), func(cluster *superstream.Cluster) (err error) {
				var deleted []string
				if err = completePartitions(cmd.Context(), cluster, &cfg); err == nil {
					deleted, err = pipeline.DeleteJournals(cmd.Context(), cluster, args[0], args[1], cfg.Partitions...)
				}
				if errors.Is(err, superstream.ErrNotFound) {
					err = fmt.Errorf(`%w. If it was deleted, find its journals with "warren topology list --journals", and give each to "warren topology delete --force"`, err)
				}
				return a.showJournals(deleted, "deleted", err)
			})
		},
	}
	cmd.Flags().StringArrayVar(&cfg.Partitions, "partition", nil, "delete only the journal of partition `P`, such as orders-0 or 0; may be repeated")
	return cmd
}

// showJournals prints those that a command has changed, even if it has then failed.
func (a *app) showJournals(names []string, done string, err error) error {
	for _, name := range names {
		fmt.Fprintln(a.Output(), cli.Safe(name))
	}
	if err == nil {
		a.Notef("%s %s", cli.Counted(int64(len(names)), "journal"), done)
	}
	return err
}

// removeJournals deletes those of a stream that is gone. Only the management API can list them.
func (a *app) removeJournals(ctx context.Context, cluster *superstream.Cluster, client *admin.Client, source topology.Stream) error {
	if !a.HasManagement() {
		return nil
	}
	streams, err := client.Streams(ctx)
	for _, s := range streams {
		if err == nil && slices.ContainsFunc(source.Partitions, func(p topology.Partition) bool { return journal.IsOf(s.Name, p.Name) }) {
			err = topology.Delete(ctx, cluster, s.Name)
		}
	}
	if err != nil {
		return fmt.Errorf("delete its pipelines' journals, which topology list --journals shows: %w", err)
	}
	return nil
}
