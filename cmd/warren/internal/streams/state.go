package streams

import (
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
)

// entryInfo is a line of state --json.
type entryInfo struct {
	Partition string    `json:"partition"`
	Name      string    `json:"name"`
	Kind      string    `json:"kind"`
	Key       string    `json:"key"`
	Value     string    `json:"value,omitempty"`
	Base64    []byte    `json:"value_base64,omitempty"` // for a value that is not text
	Start     time.Time `json:"start,omitzero"`
	End       time.Time `json:"end,omitzero"`
	Due       time.Time `json:"due,omitzero"`
}

func entryOf(e state.Entry) entryInfo {
	info := entryInfo{Partition: e.Partition, Name: e.Name, Kind: e.Kind, Key: e.Key, Value: string(e.Value), Start: e.Start.UTC(), End: e.End.UTC(), Due: e.Due.UTC()}
	if !utf8.Valid(e.Value) {
		info.Value, info.Base64 = "", e.Value
	}
	return info
}

func (e entryInfo) row() []string {
	var when string
	if !e.End.IsZero() {
		when = e.Start.Format(time.RFC3339Nano) + " to " + e.End.Format(time.RFC3339Nano)
	} else if !e.Due.IsZero() {
		when = e.Due.Format(time.RFC3339Nano)
	}
	if e.Base64 != nil {
		e.Value = fmt.Sprintf("0x%x", e.Base64)
	}
	return []string{e.Name, e.Key, e.Value, when}
}

func (a *app) stateCommand() *cobra.Command {
	var (
		name, key string
		asJSON    bool
	)
	cmd := &cobra.Command{
		Use:   "state NAME GROUP",
		Short: "Print the state of the pipeline that reads NAME as GROUP",
		Long: `Print the values, timers and open windows of the pipeline that reads NAME as GROUP, whether or not it is running.
WHEN is a window's span, or the time at which a timer fires or a value expires.`,
		Example: "  warren state payments fraud --name balance --key account-7",
		Args:    cli.Arguments("NAME", "GROUP"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.WithCluster(cmd.Context(), func(cluster *superstream.Cluster) error {
				var infos []entryInfo
				for e, err := range state.Read(cmd.Context(), cluster, args[0], args[1]) {
					if err != nil {
						return err
					}
					if name != "" && e.Name != name || cmd.Flags().Changed("key") && e.Key != key {
						continue
					}
					if infos = append(infos, entryOf(e)); asJSON && len(infos) == 1000 { // Only a table must have all of its rows first.
						if err := cli.WriteJSONLines(a.Output(), infos); err != nil {
							return err
						}
						infos = infos[:0]
					}
				}
				return cli.Show(a.Output(), asJSON, infos, []string{"STATE", "KEY", "VALUE", "WHEN"}, entryInfo.row)
			})
		},
	}
	cmd.Flags().StringVar(&name, "name", "", "print only the state named `STATE`")
	cmd.Flags().StringVar(&key, "key", "", "print only the key `KEY`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each entry")
	return cmd
}
