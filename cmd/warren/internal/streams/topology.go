package streams

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func (a *app) topologyCommand() *cobra.Command {
	return cli.Group("topology", "Create, list, show, alter, grow and delete super streams",
		"  warren topology create invoices --partitions 3\n  warren topology show invoices",
		a.topologyCreate(), a.topologyList(), a.topologyShow(), a.topologyAlter(), a.topologyGrow(), a.topologyDelete())
}

func (a *app) topologyCreate() *cobra.Command {
	var spec topology.Spec
	cmd := &cobra.Command{
		Use:   "create NAME (--partitions N | --binding-keys a,b,c | --plain)",
		Short: "Create a super stream",
		Long: `Create a super stream. Creating the same one again is fine; one that exists with other settings is an error.

A partition's name must be UTF-8, and may have 234 bytes less the length of the virtual host's name.`,
		Example: `  warren topology create invoices --partitions 3 --max-age 7d
  warren topology create orders --binding-keys amer,emea,apac --max-bytes 10GB`,
		Args: cli.Arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			total, err := completeSpec(cmd, &spec, args[0])
			if err != nil {
				return err
			}
			return a.WithCluster(cmd.Context(), func(cluster *superstream.Cluster) error {
				if err := topology.Declare(cmd.Context(), cluster, spec); err != nil {
					return err
				}
				a.Notef("%s is ready, with %s", spec.Name, cli.Counted(total, "partition"))
				return nil
			})
		},
	}
	bindSpec(cmd, &spec)
	cmd.Flags().BoolVar(&spec.Plain, "plain", false, "make one plain stream")
	cmd.MarkFlagsOneRequired("partitions", "binding-keys", "plain")
	cmd.MarkFlagsMutuallyExclusive("partitions", "binding-keys", "plain")
	return cmd
}

// bindSpec adds the flags that describe a super stream.
func bindSpec(cmd *cobra.Command, spec *topology.Spec) {
	flags := cmd.Flags()
	flags.IntVar(&spec.Partitions, "partitions", 0, "have `N` partitions, NAME-0 and so on")
	flags.StringSliceVar(&spec.BindingKeys, "binding-keys", nil, "have a partition NAME-KEY for each of the comma-separated `KEYS`")
	bindRetention(cmd, &spec.MaxAge, &spec.MaxBytes)
	flags.Var((*cli.ByteSize)(&spec.SegmentBytes), "segment-bytes", "size of a segment, the unit that retention removes (default 500MB)")
	flags.IntVar(&spec.Replicas, "replicas", 0, "keep each partition on `N` nodes (default: all)")
}

// completeSpec names and checks what bindSpec has read, and counts its partitions.
func completeSpec(cmd *cobra.Command, spec *topology.Spec, name string) (partitions int64, err error) {
	spec.Name = name
	for i, key := range spec.BindingKeys {
		spec.BindingKeys[i] = strings.TrimSpace(key)
	}
	if cmd.Flags().Changed("partitions") && (spec.Partitions < 1 || spec.Partitions > topology.MaxPartitions) {
		return 0, cli.Usagef("--partitions is %d; use 1 to %d", spec.Partitions, topology.MaxPartitions)
	}
	bindings, err := spec.Bindings()
	if err != nil {
		return 0, cli.Usage(err)
	}
	return int64(max(len(bindings), 1)), nil
}

// partitionInfo is a line of topology show --json. The offsets are null when
// there is no message, or no leader to ask.
type partitionInfo struct {
	Partition      string   `json:"partition"`
	Leader         string   `json:"leader"`
	Replicas       []string `json:"replicas"`
	FirstOffset    *int64   `json:"first_offset"`
	LastOffset     *int64   `json:"last_offset"`
	*retentionInfo          // with a management URL
}

func offsetCell(offset *int64) string {
	if offset == nil {
		return ""
	}
	return strconv.FormatInt(*offset, 10)
}

func (a *app) topologyShow() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "show NAME",
		Short:   "List a super stream's partitions, with their nodes, offsets and retention",
		Long:    "List a super stream's partitions, with their nodes and offsets. With --management-url it shows the retention in force too.",
		Example: "  warren topology show invoices --json",
		Args:    cli.Arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.WithAdmin(cmd.Context(), func(cluster *superstream.Cluster, client *admin.Client) error {
				infos, err := a.describe(cmd.Context(), cluster, args[0])
				if err != nil {
					return err
				}
				header := []string{"PARTITION", "LEADER", "REPLICAS", "FIRST", "LAST"}
				if a.HasManagement() {
					a.addRetention(cmd.Context(), client, args[0], infos)
					header = append(header, retentionHeader...)
				}
				return cli.Show(a.Output(), asJSON, infos, header, func(p partitionInfo) []string {
					row := []string{p.Partition, p.Leader, strings.Join(p.Replicas, ","), offsetCell(p.FirstOffset), offsetCell(p.LastOffset)}
					return append(row, p.cells()...)[:len(header)]
				})
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object for each partition")
	return cmd
}

// describe shows what it can of an ailing stream, when it is most wanted: a
// partition that does not give its offsets is only logged.
func (a *app) describe(ctx context.Context, cluster *superstream.Cluster, name string) ([]partitionInfo, error) {
	stream, err := topology.Discover(ctx, cluster, name)
	if err != nil {
		return nil, err
	}
	infos := inParallel(stream.Partitions, func(p topology.Partition) partitionInfo {
		info := partitionInfo{Partition: p.Name, Leader: p.Leader, Replicas: append([]string{}, p.Replicas...)}
		if p.Leader == "" {
			return info
		}
		limited, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		if r, err := topology.Offsets(limited, cluster, p.Name); err != nil && ctx.Err() == nil {
			a.Log.Warn("cannot read the offsets", "partition", p.Name, "error", err)
		} else if err == nil && r.Last >= 0 {
			info.FirstOffset, info.LastOffset = &r.First, &r.Last
		}
		return info
	})
	return infos, ctx.Err()
}

func (a *app) topologyDelete() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Delete a super stream, with its messages and stored offsets",
		Long: `Delete a super stream, with its messages and stored offsets.
With --management-url, its pipelines' journals go too. Without it, run "warren journal delete" first.

The broker takes any stream that is bound to the exchange for a partition, even an archive. One that is not
named NAME-KEY and bound with KEY, or that does not count on from NAME-0, needs --force. A single partition
cannot be deleted.`,
		Example: "  warren topology delete invoices",
		Args:    cli.Arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.WithAdmin(cmd.Context(), func(cluster *superstream.Cluster, client *admin.Client) error {
				remove := topology.Delete
				if force {
					remove = topology.ForceDelete
				}
				stream, err := topology.Discover(cmd.Context(), cluster, args[0])
				if err != nil {
					return err
				}
				if stream.Plain && journal.Is(args[0]) && !force {
					return fmt.Errorf(`%q is a journal, which its pipeline needs: use "warren journal delete", or give --force if its source is gone`, args[0])
				}
				if err := remove(cmd.Context(), cluster, args[0]); errors.Is(err, topology.ErrDoubtful) {
					return fmt.Errorf("%w, or give --force to delete it too", err)
				} else if err != nil {
					return err
				}
				a.removePolicy(cmd.Context(), client, args[0])
				a.Notef("%s is deleted", args[0])
				return a.removeJournals(cmd.Context(), cluster, client, stream)
			})
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "delete even a journal, or streams that are bound to the exchange and may not be partitions")
	return cmd
}
