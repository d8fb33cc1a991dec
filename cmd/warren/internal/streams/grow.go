package streams

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/grow"
)

const growthWarning = `With routing by hash, growing moves half of the keys or more to other partitions. Warren keeps each
key's order through that, and a named producer (produce --name) still stores each message once.
With another client, a key's newer messages can be handled before its older ones.
For those, stop the producers and wait until every group's lag is 0 before you grow.`

// addedInfo is a line of topology grow --json.
type addedInfo struct {
	Partition string `json:"partition"`
}

func (a *app) topologyGrow() *cobra.Command {
	var (
		spec   topology.Spec
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "grow NAME (--partitions N | --binding-keys a,b,c,d)",
		Short: "Add partitions to a super stream that is in use",
		Long: `Add partitions to a super stream, and print their names. Give the whole stream as it is to be. Without
--management-url, repeat the retention flags that created it. Running producers and consumers pick the
partitions up. It is safe to run again after an interruption. It uses --amqp-url too, since the
stream protocol cannot bind.

` + growthWarning,
		Example: "  warren topology grow invoices --partitions 6 --max-age 7d",
		Args:    cli.Arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			total, err := completeSpec(cmd, &spec, args[0])
			if err != nil {
				return err
			}
			amqp, err := a.QueueConnection(cli.ConnectionKeys{Name: "warren topology grow"}, "")
			if err != nil {
				return cli.Usage(err)
			}
			return a.WithAdmin(cmd.Context(), func(cluster *superstream.Cluster, client *admin.Client) error {
				if err := a.inheritSettings(cmd.Context(), client, &spec); err != nil {
					return err
				}
				added, err := grow.Partitions(cmd.Context(), cluster, amqp, spec)
				if err == nil {
					err = a.extendRetention(cmd.Context(), client, spec.Name)
				}
				switch {
				case errors.Is(err, topology.ErrMismatch) && !a.HasManagement() && canGrow(cmd.Context(), cluster, spec.Name, total):
					return fmt.Errorf("%w\nGive grow the flags that created the stream, such as --max-age and --max-bytes, with more partitions; or --management-url, by which it reads them", err)
				case err != nil:
					return err
				case len(added) == 0:
					a.Notef("%s has %s already", spec.Name, cli.Counted(total, "partition"))
					return nil
				}
				a.Notef("%s now has %s.\n%s", spec.Name, cli.Counted(total, "partition"), growthWarning)
				return a.showAdded(added, asJSON)
			})
		},
	}
	bindSpec(cmd, &spec)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object for each new partition")
	cmd.MarkFlagsOneRequired("partitions", "binding-keys")
	cmd.MarkFlagsMutuallyExclusive("partitions", "binding-keys")
	return cmd
}

// canGrow is false if no retention flags would let the stream grow to total partitions.
func canGrow(ctx context.Context, cluster *superstream.Cluster, name string, total int64) bool {
	stream, err := topology.Discover(ctx, cluster, name)
	return err == nil && !stream.Plain && int64(len(stream.Partitions)) <= total
}

func (a *app) showAdded(names []string, asJSON bool) error {
	if !asJSON {
		_, err := fmt.Fprintln(a.Output(), strings.Join(names, "\n"))
		return err
	}
	infos := make([]addedInfo, len(names))
	for i, name := range names {
		infos[i].Partition = name
	}
	return cli.WriteJSONLines(a.Output(), infos)
}
