package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/benchmarks/internal/fault"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/internal/rig/workload"
)

// defaults undoes the settings in which test brokers differ from RabbitMQ's own.
var defaults = []string{"net_ticktime = 60", "collect_statistics_interval = 5000"}

// groups measures what a group promises. Its fields are the flags, and what the rows share.
type groups struct {
	rows    []string
	starts  int
	log     string
	release string

	out     io.Writer
	scratch string // a directory
	broker  *brokertest.Broker
	missed  int
}

// groupRow is a measurement. Those with the same cluster number share a cluster.
type groupRow struct {
	name    string
	cluster int
	run     func(*groups, context.Context) error
}

// clusterNodes is the size of each cluster. The idle row compares one node with itself.
var clusterNodes = []int{3, 3, 1}

var groupRows = []groupRow{
	{"starts", 0, withCrew(12, (*groups).evenStarts)},
	{"moves", 0, withCrew(120, (*groups).fewMoves)},
	{"cuts", 0, withCrew(120, (*groups).busyCuts)},
	{"deploy", 0, withCrew(64, (*groups).deploy)},
	{"official", 0, withCrew(8, (*groups).besideThePeer)},
	{"official-narrow", 0, withCrew(4, (*groups).besideThePeer)}, // As many partitions as there are members.
	{"release", 0, withCrew(8, (*groups).besideARelease)},
	{"member", 0, (*groups).memberKilled},
	{"nodes", 0, (*groups).nodeFaults},
	{"member-and-node", 0, (*groups).memberAndNodeKilled},
	{"restart", 0, withCrew(12, (*groups).evenAfterFaults)},
	{"freeze", 0, (*groups).nodeFrozen},
	{"wide", 1, withCrew(1000, (*groups).wide)},
	{"idle", 2, withCrew(100, (*groups).idle)},
}

// PromisesCommand returns the command that measures what groups promise.
func PromisesCommand() *cobra.Command {
	var (
		g     groups
		names []string
	)
	for _, row := range groupRows {
		names = append(names, row.name)
	}
	cmd := &cobra.Command{
		Use:   "promises",
		Short: "Measure each promise of a group on brokers with default settings",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if i := slices.IndexFunc(g.rows, func(name string) bool { return !slices.Contains(names, name) }); i >= 0 {
				return fmt.Errorf("--rows has %q; the rows are %s", g.rows[i], strings.Join(names, ","))
			}
			scratch, err := os.MkdirTemp("", "warren-promises")
			if err != nil {
				return err
			}
			g.out, g.scratch = cmd.OutOrStdout(), scratch
			for cluster := range clusterNodes {
				err = errors.Join(err, g.on(cmd.Context(), cluster))
			}
			return errors.Join(err, os.RemoveAll(scratch), g.verdict())
		},
	}
	cmd.Flags().StringSliceVar(&g.rows, "rows", names, "the rows to run")
	cmd.Flags().IntVar(&g.starts, "starts", 20, "how many times six members start at one instant")
	cmd.Flags().StringVar(&g.release, "release", "ef6c2dc", "the git revision whose members the row release upgrades")
	cmd.Flags().StringVar(&g.log, "log", "", "file for Warren's log of its recoveries")
	return cmd
}

// on runs a cluster's rows.
func (g *groups) on(ctx context.Context, cluster int) (err error) {
	nodes := clusterNodes[cluster]
	rows := slices.DeleteFunc(slices.Clone(groupRows), func(r groupRow) bool { return r.cluster != cluster || !slices.Contains(g.rows, r.name) })
	if len(rows) == 0 {
		return nil
	}
	if g.broker, err = brokertest.Start(ctx, brokertest.Config{Nodes: nodes, Proxied: cluster == 0, Conf: defaults}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.broker.Close()) }()
	fmt.Fprintf(g.out, "%d nodes of RabbitMQ %s; %s\n", nodes, g.broker.Version(), rig.Machine())
	for _, row := range rows {
		if err := row.run(g, ctx); err != nil {
			return fmt.Errorf("%s: %w", row.name, err)
		}
	}
	return nil
}

func (g *groups) report(held bool, format string, args ...any) {
	word := "held  "
	if !held {
		word = "MISSED"
		g.missed++
	}
	fmt.Fprintf(g.out, "%s  %s\n", word, fmt.Sprintf(format, args...))
}

func (g *groups) verdict() error {
	if g.missed > 0 {
		return fmt.Errorf("%d promises were missed", g.missed)
	}
	return nil
}

func (g *groups) stage() *rig.Stage {
	return &rig.Stage{Broker: g.broker, Job: rig.Job{Contender: rig.NameWarren, Name: rig.UniqueName(), URLs: g.broker.URLs(), Rate: 3000, Workload: workload.Spec{Name: plainWorkload, Partitions: fault.Partitions}, Log: g.log}}
}

