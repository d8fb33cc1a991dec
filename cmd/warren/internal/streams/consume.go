package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/notebook"
	"github.com/warren/warren/internal/progress"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func (a *app) consumeCommand() *cobra.Command {
	var (
		cfg    = consumer.Config{ReuseBuffers: true, BatchSize: 4096}
		asJSON bool
		tail   int64
		until  end
		search keySearch
	)
	cmd := &cobra.Command{
		Use:   "consume NAME",
		Short: "Print each message on a line, alone or as a member of a group",
		Long: `Print each message's body on a line, in order within each partition.
In a group, a line is written before its offset is committed, and the next run goes on from there.

If the output is a file, it is synced to disk before each commit. --tail counts messages before --key or
--filter picks among them. --until waits for a time in the future, which is refused in a group, but not for an
offset beyond the end. In a group, --until-end also waits for the other members. A group that keeps its offsets
in a store of its own is refused.`,
		Example: `  warren consume invoices --until-end
  warren consume invoices --group billing --json
  warren consume invoices --from 1h --until 15m --key acme
  warren consume invoices --key-header account --key acme
  warren consume invoices --tail 10 --until-end`,
		Args: cli.Arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch given := cmd.Flags().Changed; {
			case given("group") && cfg.Group == "":
				return cli.Usagef("--group is empty")
			case given("max") && cfg.MaxMessages < 1:
				return cli.Usagef("--max is %d; use 1 or more", cfg.MaxMessages)
			case tail < 0:
				return cli.Usagef("--tail is %d; use 0 or more", tail)
			case until.ahead() && cfg.Group != "":
				return cli.Usagef("--until is in the future, and a group would commit past it: run this after that time, or without --group")
			case given("tail"):
				cfg.Start = consumer.Tail(tail)
			}
			if cmd.Flags().Changed("key") {
				cfg.Match = search.match
			}
			p := &linePrinter{out: a.Output(), format: appendBody}
			if asJSON {
				p.format = appendJSON
			}
			cfg.Stream = args[0]
			ctx := cmd.Context()
			stopWarning := a.warnIfVain(ctx, &search, cfg.KeyFrom)
			err := a.WithCluster(ctx, func(cluster *superstream.Cluster) error { return a.consume(ctx, cluster, cfg, until, p) })
			stopWarning()
			if ends := cfg.StopAtEnd || cfg.MaxMessages > 0 || cmd.Flags().Changed("until"); ends && cli.Stopped(ctx, err) {
				return cli.Interrupted(cli.Counted(p.printed.Load(), "message"))
			}
			return cli.UnlessStopped(ctx, err)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Group, "group", "", "share the partitions with the members of `GROUP`, and keep its offsets")
	flags.Var((*position)(&cfg.Start), "from", "first, last, next, an offset, an RFC 3339 time, or a duration ago; a group's stored offset wins")
	flags.BoolVar(&cfg.StopAtEnd, "until-end", false, "stop after the messages that existed at the start")
	flags.Int64Var(&tail, "tail", 0, "start at each partition's last `N` messages")
	flags.Var(&until, "until", "stop after the messages at an offset, an RFC 3339 time, or a duration ago")
	flags.StringVar(&search.want, "key", "", "print only messages with this `KEY`")
	bindKeyFrom(cmd, &cfg.KeyFrom)
	bindBadMessage(cmd, &cfg.OnFailure, "bytes that are not AMQP 1.0")
	flags.Int64Var(&cfg.MaxMessages, "max", 0, "stop after `N` messages")
	flags.BoolVar(&asJSON, "json", false, "print a JSON object with the partition, offset, timestamp, key, body and properties")
	flags.StringArrayVar(&cfg.Partitions, "partition", nil, "read only partition `P`, such as invoices-0 or 0; may be repeated")
	flags.StringArrayVar(&cfg.Filter, "filter", nil, "print only messages with this filter `VALUE`; may be repeated")
	cmd.MarkFlagsMutuallyExclusive("from", "tail")
	_ = cmd.RegisterFlagCompletionFunc("from", cobra.FixedCompletions([]string{"first", "last", "next"}, cobra.ShellCompDirectiveNoFileComp))
	return a.Monitored(cmd)
}

