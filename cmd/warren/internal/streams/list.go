package streams

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/superstream"
)

// settingsInfo is the line of topology alter --json.
type settingsInfo struct {
	Name           string `json:"name"`
	Partitions     int    `json:"partitions"`
	Plain          bool   `json:"plain"`
	*retentionInfo        // the first partition's
	// Mixed says that another partition has other retention.
	Mixed bool `json:"mixed_retention,omitempty"`
}

func settingsOf(s admin.Stream) settingsInfo {
	first := s.Partitions[0]
	mixed := slices.ContainsFunc(s.Partitions, func(p admin.Partition) bool { return p.Retention != first.Retention })
	return settingsInfo{s.Name, len(s.Partitions), s.Plain, retentionOf(first), mixed}
}

// streamInfo is a line of topology list --json.
type streamInfo struct {
	settingsInfo
	// Messages is null if a partition cannot be asked.
	Messages *int64 `json:"messages"`
}

func (s streamInfo) row() []string {
	kind, retention := "super", s.cells()
	if s.Plain {
		kind = "plain"
	}
	if s.Mixed {
		retention = []string{"mixed", "mixed"}
	}
	return append([]string{s.Name, kind, fmt.Sprint(s.Partitions), offsetCell(s.Messages)}, retention...)
}

func (a *app) topologyList() *cobra.Command {
	var asJSON, journals bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the super streams and plain streams, with their size and retention",
		Long:    "List the super streams and plain streams of the virtual host, with their size and retention. It needs --management-url.",
		Example: "  warren topology list --management-url http://guest:guest@localhost:15672",
		Args:    cli.Arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.NeedManagement("list streams"); err != nil {
				return err
			}
			return a.WithAdmin(cmd.Context(), func(_ *superstream.Cluster, client *admin.Client) error {
				infos, err := listStreams(cmd.Context(), client, journals)
				if err != nil {
					return err
				}
				return cli.Show(a.Output(), asJSON, infos, append([]string{"NAME", "KIND", "PARTITIONS", "MESSAGES"}, retentionHeader...), streamInfo.row)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object for each stream")
	cmd.Flags().BoolVar(&journals, "journals", false, "list pipelines' journals too")
	return cmd
}

func listStreams(ctx context.Context, client *admin.Client, journals bool) ([]streamInfo, error) {
	streams, err := client.Streams(ctx)
	if err != nil {
		return nil, err
	}
	streams = slices.DeleteFunc(streams, func(s admin.Stream) bool { return s.Journal && !journals })
	states, err := lookOnce(ctx, client, admin.MonitorConfig{NoGroups: true, Journals: journals})
	if err != nil {
		return nil, err
	}
	infos := make([]streamInfo, len(streams))
	for i, s := range streams {
		infos[i].settingsInfo = settingsOf(s)
		j := slices.IndexFunc(states, func(state admin.StreamState) bool { return state.Name == s.Name && state.Plain == s.Plain })
		if j >= 0 && unreadable(states[j]) == nil {
			infos[i].Messages = new(messagesIn(states[j]))
		}
	}
	return infos, nil
}
