package streams

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/superstream"
)

func (a *app) groupCommand() *cobra.Command {
	return cli.Group("group", "List a stream's groups, and see who owns each partition",
		"  warren group list invoices\n  warren group describe invoices billing", a.groupList(), a.groupDescribe(), a.groupForget(), a.groupDelete())
}

// groupInfo is a line of group list --json.
type groupInfo struct {
	Group string `json:"group"`
	// Members and Owned are null if the broker hides them, and Lag if a partition cannot be asked.
	Members *int   `json:"members"`
	Owned   *int   `json:"owned_partitions"`
	Lag     *int64 `json:"lag"`
	Lost    int64  `json:"lost,omitempty"`
}

func (a *app) groupList() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list NAME",
		Short: "List the groups that are running or have stored offsets",
		Long: `List the groups that are running on a stream or have stored offsets in it. It needs --management-url.

The broker hides other users' members from a user without the tag monitoring, and the groups of a stream that
the user may not read. With management_agent.disable_metrics_collector or management.disable_stats, it hides all
members and the groups' names. The command then shows the rest, names the cause, and exits 1 if a group may be
missing.`,
		Example: "  warren group list invoices",
		Args:    cli.Arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withGroups(cmd, "list groups", admin.MonitorConfig{Stream: args[0], Owners: true}, func(s admin.StreamState) error {
				infos := make([]groupInfo, len(s.Groups))
				for i, g := range s.Groups {
					infos[i] = groupInfo{Group: g.Name, Lost: g.Lost()}
					if membersKnown(s, g) {
						infos[i].Members, infos[i].Owned = &g.Members, new(len(g.Partitions)-ownersOf(g)[""])
					}
					if unreadable(s) == nil {
						infos[i].Lag = new(g.Lag())
					}
				}
				return cli.Show(a.Output(), asJSON, infos, []string{"GROUP", "MEMBERS", "OWNED", "LAG"}, func(g groupInfo) []string {
					row := []string{g.Group, unknownCell, unknownCell, lagCell(offsetCell(g.Lag), g.Lost)}
					if g.Members != nil {
						row[1], row[2] = fmt.Sprint(*g.Members), fmt.Sprintf("%d/%d", *g.Owned, len(s.Partitions))
					}
					return row
				})
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object for each group")
	return cmd
}

// ownersOf counts each owner's partitions. Those that have none are under "".
func ownersOf(g admin.GroupState) map[string]int {
	owners := map[string]int{}
	for _, p := range g.Partitions {
		owners[p.Owner]++
	}
	return owners
}

// seatInfo is a line of group describe --json.
type seatInfo struct {
	Partition string  `json:"partition"`
	Owner     *string `json:"owner"`
	Unknown   bool    `json:"owner_unknown,omitempty"`
	Lag       *int64  `json:"lag"`
	Lost      int64   `json:"lost,omitempty"`
	Committed *int64  `json:"committed_offset"`
	Last      *int64  `json:"last_offset"`
	*ageInfo
}

func (a *app) groupDescribe() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "describe NAME GROUP",
		Short:   "Show each partition's owner, lag and oldest unread message",
		Long:    "Show each partition's owner and lag, and the age of its oldest unread message. It needs --management-url.",
		Example: "  warren group describe invoices billing",
		Args:    cli.Arguments("NAME", "GROUP"),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg := admin.MonitorConfig{Stream: args[0], Group: args[1], Owners: true, Ages: true}
			return a.withGroups(cmd, "find a partition's owner (warren lag shows the rest without it)", cfg, func(s admin.StreamState) error {
				g := s.Groups[0]
				if g.Members == 0 && s.MembersErr == nil && !hasOffsets(g) {
					a.Notef("group %s has no member and no stored offset on %s", cli.Safe(g.Name), cli.Safe(s.Name))
				}
				header := []string{"PARTITION", "OWNER", "COMMITTED", "LAST", "LAG", "AGE"}
				return cli.Show(a.Output(), asJSON, seatsOf(s, g, time.Now()), header, func(p seatInfo) []string {
					owner := orZero(p.Owner)
					if p.Unknown {
						owner = unknownCell
					}
					return []string{p.Partition, owner, offsetCell(p.Committed), offsetCell(p.Last), lagCell(offsetCell(p.Lag), p.Lost), p.cell()}
				})
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object for each partition")
	return cmd
}

func hasOffsets(g admin.GroupState) bool {
	return slices.ContainsFunc(g.Partitions, func(p admin.Progress) bool { return p.Stored })
}

func seatsOf(s admin.StreamState, g admin.GroupState, now time.Time) []seatInfo {
	infos := make([]seatInfo, len(s.Partitions))
	for i, p := range s.Partitions {
		l, owner := lagOf(p, g.Partitions[i]), orNull(g.Partitions[i].Owner)
		infos[i] = seatInfo{p.Name, owner, owner == nil && s.MembersErr != nil, nil, l.Lost, l.Committed, l.Last, ageOf(g.Partitions[i], now)}
		if p.Err == nil {
			infos[i].Lag = &l.Lag
		}
	}
	return infos
}

func (a *app) groupForget() *cobra.Command {
	return &cobra.Command{
		Use:   "forget NAME GROUP",
		Short: "Stop listing a group that is no longer used",
		Long: `Take a group that is no longer used out of group list, lag --all, top and the metrics. Its offsets are
left for retention to remove, and it is listed again if it runs.`,
		Example: "  warren group forget invoices trial",
		Args:    cli.Arguments("NAME", "GROUP"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			return a.WithAdmin(ctx, func(cluster *superstream.Cluster, client *admin.Client) error {
				running, err := consumer.HasMembers(ctx, cluster, consumer.Config{Stream: args[0], Group: args[1]})
				if running {
					return fmt.Errorf("group %q has members on %q: stop them first", args[1], args[0])
				}
				if err == nil {
					err = client.Forget(ctx, args[0], args[1])
				}
				if err == nil {
					a.Notef("%s is forgotten on %s", cli.Safe(args[1]), cli.Safe(args[0]))
				}
				return err
			})
		},
	}
}

func (a *app) groupDelete() *cobra.Command {
	return &cobra.Command{
		Use:   "delete NAME GROUP",
		Short: "Delete a group that has no members, with its offsets and journals",
		Long: `Delete a group that has no members, with its journals. It is no longer listed, retention removes what it has
stored in the stream, and it starts afresh if it is used again. The stream's messages stay.`,
		Example: "  warren group delete invoices trial",
		Args:    cli.Arguments("NAME", "GROUP"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.WithAdmin(cmd.Context(), func(_ *superstream.Cluster, client *admin.Client) error {
				err := client.DeleteGroup(cmd.Context(), args[0], args[1])
				if err == nil {
					a.Notef("%s is deleted from %s", cli.Safe(args[1]), cli.Safe(args[0]))
				}
				return err
			})
		},
	}
}

// withGroups shows what can be read of one stream, and then fails if that was not all.
func (a *app) withGroups(cmd *cobra.Command, purpose string, cfg admin.MonitorConfig, show func(admin.StreamState) error) error {
	if err := a.NeedManagement(purpose); err != nil {
		return err
	}
	return a.WithAdmin(cmd.Context(), func(_ *superstream.Cluster, client *admin.Client) error {
		streams, err := lookOnce(cmd.Context(), client, cfg)
		if err != nil {
			return err
		}
		if err := show(streams[0]); err != nil {
			return err
		}
		if err := unseen(streams...); err != nil {
			a.Notef("%s", cli.Safe(err.Error()))
		}
		return incomplete(streams...)
	})
}
