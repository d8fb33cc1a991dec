package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/notebook"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// A dead-letter stream has one group for all its destinations. It may also have groups that
// are named after one, which that group goes on from.
const redriveGroup, redriveTo = "redrive", "redrive-to-"

// chosenGroup keeps the place of a redrive that sends only some dead letters.
const chosenGroup = "redrive-chosen"

var errSentBefore = errors.New("an earlier redrive has sent it")

func (a *app) redriveCommand() *cobra.Command {
	var (
		t      transfer
		chosen choice
		dryRun bool
	)
	cmd := &cobra.Command{
		Use:   "redrive DEAD-LETTERS --to NAME",
		Short: "Send dead letters back, once each",
		Long: `Send the messages of a dead-letter stream to NAME with their own keys. Of their x-failed headers they keep only
the first partition and offset. If the group that failed on one reads NAME, only that group handles it again.
The command stops after those that existed at its start. Each is sent exactly once, so the next run sends only
the others, whatever its --to. Those that a run does not choose are left for a later one.`,
		Example: `  warren redrive invoices-dead --to invoices
  warren redrive invoices-dead --to invoices --reason timeout --from 2h --dry-run
  warren redrive invoices-dead --to invoices --offset 17,40`,
		Args: cli.Arguments("DEAD-LETTERS"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := t.check(cmd); err != nil {
				return err
			}
			switch {
			case t.cfg.To.Stream == "":
				return cli.Usagef("--to is empty")
			case cmd.Flags().Changed("reason") && chosen.reason == "":
				return cli.Usagef("--reason is empty, and would choose every dead letter")
			}
			t.cfg.From.Stream, t.cfg.From.StopAtEnd = args[0], true
			ctx := cmd.Context()
			if t.cfg.From.Group != "" && !dryRun {
				return a.transfer(ctx, &t, "", pipeline.Redrive)
			}
			return t.outcome(ctx, a.WithAdmin(ctx, func(cluster *superstream.Cluster, client *admin.Client) error {
				source, sourceErr := topology.Discover(ctx, cluster, t.cfg.From.Stream)
				dest, destErr := topology.Discover(ctx, cluster, t.cfg.To.Stream)
				if err := cmp.Or(sourceErr, destErr); err != nil {
					return err
				}
				if err := cmp.Or(checkApart(source, dest), chosen.narrow(ctx, cluster, source, &t.cfg.From)); err != nil {
					return err
				}
				if dryRun {
					return a.rehearse(ctx, &t, cluster)
				}
				return (&redrive{a, &t, cluster, client, source, dest, chosen.String()}).run(ctx)
			}))
		},
	}
	t.bind(cmd, redriveGroup)
	chosen.bind(cmd)
	bindKeyFrom(cmd, &t.cfg.From.KeyFrom)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "send nothing, and print the partition, offset, time, key, group and reason of each that would be sent")
	cmd.Flags().StringVar(&t.cfg.To.Stream, "to", "", "the stream `NAME` that gets them")
	_ = cmd.MarkFlagRequired("to")
	_ = cmd.RegisterFlagCompletionFunc("to", a.Complete(streamNames))
	return a.Monitored(cmd)
}

// redrive is a run without a group of the user's.
type redrive struct {
	*app
	t            *transfer
	cluster      *superstream.Cluster
	client       *admin.Client
	source, dest topology.Stream
	choice       string // empty for all dead letters
}

// run refuses to follow a different run that was killed. What that has sent and not committed
// is known only to its destination.
func (r *redrive) run(ctx context.Context) error {
	notes, underWay, own := notebook.Of(r.cluster, r.source), note.Redrive(redriveGroup), note.RedrivingTo(r.dest.Name, r.choice)
	noted, _, err := notes.Get(ctx, underWay)
	if err != nil {
		return err
	}
	other := note.Redriving(noted)
	if other > note.NotRedriving && other != own {
		return fmt.Errorf("a redrive of %q to another stream, or of other dead letters, is running or was killed, and its last messages would be sent twice: finish it with its own flags first", r.source.Name)
	}
	if err := r.catchUp(ctx, r.cluster, r.source, r.dest); err != nil {
		return err
	}
	group := redriveGroup
	if r.choice != "" {
		group = chosenGroup
	}
	if r.choice != "" && other != own {
		if _, err := consumer.Reset(ctx, r.cluster, consumer.Config{Stream: r.source.Name, Group: group}, r.t.cfg.From.Start); err != nil {
			return err
		}
	}
	if err := notes.Put(ctx, underWay, int64(own)); err != nil {
		return err
	}
	handle, err := r.handler(ctx)
	if err != nil {
		return err
	}
	err = r.transfer(ctx, r.t, group, handle)
	// A run that lacks its last commit counts as killed, unless it could never be finished.
	hopeless := errors.Is(err, superstream.ErrNotFound) || errors.Is(err, superstream.ErrAccessRefused)
	if superstream.Retryable(err) || err != nil && r.t.uncommitted && !hopeless {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if r.choice != "" { // Its lag means nothing.
		err = cmp.Or(err, r.client.Forget(ctx, r.source.Name, group))
	}
	return cmp.Or(err, notes.Put(ctx, underWay, int64(note.NotRedriving)))
}

// handler leaves out what has been sent, and has what is chosen noted before each commit.
func (r *redrive) handler(ctx context.Context) (pipeline.Handler, error) {
	sent, err := findSent(ctx, r.cluster, r.source.Name, redriveGroup)
	if err != nil {
		return nil, err
	}
	from := &r.t.cfg.From
	from.Start = consumer.First() // The group has its place.
	from.BeforeCommit = func(ctx context.Context, partition string, offset int64) error {
		return sent.in(partition).note(ctx, offset)
	}
	return func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
		switch had, err := sent.in(d.Partition).has(ctx, d.Offset); {
		case err != nil:
			return consumer.Outage(err)
		case had:
			return errSentBefore
		}
		err := pipeline.Redrive(ctx, d, out)
		if err == nil && r.choice != "" {
			sent.in(d.Partition).add(d.Offset)
		}
		return err
	}, nil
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
