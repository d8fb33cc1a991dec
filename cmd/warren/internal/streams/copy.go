package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/keys"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// transfer is a run of warren copy or warren redrive.
type transfer struct {
	cfg     pipeline.Config
	routing string
	asJSON  bool
	// settle, if set, completes cfg once the source's cluster is connected, and checks the two ends.
	settle        func(*superstream.Cluster) error
	sent, skipped atomic.Int64
	uncommitted   bool // the run has ended with messages that it handled and did not commit
}

// transferInfo is the line of copy --json and redrive --json.
type transferInfo struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	Group       string `json:"group"`
	Messages    int64  `json:"messages"`
	Skipped     int64  `json:"skipped"`
}

func (t *transfer) bind(cmd *cobra.Command, defaultGroup string) {
	cmd.Flags().StringVar(&t.cfg.From.Group, "group", "", "keep the place in the source under `GROUP`, whose members share the work (default "+defaultGroup+")")
	cmd.Flags().BoolVar(&t.asJSON, "json", false, "print a JSON object with the counts at the end")
	bindRouting(cmd, &t.routing, "as the destination was created")
	bindBadMessage(cmd, &t.cfg.From.OnFailure, "a message that cannot be read or sent")
}

func (t *transfer) check(cmd *cobra.Command) (err error) {
	if cmd.Flags().Changed("group") && t.cfg.From.Group == "" {
		return cli.Usagef("--group is empty")
	}
	t.cfg.To.Routing, err = parseRouting(t.routing)
	return err
}

func (a *app) copyCommand() *cobra.Command {
	var (
		t                                           transfer
		keyFrom, destURL, destContext, destPassword string
	)
	cmd := &cobra.Command{
		Use:   "copy SRC DEST",
		Short: "Copy a stream into another, exactly once",
		Long: `Copy each message of SRC into DEST, which must exist, with its key and properties. Each is stored exactly once,
even if the command is killed and run again. The next run with the same group goes on where this one stopped.

The command knows DEST by a random number that it keeps there, so it does not matter how you write the cluster's
address. For another cluster or virtual host, the default group ends in @ and that number. If DEST is deleted
and created again, a copy to another cluster starts afresh. One within a cluster, or with --group, stops and
says how to start again. The first cluster's password is not sent to the second. With a flag for keys, a message
that has no key there is a bad one.`,
		Example: `  warren copy invoices invoices-by-customer --key-field customer.id
  warren copy invoices invoices --dest-url rabbitmq-stream://ops@other-cluster --dest-password-file other.txt --until-end`,
		Args: cli.Arguments("SRC", "DEST"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := t.check(cmd); err != nil {
				return err
			}
			handle := pipeline.Handler(pipeline.Copy)
			if find, err := keys.Parse(keyFrom); err == nil {
				handle = rekey(find)
			}
			t.cfg.From.Stream, t.cfg.To.Stream = args[0], args[1]
			ctx := cmd.Context()
			var destURLs []string
			t.settle = func(cluster *superstream.Cluster) error { return a.settleCopy(ctx, &t, cluster, destURLs) }
			if destURL == "" && destContext == "" {
				if destPassword != "" {
					return cli.Usagef("--dest-password-file needs --dest-url or --dest-context")
				}
				return a.transfer(ctx, &t, "", handle)
			}
			dest, err := a.Elsewhere(destContext, destURL, destPassword)
			if err != nil {
				return err
			}
			there, err := dest.StreamConfig()
			if err != nil {
				return fmt.Errorf("the destination: %w", err)
			}
			destURLs = there.URLs
			return t.outcome(ctx, dest.WithCluster(ctx, func(cluster *superstream.Cluster) error {
				t.cfg.ToCluster = cluster
				return a.transfer(ctx, &t, "", handle)
			}))
		},
	}
	t.bind(cmd, "copy-to-DEST")
	flags := cmd.Flags()
	bindKeyFrom(cmd, &keyFrom)
	flags.StringVar(&destURL, "dest-url", "", "DEST is on the cluster with these stream `URLS`")
	flags.StringVar(&destContext, "dest-context", "", "DEST is on the cluster of context `NAME`")
	flags.StringVar(&destPassword, "dest-password-file", "", "`FILE` whose password replaces the one in --dest-url")
	flags.BoolVar(&t.cfg.From.StopAtEnd, "until-end", false, "stop after the messages that existed at the start")
	return a.Monitored(cmd)
}