// during runs a producer, a group and a reader through what happen does to them.
func (g *groups) during(ctx context.Context, happen func(t *trial, begin func(kind string)) error) (o Outcome, err error) {
	t := &trial{Stage: g.stage()}
	defer func() { err = errors.Join(err, t.Strike(ctx)) }()
	if err := t.start(ctx); err != nil {
		return o, err
	}
	if !t.resumes(ctx) {
		return o, fmt.Errorf("before any fault, nothing flows; failed processes: %q", t.failures())
	}
	var faults []ledger.Fault
	if err := happen(t, func(kind string) { faults = append(faults, ledger.Fault{Kind: kind, At: time.Now().UnixNano()}) }); err != nil {
		return o, err
	}
	o.Verdict, err = t.conclude(ctx, faults)
	return o, err
}

// resumes waits until every partition is flowing, and has for a while.
func (t *trial) resumes(ctx context.Context) bool {
	since := time.Now().Add(100 * time.Millisecond) // past what was in flight
	return rig.Until(ctx, 150*time.Second, func() bool { return t.flowing(since) && t.seen(since, ledger.Read) }) && rig.Sleep(ctx, 3*calm) == nil
}

func (g *groups) reportAlive(o Outcome, kind string, limit time.Duration) {
	extra := o.beyondReader(kind)
	g.report(o.Sound() && extra <= limit, "%s: the group paused %.2f s longer than a reader (limit %v); %d lost, %d handled twice, %d overlaps, %d without an owner",
		kind, extra.Seconds(), limit, o.Lost+o.Skipped, o.HandledTwice, o.Overlaps, o.Ownerless)
}

func (g *groups) nodeFaults(ctx context.Context) error {
	kinds := []string{"connections cut", "node killed", "node restarted"}
	o, err := g.during(ctx, func(t *trial, begin func(string)) error {
		for i, kind := range kinds {
			v, err := fault.LeaderOf(ctx, t.Stage, i)
			if err != nil {
				return err
			}
			begin(kind)
			switch i {
			case 0:
				v.Node.Proxy().Cut()
			case 1:
				err = v.Node.Kill(ctx)
			default:
				err = v.Node.Stop(ctx)
			}
			t.resumes(ctx)
			if err == nil && i > 0 {
				err = v.Node.Start(ctx)
				t.resumes(ctx)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		for _, kind := range kinds {
			g.reportAlive(o, kind, 3*time.Second)
		}
	}
	return err
}

func (g *groups) nodeFrozen(ctx context.Context) error {
	const kind = "node frozen"
	o, err := g.during(ctx, func(t *trial, begin func(string)) error {
		v, err := fault.LeaderOf(ctx, t.Stage, 0)
		if err != nil {
			return err
		}
		begin(kind)
		err = v.Node.Pause(ctx)
		t.resumes(ctx)
		err = errors.Join(err, v.Node.Resume(ctx))
		t.resumes(ctx)
		return err
	})
	if err == nil {
		g.reportAlive(o, kind, 15*time.Second)
	}
	return err
}

func (g *groups) memberKilled(ctx context.Context) error {
	return g.killOwner(ctx, "member killed", false, 2*time.Second)
}

func (g *groups) memberAndNodeKilled(ctx context.Context) error {
	return g.killOwner(ctx, "member killed with its node", true, 15*time.Second)
}

// killOwner kills the member that owns the first partition.
func (g *groups) killOwner(ctx context.Context, kind string, withNode bool, limit time.Duration) error {
	var longest time.Duration
	o, err := g.during(ctx, func(t *trial, begin func(string)) error {
		v, err := fault.LeaderOf(ctx, t.Stage, 0)
		if err != nil {
			return err
		}
		owner, at := t.members[t.ownerOf(0)], time.Now()
		begin(kind)
		if withNode { // First, so that the broker never sees the member's connection close.
			err = v.Node.Kill(ctx)
		}
		owner.kill()
		t.resumes(ctx)
		longest = t.longestPause(at)
		if withNode {
			err = errors.Join(err, v.Node.Start(ctx))
		}
		return err
	})
	if err == nil {
		sinceCommit := 2 * g.stage().Rate
		g.report(longest <= limit && o.Lost+o.Skipped+o.Overlaps+o.Ownerless == 0 && o.HandledTwice < sinceCommit,
			"%s: its partitions went on after %.2f s (limit %v); %d lost, %d handled twice, %d overlaps",
			kind, longest.Seconds(), limit, o.Lost+o.Skipped, o.HandledTwice, o.Overlaps)
	}
	return err
}

func (t *trial) ownerOf(partition uint8) (member uint16) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var latest int64
	for _, e := range t.events {
		if e.Kind == ledger.Handled && e.Partition == partition && e.At > latest {
			member, latest = e.Member, e.At
		}
	}
	return member
}

// longestPause is the longest that any partition has gone unhandled since a time.
func (t *trial) longestPause(since time.Time) (longest time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var times [fault.Partitions][]int64
	for _, e := range t.events {
		if e.Kind == ledger.Handled && e.At > since.UnixNano() {
			times[e.Partition] = append(times[e.Partition], e.At)
		}
	}
	for _, at := range times {
		at = append(at, since.UnixNano(), time.Now().UnixNano())
		slices.Sort(at)
		for i := 1; i < len(at); i++ {
			longest = max(longest, time.Duration(at[i]-at[i-1]))
		}
	}
	return longest
}