func (a *app) consume(ctx context.Context, cluster *superstream.Cluster, cfg consumer.Config, until end, p *linePrinter) error {
	if err := completePartitions(ctx, cluster, &cfg); err != nil {
		return err
	}
	if err := cmp.Or(refuseDate(ctx, cluster, cfg.Stream, "--from", cfg.Start), refuseDate(ctx, cluster, cfg.Stream, "--until", until.at)); err != nil {
		return err
	}
	if cfg.Group != "" {
		if err := refuseGroupWithStore(ctx, cluster, cfg); err != nil {
			return err
		}
		cfg.BeforeCommit = func(context.Context, string, int64) error { return a.SyncOutput() }
		assigned := a.logOwnership("partition assigned")
		cfg.OnAssigned = func(ctx context.Context, e superstream.PartitionEvent) error { assigned(ctx, e); return nil }
		cfg.OnRevoked = a.logOwnership("partition revoked")
		defer a.Telemetry.ObserveLag(cluster, cfg)()
	}
	follow := until.limit(&cfg)
	a.Telemetry.Consumer(&cfg)
	c, err := consumer.New(cluster, cfg)
	if err != nil {
		return err
	}
	a.Healthy(func() error { return reached(c.Status()) })
	if !a.Output().Terminal { // where the two would be mixed
		defer a.Progress("printed", p.printed.Load)()
	}
	run := func(ctx context.Context) error { return p.run(ctx, c) }
	if follow {
		return until.follow(ctx, cluster, c, run)
	}
	return run(ctx)
}

// bookmarkPatience is how long a partition that is down may hold up the start of the others.
const bookmarkPatience = 2 * time.Second

// refuseGroupWithStore keeps the command out of a group whose offsets it cannot read. It would
// take partitions from the members, start them afresh, and write over the group's bookmarks.
func refuseGroupWithStore(ctx context.Context, cluster *superstream.Cluster, cfg consumer.Config) error {
	stream, err := topology.Discover(ctx, cluster, cfg.Stream)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, bookmarkPatience)
	defer cancel()
	return cmp.Or(inParallel(stream.Names(), func(partition string) error {
		// The consumer waits for a partition that cannot be asked, or says what is wrong with it.
		bookmark, found, err := notebook.In(cluster, partition).Get(ctx, note.Bookmark(cfg.Group))
		if err == nil && found && progress.Parse(bookmark).InStore {
			return fmt.Errorf("group %q keeps its offsets in a store of its own, such as PostgreSQL, which this command cannot read: "+
				"leave out --group or name another; if the group has given up that store, first run warren group forget", cfg.Group)
		}
		return nil
	})...)
}

func (a *app) logOwnership(change string) func(context.Context, superstream.PartitionEvent) {
	return func(ctx context.Context, e superstream.PartitionEvent) {
		a.Log.InfoContext(ctx, change, "partition", e.Partition, "group", e.Group, "offset", e.Offset)
	}
}

// reached is a consumer's health. A member that owns nothing is healthy.
func reached(partitions []consumer.PartitionStatus) error {
	if len(partitions) == 0 {
		return errors.New("starting")
	}
	for _, s := range partitions {
		if !s.Connected {
			return errors.Join(fmt.Errorf("%s is not connected", s.Partition), s.Err)
		}
	}
	return nil
}

// writeSize is about the most that is formatted before it is written.
const writeSize = 256 << 10

// linePrinter writes each batch before its handler returns, so nothing is ever
// held back, and a commit cannot pass the output. Partitions format in parallel.
type linePrinter struct {
	format  format
	buffers sync.Pool // of *[]byte
	printed atomic.Int64
	failure atomic.Pointer[error] // the first

	mu  sync.Mutex
	out io.Writer
}

// run prints until the consumer stops. A failure to print is no message's fault, so it
// is marked as the kind of error that no policy skips.
func (p *linePrinter) run(ctx context.Context, c *consumer.Consumer) error {
	err := c.RunBatch(ctx, func(_ context.Context, batch []superstream.Delivery) error {
		if err := p.print(batch); err != nil {
			p.failure.CompareAndSwap(nil, &err)
			return superstream.ErrConfig
		}
		return nil
	})
	switch failure := p.failure.Load(); {
	case failure != nil:
		return *failure
	case errors.Is(err, superstream.ErrMalformed):
		return fmt.Errorf("%w; --on-bad-message skip reads past it", err)
	}
	return err
}

func (p *linePrinter) print(batch []superstream.Delivery) error {
	buf, _ := p.buffers.Get().(*[]byte)
	if buf == nil {
		buf = new([]byte)
	}
	defer p.buffers.Put(buf)
	text := (*buf)[:0]
	for i := range batch {
		longer, err := p.format(text, &batch[i])
		if err != nil {
			return errors.Join(fmt.Errorf("print offset %d: %w", batch[i].Offset, err), p.write(text))
		}
		text = longer
		text = append(text, '\n')
		if len(text) >= writeSize || i == len(batch)-1 {
			if err := p.write(text); err != nil {
				return err
			}
			text = text[:0]
		}
	}
	*buf = text
	p.printed.Add(int64(len(batch)))
	return nil
}

func (p *linePrinter) write(text []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := p.out.Write(text)
	return err
}
