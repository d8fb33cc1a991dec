package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/buildinfo"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

type verdict string

const (
	verdictOK   verdict = "ok"
	verdictWarn verdict = "warn"
	verdictFail verdict = "fail"
	verdictSkip verdict = "skip"
)

// finding is a line of doctor --json.
type finding struct {
	Check   string  `json:"check"`
	Subject string  `json:"subject,omitempty"`
	Verdict verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	Remedy  string  `json:"remedy,omitempty"`
}

// doctor examines a cluster, and stores nothing in it.
type doctor struct {
	cfg      superstream.Config
	out      io.Writer
	asJSON   bool
	failures int
	err      error // of writing
}

func (a *app) doctorCommand() *cobra.Command {
	var (
		d       doctor
		timeout = 5 * time.Second
	)
	cmd := &cobra.Command{
		Use:   "doctor [NAME]",
		Short: "Check the broker and a super stream, and say how to mend what is wrong",
		Long: `Check the stream plugin, the log-in and the broker's version. Given a stream's name, also check each
partition's leader, the addresses that its nodes advertise, and the permissions to read and write it.
Nothing is stored or changed. It exits 1 if a check fails.`,
		Example: "  warren doctor invoices",
		Args:    cli.Arguments("[NAME]"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			d.cfg, err = a.StreamConfig()
			if err != nil {
				return err
			}
			d.out, d.cfg.Timeout, d.cfg.Logger = a.Output(), timeout, slog.New(slog.DiscardHandler)
			if err := d.examine(cmd.Context(), args); err != nil {
				return cli.Usage(err)
			}
			if d.failures == 0 && a.HasManagement() {
				d.examineGroups(cmd.Context(), a, cmp.Or(args...))
			}
			if d.failures > 0 && cmd.Context().Err() == nil {
				return fmt.Errorf("%s failed", cli.Counted(int64(d.failures), "check"))
			}
			return cmp.Or(cmd.Context().Err(), d.err)
		},
	}
	cmd.Flags().BoolVar(&d.asJSON, "json", false, "print a JSON object for each check")
	cmd.Flags().Var((*cli.Span)(&timeout), "timeout", "how long to wait for each answer")
	return cmd
}

func (d *doctor) report(f finding) {
	if f.Verdict == verdictFail {
		d.failures++
	}
	f.Detail = cli.HidePasswords(f.Detail)
	if d.asJSON {
		d.err = cmp.Or(d.err, cli.WriteJSONLines(d.out, []finding{f}))
		return
	}
	if f.Subject != "" {
		f.Detail = f.Subject + ": " + f.Detail
	}
	line := fmt.Sprintf("%-5s %-8s %s\n", f.Verdict, f.Check, cli.Safe(f.Detail))
	if f.Remedy != "" {
		line += fmt.Sprintf("%-14s -> %s\n", "", cli.Safe(f.Remedy))
	}
	_, err := io.WriteString(d.out, line)
	d.err = cmp.Or(d.err, err)
}

// examine returns an error only for settings that cannot be used.
func (d *doctor) examine(ctx context.Context, name []string) error {
	// This judges the URLs as a whole, as every other command does.
	cluster, err := superstream.Connect(ctx, d.cfg)
	if errors.Is(err, superstream.ErrConfig) {
		return err
	} else if err == nil {
		defer cluster.Close()
	}
	var seeds []string
	for _, text := range d.cfg.URLs {
		u, _ := url.Parse(text) // it has been parsed before
		seeds = append(seeds, u.Host)
	}
	var versions []string
	for _, v := range d.visit(ctx, seeds) {
		if v.err != nil {
			d.report(finding{"connect", v.address, verdictFail, v.err.Error(), connectRemedy(v.err)})
			continue
		}
		d.report(finding{"connect", v.address, verdictOK, "the stream plugin answers, and accepts the user and the virtual host", ""})
		versions = append(versions, v.version)
	}
	for _, version := range slices.Compact(slices.Sorted(slices.Values(versions))) {
		d.report(judgeVersion(version))
	}
	switch {
	case err != nil && d.failures == 0:
		d.report(finding{"connect", "", verdictFail, err.Error(), connectRemedy(err)})
	case err != nil:
	case len(name) == 0:
		d.report(finding{"stream", "", verdictSkip, "give a stream's name to check its leaders, addresses and permissions", ""})
	default:
		d.examineStream(ctx, cluster, name[0])
	}
	return nil
}

type visit struct {
	address, version string
	err              error
}

// visit logs in at each address by itself, with the first URL's account.
func (d *doctor) visit(ctx context.Context, addresses []string) []visit {
	return inParallel(addresses, func(address string) visit {
		cfg := d.cfg
		u, _ := url.Parse(cfg.URLs[0]) // it has been parsed before
		u.Host = address
		cfg.URLs = []string{u.String()}
		cluster, err := superstream.Connect(ctx, cfg)
		if err != nil {
			return visit{address, "", err}
		}
		defer cluster.Close()
		version, err := cluster.Ping(ctx)
		return visit{address, version, err}
	})
}

func inParallel[In, Out any](inputs []In, f func(In) Out) []Out {
	results := make([]Out, len(inputs))
	var group errgroup.Group
	group.SetLimit(16)
	for i, in := range inputs {
		group.Go(func() error {
			results[i] = f(in)
			return nil
		})
	}
	_ = group.Wait()
	return results
}

// connectRemedy adds to the advice that most errors hold.
func connectRemedy(err error) string {
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return "if the broker is up, run: rabbitmq-plugins enable rabbitmq_stream (its port is 5552, which a container must publish)"
	case errors.Is(err, superstream.ErrAuth):
		return "rabbitmqctl list_users shows the users; --password-file takes a password that needs no escaping"
	case errors.Is(err, superstream.ErrAccessRefused):
		return "rabbitmqctl list_user_permissions USER shows the user's virtual hosts"
	default:
		return ""
	}
}

