package streams

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/notebook"
	"github.com/warren/warren/internal/placement"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// production is a run of warren produce.
type production struct {
	cfg         producer.Config
	keyer       cli.Keyer // nil: no keys
	fromJSON    bool      // the lines are those of consume --json
	headers     map[string]any
	filterValue string
	keying      string // the flags that decide a line's key
	routing     string
	skipped     atomic.Int64
	origin      string // the partition that the line in hand was printed from
}

func (a *app) produceCommand() *cobra.Command {
	var (
		p                     production
		separator, field, key string
		headers               []string
	)
	cmd := &cobra.Command{
		Use:   "produce NAME [FILE]",
		Short: "Send each line of a file, or of standard input, as a message",
		Long: `Send each line of FILE, or of standard input, as a message, as the lines arrive.
It exits 0 only when all are confirmed. Messages without a key are spread evenly.

A bad line stops the command with its number, after the earlier lines are confirmed. The input is UTF-8, or
UTF-16 with a byte-order mark. CRLF line ends, blank lines and a missing last newline change nothing. Bodies in
other encodings pass unchanged, but keys and JSON must be Unicode. A line may have 16 MiB, and its message must
fit the broker's frame.

--name needs a key, or a stream with one partition. It notes the count and the checksum of the lines in the
stream, and refuses a later run unless its input begins with those lines and it has the same flags for keys and
routing. To check piped input, it keeps those lines in a temporary file.`,
		Example: `  warren produce invoices invoices.jsonl --key-field customer.id
  echo 'acme:hello' | warren produce invoices --key-separator :
  warren produce invoices export.jsonl --key-field id --name nightly   # safe to run again
  warren produce invoices backup.jsonl --json   # what consume --json printed`,
		Args: cli.Arguments("NAME", "[FILE]"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			switch given := cmd.Flags().Changed; {
			case given("key-separator"):
				p.keyer, err = keyBefore(separator)
			case given("key-field"):
				p.keyer, err = cli.KeyInJSON(field)
			case given("key"):
				p.keyer = func(line []byte) (string, []byte, error) { return key, line, nil }
			}
			if err != nil {
				return err
			}
			p.headers, err = parseHeaders(headers)
			if err != nil {
				return err
			}
			p.keying = fmt.Sprintf("%q %q %q %t", separator, field, key, p.fromJSON)
			_, err = parseRouting(p.routing)
			switch {
			case err != nil:
				return err
			case cmd.Flags().Changed("name") && p.cfg.Name == "":
				return cli.Usagef("--name is empty")
			case p.filterValue != "" && (p.cfg.SubEntrySize > 0 || p.cfg.Compression != producer.NoCompression):
				return cli.Usagef("--filter-value cannot be used with --compression or --sub-entry-size: the broker does not filter sub-entries")
			case p.routing == "key" && !p.keyed():
				return cli.Usagef("--routing key needs a key: --key-separator, --key-field or --key")
			}
			p.cfg.Stream = args[0]
			return a.produce(cmd.Context(), &p, args[1:])
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&separator, "key-separator", "", "the key is the text before the first `SEP`, and the body the text after it; \\t is a tab")
	flags.StringVar(&field, "key-field", "", "the line is JSON, and the key is at `PATH`, such as customer.id")
	flags.StringVar(&key, "key", "", "give every message this `KEY`")
	flags.BoolVar(&p.fromJSON, "json", false, "the lines are what consume --json prints: keep each key, body, filter value and property")
	flags.StringArrayVar(&headers, "header", nil, "give every message the header `NAME=VALUE`; may be repeated")
	flags.BoolVar(&p.cfg.NoDeduplication, "no-deduplication", false, "send under no name, so that short runs do not push others' names out; a resend may be stored twice")
	bindRouting(cmd, &p.routing, "as NAME was created")
	flags.StringVar(&p.cfg.Name, "name", "", "as `PRODUCER`, go on with the input that an earlier run with this name began")
	flags.TextVar(&p.cfg.Compression, "compression", producer.NoCompression, "`CODEC`: none, gzip, snappy, lz4 or zstd; AMQP consumers skip compressed messages")
	flags.IntVar(&p.cfg.SubEntrySize, "sub-entry-size", 0, "pack up to `N` messages into an entry, which is much faster (default 100 with --compression)")
	flags.StringVar(&p.filterValue, "filter-value", "", "give every message this `VALUE`, for consume --filter")
	flags.Var((*cli.Span)(&p.cfg.DeliveryTimeout), "delivery-timeout", "fail if a message is not confirmed within this (default 2m)")
	cmd.MarkFlagsMutuallyExclusive("key-separator", "key-field", "key", "json")
	cmd.MarkFlagsMutuallyExclusive("name", "no-deduplication")
	_ = cmd.RegisterFlagCompletionFunc("compression", cobra.FixedCompletions([]string{"none", "gzip", "snappy", "lz4", "zstd"}, cobra.ShellCompDirectiveNoFileComp))
	return a.Monitored(cmd)
}

func (p *production) keyed() bool { return p.keyer != nil || p.fromJSON }

func bindRouting(cmd *cobra.Command, routing *string, byDefault string) {
	cmd.Flags().StringVar(routing, "routing", "", "`HOW` a key picks a partition: hash, or key for those bound with it (default: "+byDefault+")")
	_ = cmd.RegisterFlagCompletionFunc("routing", cobra.FixedCompletions([]string{"hash", "key"}, cobra.ShellCompDirectiveNoFileComp))
}

func parseRouting(routing string) (partition.Strategy, error) {
	switch routing {
	case "":
		return nil, nil
	case "hash":
		return partition.Hash(), nil
	case "key":
		return partition.BindingKey(), nil
	}
	return nil, cli.Usagef("--routing is %q; use hash or key", routing)
}

func parseHeaders(flags []string) (map[string]any, error) {
	headers := map[string]any{}
	for _, flag := range flags {
		name, value, found := strings.Cut(flag, "=")
		switch {
		case !found || name == "" || !utf8.ValidString(flag):
			return nil, cli.Usagef("--header is %q; use NAME=VALUE, in UTF-8", flag)
		case headers[name] != nil:
			return nil, cli.Usagef("--header gives %q twice, and a message has one value for each name", name)
		}
		headers[name] = value
	}
	return headers, nil
}

func keyBefore(separator string) (cli.Keyer, error) {
	if separator == "" {
		return nil, cli.Usagef("--key-separator is empty")
	}
	if separator == `\t` {
		separator = "\t"
	}
	sep := []byte(separator)
	return func(line []byte) (string, []byte, error) {
		key, body, found := bytes.Cut(line, sep)
		switch {
		case !found:
			return "", nil, fmt.Errorf("there is no key separator %q in %.40q", separator, line)
		case !utf8.Valid(key): // other clients would hash other bytes for it
			return "", nil, fmt.Errorf("the key %.40q is not UTF-8; save the file as UTF-8", key)
		}
		return string(key), body, nil
	}, nil
}

func (a *app) produce(ctx context.Context, p *production, file []string) error {
	in, err := a.OpenInput(ctx, file)
	if err != nil {
		return err
	}
	defer in.Close()
	return a.WithCluster(ctx, func(cluster *superstream.Cluster) error {
		stream, err := topology.Discover(ctx, cluster, p.cfg.Stream)
		if err != nil {
			return err
		}
		if n := len(stream.Partitions); p.cfg.Name != "" && !p.keyed() && n > 1 {
			return cli.Usagef("--name needs a key, so that a line goes to the same one of the %d partitions each time: use --key-separator, --key-field or --key", n)
		}
		var load *namedLoad
		if p.cfg.Name != "" {
			load = &namedLoad{name: p.cfg.Name, cluster: cluster, body: p.bodyOf, notes: notebook.Of(cluster, stream), patience: cmp.Or(p.cfg.DeliveryTimeout, 2*time.Minute)}
		}
		byKey, err := p.chooseRouting(ctx, cluster, stream, load)
		if err != nil {
			return err
		}
		out, err := producer.New(ctx, cluster, p.cfg)
		if err != nil {
			return err
		}
		// What has been read is delivered, signal or not.
		sending := context.WithoutCancel(ctx)
		if load != nil {
			if err := load.resume(ctx, in, p.keying, byKey, out.Status()); err != nil {
				_ = out.Close(sending) // nothing was sent
				return err
			}
			if load.unchecked {
				a.Log.Warn("the name has stored messages that cannot be compared with this input, which is taken to be the same", "name", load.name)
			}
		}
		defer a.Telemetry.ObserveProducer(p.cfg.Stream, out)()
		a.Healthy(func() error {
			for _, s := range out.Status() {
				if !s.Connected {
					return errors.Join(fmt.Errorf("%s is not connected", s.Partition), s.Err)
				}
			}
			return nil
		})
		began, stopProgress := time.Now(), a.Progress("confirmed", in.Confirmed.Load)
		if send := p.sender(sending, in, out); load != nil {
			err = load.send(sending, in, send)
		} else {
			err = in.Each(send)
		}
		err = errors.Join(err, out.Close(sending))
		stopProgress()

		summary := fmt.Sprintf("%s confirmed in %.1f s", cli.Counted(in.Confirmed.Load(), "message"), time.Since(began).Seconds())
		if n := p.skipped.Load(); n > 0 {
			summary += fmt.Sprintf("; %s skipped, which %s had stored before", cli.Commas(n), p.cfg.Name)
		}
		a.Notef("%s", summary)
		if failure := in.Failure(); failure != nil {
			err = errors.Join(fmt.Errorf("%s not confirmed: %w", cli.Counted(in.Failed.Load(), "message"), failure), err)
		}
		return err
	})
}

// chooseRouting sets the producer's routing, and reports whether that is by binding key.
func (p *production) chooseRouting(ctx context.Context, cluster *superstream.Cluster, stream topology.Stream, load *namedLoad) (byKey bool, err error) {
	byKey = p.routing == "key"
	if p.routing == "" && p.keyed() {
		byKey, err = topology.RoutesByKey(ctx, cluster, stream)
	}
	if !byKey && !p.fromJSON { // The default, which the producer does faster than one that it is given.
		return false, err
	}
	spread := partition.Hash()
	p.cfg.Routing = func(ctx context.Context, msg superstream.Message, layout partition.Layout) ([]int, error) {
		hashedBefore := p.routing == "" && load != nil && msg.Sequence <= load.unnoted
		switch {
		case byKey && !hashedBefore:
			indexes, err := placement.ByKey(ctx, &msg, p.origin, layout)
			// A name cannot change its routing once it has sent a line by binding key.
			if errors.Is(err, partition.ErrUnroutable) && (load == nil || msg.Sequence == load.unnoted+1) {
				err = fmt.Errorf("%w, or give --routing hash", err)
			}
			return indexes, err
		case p.origin == "":
			return spread(ctx, msg, layout)
		}
		return placement.ByHash(&msg, p.origin, len(layout.Partitions())), nil
	}
	return byKey, err
}

// sender returns the function that sends a line.
func (p *production) sender(ctx context.Context, in *cli.Input, out *producer.Producer) func(cli.Line) error {
	settle := func(r producer.Result) {
		switch {
		case r.Err != nil:
			in.Fail(r.Err)
		case r.Duplicate:
			p.skipped.Add(1)
		default:
			in.Confirmed.Add(1)
		}
	}
	msg := superstream.Message{HasKey: p.keyer != nil, FilterValue: p.filterValue}
	if len(p.headers) > 0 {
		msg.Properties = &superstream.Properties{Headers: p.headers}
	}
	return func(line cli.Line) (err error) {
		// Messages are counted, not lines, so that blank ones change nothing.
		msg.Body = line.Text
		if p.cfg.Name != "" {
			msg.Sequence++
		}
		if p.keyer != nil {
			msg.Key, msg.Body, err = p.keyer(line.Text)
		} else if p.fromJSON {
			msg, err = p.restore(line.Text, msg.Sequence)
		}
		if err == nil {
			err = out.SendAsync(ctx, msg, settle)
		}
		return line.Explain(err)
	}
}

// bodyOf gives the body of a line's message, or nil for a bad line.
func (p *production) bodyOf(line []byte) []byte {
	if p.keyer != nil {
		_, line, _ = p.keyer(line)
	} else if p.fromJSON {
		msg, _, _ := parseLine(line)
		line = msg.Body
	}
	return line
}

// restore reads a line of consume --json. The flags' headers and filter value replace its own.
func (p *production) restore(line []byte, sequence uint64) (superstream.Message, error) {
	msg, origin, err := parseLine(line)
	p.origin = origin
	msg.Sequence, msg.FilterValue = sequence, cmp.Or(p.filterValue, msg.FilterValue)
	if len(p.headers) > 0 {
		msg.Properties = cmp.Or(msg.Properties, new(superstream.Properties))
		headers := map[string]any{}
		maps.Copy(headers, msg.Properties.Headers)
		maps.Copy(headers, p.headers)
		msg.Properties.Headers = headers
	}
	return msg, err
}
