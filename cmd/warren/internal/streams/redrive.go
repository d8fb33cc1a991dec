package streams

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/notebook"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// A dead-letter stream has one group for all its destinations. It may also have groups that
// are named after one, which that group goes on from.
const redriveGroup, redriveTo = "redrive", "redrive-to-"

func (a *app) redriveCommand() *cobra.Command {
	var t transfer
	cmd := &cobra.Command{
		Use:   "redrive DEAD-LETTERS --to NAME",
		Short: "Send dead letters back, once each",
		Long: `Send the messages of a dead-letter stream to NAME with their own keys, and without their x-failed headers.
If the group that failed on one reads NAME, only that group handles it again. The command stops after those that
existed at its start. Each is sent exactly once, so the next run sends only newer ones, whatever its --to.`,
		Example: "  warren redrive invoices-dead --to invoices",
		Args:    cli.Arguments("DEAD-LETTERS"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := t.check(cmd); err != nil {
				return err
			}
			if t.cfg.To.Stream == "" {
				return cli.Usagef("--to is empty")
			}
			t.cfg.From.Stream, t.cfg.From.StopAtEnd = args[0], true
			ctx := cmd.Context()
			if t.cfg.From.Group != "" {
				return a.transfer(ctx, &t, "", pipeline.Redrive)
			}
			return t.outcome(ctx, a.WithCluster(ctx, func(cluster *superstream.Cluster) error { return a.redrive(ctx, &t, cluster) }))
		},
	}
	t.bind(cmd, redriveGroup)
	cmd.Flags().StringVar(&t.cfg.To.Stream, "to", "", "the stream `NAME` that gets them")
	_ = cmd.MarkFlagRequired("to")
	_ = cmd.RegisterFlagCompletionFunc("to", a.Complete(streamNames))
	return a.Monitored(cmd)
}

// redrive runs as redriveGroup. What a killed run has sent and not committed is known only to
// its destination, so no other may follow it.
func (a *app) redrive(ctx context.Context, t *transfer, cluster *superstream.Cluster) error {
	source, sourceErr := topology.Discover(ctx, cluster, t.cfg.From.Stream)
	dest, destErr := topology.Discover(ctx, cluster, t.cfg.To.Stream)
	if err := cmp.Or(sourceErr, destErr); err != nil {
		return err
	}
	if err := checkApart(source, dest); err != nil {
		return err
	}
	notes, underWay, own := notebook.Of(cluster, source), note.Redrive(redriveGroup), note.RedrivingTo(dest.Name)
	noted, found, err := notes.Get(ctx, underWay)
	if err != nil {
		return err
	}
	if other := note.Redriving(noted); found && other != note.NotRedriving && other != own {
		return fmt.Errorf("a redrive of %q to another stream is running or was killed, and its last messages would be sent twice: finish it with its own --to first", source.Name)
	}
	if err := a.catchUp(ctx, cluster, source, dest); err != nil {
		return err
	}
	if err := notes.Put(ctx, underWay, int64(own)); err != nil {
		return err
	}
	err = a.transfer(ctx, t, redriveGroup, pipeline.Redrive)
	if superstream.Retryable(err) { // Its last commit may be missing.
		return err
	}
	return cmp.Or(err, notes.Put(context.WithoutCancel(ctx), underWay, int64(note.NotRedriving)))
}

// catchUp moves a new redriveGroup past what has been sent.
func (a *app) catchUp(ctx context.Context, cluster *superstream.Cluster, source, dest topology.Stream) error {
	formers := sync.OnceValues(func() ([]string, error) { return a.formerRedrives(ctx, source.Name, dest.Name) })
	return cmp.Or(inParallel(source.Names(), func(partition string) error {
		notes := notebook.In(cluster, partition)
		if _, begun, err := notes.Get(ctx, note.Bookmark(redriveGroup)); err != nil || begun {
			return err
		}
		groups, err := formers()
		if err != nil {
			return err
		}
		return inheritRedrives(ctx, notes, groups)
	})...)
}

// formerRedrives lists the groups that are named after a destination, this one's first.
// Only the management API can find the others.
func (a *app) formerRedrives(ctx context.Context, source, dest string) ([]string, error) {
	groups := []string{redriveTo + dest}
	if !a.HasManagement() {
		return groups, nil
	}
	err := a.WithAdmin(ctx, func(_ *superstream.Cluster, client *admin.Client) error {
		all, err := groupNames(ctx, client, []string{source})
		groups = append(groups, slices.DeleteFunc(all, func(name string) bool { return !strings.HasPrefix(name, redriveTo) })...)
		return err
	})
	return groups, err
}

// inheritRedrives gives redriveGroup the highest offset of the groups in one partition. With
// the first one's salt, what that one sent and did not commit is not stored again.
func inheritRedrives(ctx context.Context, notes notebook.Book, groups []string) error {
	sent := int64(-1)
	for _, group := range groups {
		offset, committed, err := notes.Get(ctx, group)
		if err != nil {
			return err
		}
		if committed {
			sent = max(sent, offset)
		}
	}
	salt, begun, err := notes.Get(ctx, note.Salt(groups[0]))
	if err == nil && begun {
		_, err = notes.Once(ctx, note.Salt(redriveGroup), salt)
	}
	if err == nil && sent >= 0 {
		_, err = notes.Once(ctx, redriveGroup, sent)
	}
	return err
}