func judgeVersion(version string) finding {
	if buildinfo.Older(version, 3, 13) {
		return finding{"version", "", verdictFail, "RabbitMQ " + version + " can neither create super streams for a client nor filter", "upgrade to 3.13 or later"}
	}
	return finding{"version", "", verdictOK, "RabbitMQ " + version, ""}
}

func (d *doctor) examineStream(ctx context.Context, cluster *superstream.Cluster, name string) {
	limited, cancel := context.WithTimeout(ctx, d.cfg.Timeout)
	defer cancel()
	stream, err := topology.Discover(limited, cluster, name)
	if err != nil {
		f := finding{"stream", name, verdictFail, err.Error(), ""}
		if errors.Is(err, superstream.ErrNotFound) {
			f.Remedy = "warren topology create NAME --partitions N makes one"
		}
		d.report(f)
		return
	}
	d.report(finding{"stream", name, verdictOK, cli.Counted(int64(len(stream.Partitions)), "partition"), ""})
	d.examineBindings(limited, cluster, stream)
	before := d.failures
	var nodes, seen []string
	for _, p := range stream.Partitions {
		if slices.Contains(seen, p.Name) {
			d.report(finding{"stream", p.Name, verdictWarn, "it is bound more than once, so hashing gives it more keys than the others", "remove a binding, unless producers route by binding key"})
			continue
		}
		d.report(d.judgeLeader(p))
		seen, nodes = append(seen, p.Name), append(append(nodes, p.Leader), p.Replicas...)
	}
	d.examineAddresses(ctx, slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(nodes))), func(node string) bool { return node == "" }))
	if d.failures > before {
		d.report(finding{"access", name, verdictSkip, "permissions can be checked once every leader can be reached", ""})
		return
	}
	d.examineAccess(ctx, cluster, name, seen)
}

func (d *doctor) examineBindings(ctx context.Context, cluster *superstream.Cluster, stream topology.Stream) {
	doubtful, err := topology.Doubtful(ctx, cluster, stream)
	if err != nil {
		d.report(finding{"stream", stream.Name, verdictSkip, "its bindings could not be checked: " + err.Error(), ""})
	}
	for _, name := range doubtful {
		d.report(finding{"stream", name, verdictWarn, "it is bound to the exchange and may not be a partition, but every client hashes keys over it and reads it as one",
			"unless it is a partition, unbind it, and fill it with warren copy"})
	}
}

func (d *doctor) judgeLeader(p topology.Partition) finding {
	switch {
	case p.Leader == "":
		return finding{"leader", p.Name, verdictFail, "it has no leader", "start its nodes, since most of them must be up; rabbitmq-streams stream_status shows them"}
	case slices.Contains(p.Replicas, p.Leader):
		return finding{"leader", p.Name, verdictFail, "its leader and a replica both advertise " + p.Leader, "give each node its own stream.advertised_host or stream.advertised_port"}
	case len(p.Replicas) == 0 && len(d.cfg.URLs) > 1:
		return finding{"leader", p.Name, verdictWarn, p.Leader + ", with no replica that is up", "start the other nodes, or run rabbitmq-streams add_replica"}
	default:
		return finding{"leader", p.Name, verdictOK, p.Leader + ", with " + cli.Counted(int64(len(p.Replicas)), "replica"), ""}
	}
}

func (d *doctor) examineAddresses(ctx context.Context, nodes []string) {
	if d.cfg.LoadBalancer {
		d.report(finding{"address", "", verdictSkip, "behind a load balancer, the advertised addresses are not dialled", ""})
		return
	}
	for _, v := range d.visit(ctx, nodes) {
		if v.err != nil {
			d.report(finding{"address", v.address, verdictFail, "a node advertises it, but: " + v.err.Error(),
				"set stream.advertised_host and stream.advertised_port (advertised_tls_host and advertised_tls_port for TLS) to what clients can reach, or use --load-balancer"})
		} else {
			d.report(finding{"address", v.address, verdictOK, "advertised, and reachable", ""})
		}
	}
}

// examineAccess only warns if one permission is missing: many users need one.
func (d *doctor) examineAccess(ctx context.Context, cluster *superstream.Cluster, name string, partitions []string) {
	readErr := cmp.Or(inParallel(partitions, func(partition string) error {
		ctx, cancel := context.WithTimeout(ctx, d.cfg.Timeout)
		defer cancel()
		_, err := topology.Offsets(ctx, cluster, partition)
		return err
	})...)
	p, writeErr := producer.New(ctx, cluster, producer.Config{Stream: name, NoDeduplication: true})
	if writeErr == nil {
		writeErr = p.Close(ctx)
	}
	for _, c := range []struct {
		check, can string
		err, other error
	}{{"read", "consume", readErr, writeErr}, {"write", "publish", writeErr, readErr}} {
		f := finding{c.check, name, verdictOK, "the user may " + c.can + " on every partition", ""}
		if c.err != nil {
			f.Verdict, f.Detail = verdictFail, strings.ReplaceAll(c.err.Error(), "\n", "; ")
			f.Remedy = "rabbitmq-diagnostics alarms shows whether a full disk blocks the node"
		}
		if errors.Is(c.err, superstream.ErrAccessRefused) {
			f.Remedy = "to " + c.can + ", run rabbitmqctl set_permissions with a " + c.check + " pattern that matches the partitions"
			if c.other == nil {
				f.Verdict = verdictWarn
			}
		}
		d.report(f)
	}
}
