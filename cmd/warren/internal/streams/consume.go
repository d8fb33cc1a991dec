package streams

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/superstream"
)

func (a *app) consumeCommand() *cobra.Command {
	var (
		cfg    = consumer.Config{ReuseBuffers: true, BatchSize: 4096}
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "consume NAME",
		Short: "Print each message on a line, alone or as a member of a group",
		Long: `Print each message's body on a line, in order within each partition.
In a group, a line is written before its offset is committed, and the next run goes on from there.`,
		Example: `  warren consume invoices --until-end
  warren consume invoices --group billing --json
  warren consume invoices --from 15m --max 10`,
		Args: cli.Arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch given := cmd.Flags().Changed; {
			case given("group") && cfg.Group == "":
				return cli.Usagef("--group is empty")
			case given("max") && cfg.MaxMessages < 1:
				return cli.Usagef("--max is %d; use 1 or more", cfg.MaxMessages)
			}
			p := &linePrinter{out: a.Output(), format: appendBody}
			if asJSON {
				p.format = appendJSON
			}
			cfg.Stream = args[0]
			ctx := cmd.Context()
			return cli.UnlessStopped(ctx, a.WithCluster(ctx, func(cluster *superstream.Cluster) error { return a.consume(ctx, cluster, cfg, p) }))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Group, "group", "", "share the partitions with the members of `GROUP`, and keep its offsets")
	flags.Var((*position)(&cfg.Start), "from", "first, last, next, an offset, an RFC 3339 time, or a duration ago; a group's stored offset wins")
	flags.BoolVar(&cfg.StopAtEnd, "until-end", false, "stop after the messages that existed at the start")
	flags.Int64Var(&cfg.MaxMessages, "max", 0, "stop after `N` messages")
	flags.BoolVar(&asJSON, "json", false, "print a JSON object with the partition, offset, timestamp, key, body and properties")
	flags.StringArrayVar(&cfg.Partitions, "partition", nil, "read only partition `P`, such as invoices-0 or 0; may be repeated")
	flags.StringArrayVar(&cfg.Filter, "filter", nil, "print only messages with this filter `VALUE`; may be repeated")
	_ = cmd.RegisterFlagCompletionFunc("from", cobra.FixedCompletions([]string{"first", "last", "next"}, cobra.ShellCompDirectiveNoFileComp))
	return a.Monitored(cmd)
}

func (a *app) consume(ctx context.Context, cluster *superstream.Cluster, cfg consumer.Config, p *linePrinter) error {
	if err := completePartitions(ctx, cluster, &cfg); err != nil {
		return err
	}
	if cfg.Group != "" {
		cfg.BeforeCommit = func(context.Context, string, int64) error { return a.SyncOutput() }
		assigned := a.logOwnership("partition assigned")
		cfg.OnAssigned = func(ctx context.Context, e superstream.PartitionEvent) error { assigned(ctx, e); return nil }
		cfg.OnRevoked = a.logOwnership("partition revoked")
		defer a.Telemetry.ObserveLag(cluster, cfg)()
	}
	a.Telemetry.Consumer(&cfg)
	c, err := consumer.New(cluster, cfg)
	if err != nil {
		return err
	}
	a.Healthy(func() error { return reached(c.Status()) })
	if !a.Output().Terminal { // where the two would be mixed
		defer a.Progress("printed", p.printed.Load)()
	}
	return c.RunBatch(ctx, p.print)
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

	mu  sync.Mutex
	out io.Writer
}

func (p *linePrinter) print(_ context.Context, batch []superstream.Delivery) error {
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
