// Package chaos accounts for every message that clients, shovels and pgoffsets
// move under faults.
package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/benchmarks/internal/fault"
	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/internal/rig/workload"
)

// calm is the time from when the clients have resumed to the next fault.
const calm = time.Second

// plainWorkload is the one that the official client can run too.
const plainWorkload = "group"

// crashed marks a fault after which the broker's own coordinator was found dead, so
// that its times are reported apart.
const crashed = " with a coordinator crash"

// chaos runs the clients side by side, each on a super stream of its own, under
// the same faults. Its fields are the flags, and its trials.
type chaos struct {
	seed             uint64
	faults, messages int
	kinds, clients   []string
	settle           time.Duration
	out              string
	routes, busy     bool
	spec             workload.Spec

	trials []*trial
}

// Report is the form of chaos.json.
type Report struct {
	Format  int            `json:"format"`
	Command string         `json:"command"`
	Seed    uint64         `json:"seed"`
	Machine string         `json:"machine"`
	Broker  string         `json:"broker"`
	Faults  []string       `json:"faults"`
	Clients []Outcome      `json:"clients"`
	Routes  []routeOutcome `json:"routes,omitempty"`
}

// Outcome is what became of one client's messages.
type Outcome struct {
	Client string `json:"client"`
	ledger.Verdict
	Exits []string `json:"failed_processes"`
}