// settleCopy checks a copy's ends, and names its group.
func (a *app) settleCopy(ctx context.Context, t *transfer, cluster *superstream.Cluster, destURLs []string) error {
	here, err := a.StreamConfig()
	if err != nil {
		return err
	}
	ends, err := t.findEnds(ctx, cluster, here.URLs, destURLs)
	if err == nil && ends.local {
		err = checkApart(ends.source, ends.dest)
	}
	if err == nil {
		t.cfg.From.Group, err = ends.group(ctx, t.cfg.From.Group)
	}
	return err
}

// rekey is pipeline.Copy for messages that must all have a key in one place, since one that
// kept its old key would be out of order with the rest.
func rekey(find keys.Finder) pipeline.Handler {
	return func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
		key, err := find(d)
		if err != nil {
			return consumer.BadMessage(err)
		}
		d.SetKey(key)
		return pipeline.Copy(ctx, d, out)
	}
}

func (a *app) transfer(ctx context.Context, t *transfer, defaultGroup string, handle pipeline.Handler) error {
	from := &t.cfg.From
	from.Group, from.ReuseBuffers, t.cfg.Pure = cmp.Or(from.Group, defaultGroup), true, true
	from.OnFailure.Report = func(context.Context, *consumer.HandlerError) { t.skipped.Add(1) }
	return t.outcome(ctx, a.WithCluster(ctx, func(cluster *superstream.Cluster) error {
		if err := t.prepare(ctx, cluster); err != nil {
			return err
		}
		defer a.Telemetry.ObserveLag(cluster, *from)()
		p, err := pipeline.New(cluster, t.cfg)
		if err != nil {
			return err
		}
		a.Healthy(func() error { return reached(p.Status()) })
		stopProgress := a.Progress("sent", t.sent.Load)
		err = p.Run(ctx, a.counting(t, handle))
		stopProgress()
		t.uncommitted = slices.ContainsFunc(p.Status(), func(s consumer.PartitionStatus) bool { return s.Handled > s.Committed })
		if _, stuck := errors.AsType[*consumer.HandlerError](err); stuck {
			return fmt.Errorf("%w; --on-bad-message skip goes past it", err)
		}
		if t.outcome(ctx, err) != nil {
			return err
		}
		info := transferInfo{from.Stream, t.cfg.To.Stream, from.Group, t.sent.Load(), t.skipped.Load()}
		a.Notef("%s sent to %s, and %s skipped, as group %s", cli.Counted(info.Messages, "message"), cli.Safe(info.Destination), cli.Commas(info.Skipped), cli.Safe(info.Group))
		if t.asJSON {
			return cli.WriteJSONLines(a.Output(), []transferInfo{info})
		}
		return nil
	}))
}

// outcome makes a stop a failure if the run has an end.
func (t *transfer) outcome(ctx context.Context, err error) error {
	if t.cfg.From.StopAtEnd && cli.Stopped(ctx, err) {
		return cli.Interrupted(cli.Counted(t.sent.Load(), "message") + "; the next run goes on from there")
	}
	return cli.UnlessStopped(ctx, err)
}

func (t *transfer) prepare(ctx context.Context, cluster *superstream.Cluster) error {
	if t.settle != nil {
		return t.settle(cluster)
	}
	source, sourceErr := topology.Discover(ctx, cluster, t.cfg.From.Stream)
	dest, destErr := topology.Discover(ctx, cluster, t.cfg.To.Stream)
	if err := cmp.Or(sourceErr, destErr); err != nil {
		return err
	}
	return checkApart(source, dest)
}

// checkApart refuses a destination whose messages the source would read again.
func checkApart(source, dest topology.Stream) error {
	read := source.Names()
	for _, name := range dest.Names() {
		if slices.Contains(read, name) {
			return cli.Usagef("the source and the destination both have the partition %q, so each message would be sent again and again: name another stream", name)
		}
	}
	return nil
}

// counting also goes past a dead letter that has no message, which no run could send.
func (a *app) counting(t *transfer, handle pipeline.Handler) pipeline.Handler {
	return func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
		err := handle(ctx, d, out)
		switch {
		case err == nil:
			t.sent.Add(1)
		case errors.Is(err, errSentBefore):
			return nil
		case errors.Is(err, pipeline.ErrOmitted):
			t.skipped.Add(1)
			a.Log.WarnContext(ctx, "message skipped", "partition", d.Partition, "offset", d.Offset, "error", err)
			return nil
		}
		return err
	}
}