// Command returns the chaos command.
func Command() *cobra.Command {
	var (
		c     chaos
		smoke bool
	)
	cmd := &cobra.Command{
		Use:   "chaos",
		Short: "Account for numbered messages on a 3-node cluster under a seeded schedule of faults",
		Long: `Account for numbered messages on a 3-node cluster under a seeded schedule of faults.
It fails if Warren loses, stores twice, reorders, skips or handles twice a message, or gives a partition two owners or none.
Shovels, deduplicating ingestion and pgoffsets run under the same faults. After each, their processes go through a
crash loop and PostgreSQL crashes. It fails if one of them hangs or breaks its promise.`,
		Example: "  go run ./benchmarks chaos --faults 50 --messages 5000000 --out results",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if smoke {
				c.faults, c.messages, c.kinds = 2, 20_000, []string{"cut", "kill"}
				if !cmd.Flags().Changed("clients") {
					c.clients = []string{rig.NameWarren}
				}
			}
			if c.spec.Name != plainWorkload {
				if !cmd.Flags().Changed("clients") {
					c.clients = []string{rig.NameWarren}
				}
				c.routes = c.routes && cmd.Flags().Changed("routes")
			}
			return c.main(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.Uint64Var(&c.seed, "seed", 1, "decides the order of the faults, the partition whose leader or owner each hits, and the workload's variant")
	flags.IntVar(&c.faults, "faults", 10, "number of faults; each takes about 20 seconds")
	flags.IntVar(&c.messages, "messages", 1_000_000, "the first client sends at least this many, spread over the run")
	flags.StringSliceVar(&c.kinds, "kinds", nil, "kinds of fault, of "+fault.Names(c.workloadKinds()...)+"; cut:3 makes cuts three times as frequent (default "+fault.Names()+")")
	flags.StringVar(&c.spec.Name, "workload", plainWorkload, "what runs: "+workload.Names()+"; all but group run on Warren alone, without the routes")
	flags.StringVar(&c.spec.Handler, "handler", workload.MixedHandler, "the pipeline's handler: "+workload.HandlerNames())
	flags.Int64Var(&c.spec.Retain, "retain", 0, "how many bytes each partition of the pipeline keeps (default all)")
	flags.StringSliceVar(&c.clients, "clients", []string{rig.NameWarren, rig.NamePeer}, "the clients")
	flags.DurationVar(&c.settle, "settle", 15*time.Second, "how long the next fault waits for the clients to resume")
	flags.StringVar(&c.out, "out", "", "directory for chaos.json, and for Warren's log of its recoveries")
	flags.BoolVar(&c.routes, "routes", true, "with Warren, also run shovels, ingestion and pgoffsets, which needs PostgreSQL")
	flags.IntVar(&c.spec.Partitions, "partitions", fault.Partitions, "how many the workload's stream has; faults aim at the first six")
	flags.BoolVar(&c.busy, "busy", false, "keep every core busy from the first fault to the last")
	flags.BoolVar(&smoke, "smoke", false, "Warren alone, one cut and one kill")
	return cmd
}

func (c *chaos) main(ctx context.Context, stdout, progress io.Writer) error {
	if c.faults < 1 || c.messages < 1 || c.messages > 1e9 {
		return errors.New("--faults must be above zero, and --messages from 1 to 1,000,000,000")
	}
	if c.spec.Partitions < fault.Partitions || c.spec.Partitions > 200 {
		return fmt.Errorf("--partitions must be from %d to 200", fault.Partitions)
	}
	if len(c.clients) == 0 || slices.ContainsFunc(c.clients, func(name string) bool { return name != rig.NameWarren && name != rig.NamePeer }) {
		return errors.New("--clients must be warren, peer or both")
	}
	faults, err := fault.Schedule(c.seed, c.faults, fault.Partitions, c.kinds, c.workloadKinds()...)
	if err = errors.Join(err, c.checkWorkload(faults), rig.MakeOut(c.out)); err != nil {
		return err
	}
	r, err := c.run(ctx, faults, progress)
	if err != nil {
		return err
	}
	r.Command = fmt.Sprintf("go run ./benchmarks chaos --seed %d --faults %d --messages %d --settle %v --clients %s", c.seed, c.faults, c.messages, c.settle, strings.Join(c.clients, ","))
	if len(c.kinds) > 0 {
		r.Command += " --kinds " + strings.Join(c.kinds, ",")
	}
	if c.spec.Name != plainWorkload {
		r.Command += fmt.Sprintf(" --workload %s --handler %s --retain %d", c.spec.Name, c.spec.Handler, c.spec.Retain)
	}
	if c.spec.Partitions != fault.Partitions || c.busy {
		r.Command += fmt.Sprintf(" --partitions %d --busy=%t", c.spec.Partitions, c.busy)
	}
	if !c.routes {
		r.Command += " --routes=false"
	}
	err = r.table(stdout)
	if c.out != "" {
		err = errors.Join(err, rig.WriteJSON(filepath.Join(c.out, "chaos.json"), r))
	}
	for _, o := range r.Clients {
		if o.Client == rig.NameWarren && (!o.Sound() || len(o.Exits) > 0) {
			err = errors.Join(err, errors.New("a guarantee of Warren's was broken"))
		}
	}
	for _, o := range r.Routes {
		if len(o.Failures) > 0 {
			err = errors.Join(err, fmt.Errorf("%s: %s", o.Route, strings.Join(o.Failures, "; ")))
		}
	}
	return err
}

func (c *chaos) checkWorkload(faults []fault.Fault) error {
	c.spec.Seed = c.seed
	w, err := workload.New(c.spec)
	has := func(kind string) bool {
		return slices.ContainsFunc(faults, func(f fault.Fault) bool { return f.Name == kind })
	}
	switch {
	case err != nil:
		return err
	case c.spec.Name != plainWorkload && slices.Contains(c.clients, rig.NamePeer):
		return errors.New("the peer can run only --workload group")
	case has(growSource) && w.Steady, has(growOutput) && !w.Rules.Pipeline:
		return errors.New("the fault grow needs --workload growth, pipeline or state, and grow-output needs pipeline or state")
	}
	return nil
}

func (c *chaos) run(ctx context.Context, faults []fault.Fault, progress io.Writer) (r Report, err error) {
	var expected time.Duration
	for _, f := range faults {
		expected += f.About + calm
	}
	rate := 1 + int(float64(c.messages)/expected.Seconds())
	fmt.Fprintf(progress, "starting 3 nodes; %d messages a second for at least %v\n", rate, expected)
	b, err := brokertest.Start(ctx, fault.Cluster)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	r = Report{Format: report.Format, Seed: c.seed, Machine: rig.Machine(), Broker: "RabbitMQ " + b.Version()}

	// The sources must outlast the faults, and the crash loops between them.
	routed := &convoy{
		Stage:    &rig.Stage{Broker: b, Job: rig.Job{URLs: b.URLs(), Log: rig.LogIn(c.out, "chaos.log")}},
		messages: routeRate * (int(2*expected.Seconds()) + 15*len(faults)),
	}
	defer func() { err = errors.Join(err, routed.Strike(ctx)) }()
	if c.routes && slices.Contains(c.clients, rig.NameWarren) {
		if err := routed.start(ctx); err != nil {
			return r, err
		}
	}

	defer func() {
		for _, t := range c.trials {
			err = errors.Join(err, t.Strike(ctx))
		}
	}()
	for _, name := range c.clients {
		t := &trial{Stage: &rig.Stage{Broker: b, Job: rig.Job{Contender: name, Name: name, URLs: b.URLs(), Rate: rate, Workload: c.spec, Log: rig.LogIn(c.out, "chaos.log")}}}
		c.trials = append(c.trials, t)
		began := time.Now()
		if err := t.start(ctx); err != nil {
			return r, err
		}
		if !rig.Until(ctx, fault.DrainTime, func() bool { return t.flowing(began) }) {
			return r, fmt.Errorf("before any fault, %s is not publishing and handling on every partition; failed processes: %q", name, t.failures())
		}
	}

	busy, rest := context.WithCancel(ctx)
	defer rest()
	if c.busy {
		occupy(busy)
	}
	var inflicted []ledger.Fault
	live := c.trials
	for i, f := range faults {
		leader, err := fault.LeaderOf(ctx, c.trials[0].Stage, f.Partition)
		if err != nil {
			return r, err
		}
		if proxy := routed.amqp[leader.Node]; proxy != nil {
			leader.Proxies = append(leader.Proxies, proxy)
		}
		fmt.Fprintf(progress, "[%d/%d] %s %s at %s", i+1, len(faults), f.Name, leader.Name, time.Now().Format(time.TimeOnly))
		inflicted, r.Faults = append(inflicted, ledger.Fault{Kind: f.Name, At: time.Now().UnixNano()}), append(r.Faults, f.Name)
		began, revived := time.Now(), 0
		leader.Revived = &revived
		if err := f.Inflict(ctx, leader); err != nil {
			return r, err
		}
		fmt.Fprintf(progress, ", mended in %.0f s", time.Since(began).Seconds())
		if revived > 0 {
			fmt.Fprint(progress, "; the broker's stream coordinator had crashed, and was started again")
			inflicted[i].Kind += crashed
			r.Faults[i] += crashed
		}
		mended := time.Now().Add(100 * time.Millisecond) // past what was in flight
		stuck := func(t *trial) bool { return !t.flowing(mended) }
		rig.Until(ctx, c.settle, func() bool { return !slices.ContainsFunc(live, stuck) })
		if err := rig.Sleep(ctx, calm); err != nil {
			return r, err
		}
		// Waiting for a client that an earlier fault has stuck would be in vain.
		live = slices.DeleteFunc(slices.Clone(c.trials), stuck)
		for _, t := range c.trials {
			if stuck(t) {
				fmt.Fprintf(progress, "; %s is not publishing on %v, nor handling on %v", t.Contender, t.without(ledger.Confirmed, mended), t.without(ledger.Handled, mended))
			}
		}
		fmt.Fprintln(progress)
		if err := c.trials[0].restartSenders(ctx); err != nil {
			return r, err
		}
		if err := routed.afterFault(ctx, f.Name); err != nil {
			return r, err
		}
	}
	rest()
	rig.Until(ctx, expected, func() bool {
		return c.trials[0].sentSoFar() >= c.messages || !c.trials[0].flowing(time.Now().Add(-c.settle))
	})

	fmt.Fprintln(progress, "draining and checking")
	r.Clients = make([]Outcome, len(c.trials))
	var group errgroup.Group
	for i, t := range c.trials {
		group.Go(func() error {
			verdict, err := t.conclude(ctx, inflicted)
			r.Clients[i] = Outcome{t.Contender, verdict, t.failures()}
			return err
		})
	}
	group.Go(func() (err error) {
		r.Routes, err = routed.conclude(ctx)
		return err
	})
	err = group.Wait()
	return r, err
}

func (t *trial) failures() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.exits)
}
