package throughput

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/brokertest"
)

// A Scenario is one piece of work that contenders are compared on. A file adds
// its own by calling register from init.
type Scenario struct {
	// Name is unique and has no spaces, such as "publish/size=100".
	Name string
	// Suites are the sets that it belongs to, for the command line and charts.
	Suites []string
	// contenders take turns, each run in a new process. Ratios are the first's.
	contenders []contender
	targets    []target
	// runs, if not zero, replaces --runs.
	runs int

	// broker is what the harness starts. A scenario that sets it is left out under --url.
	broker brokertest.Config

	// prepare runs in the harness once, and before ahead of each run. Both are
	// optional. What they put in the stage's job reaches the contender.
	prepare, before func(context.Context, *rig.Stage) error
	// after, if set, checks a run's sample against the broker.
	after func(context.Context, *rig.Stage, report.Sample) error
}

// A contender does the work in a worker process. It connects, calls m.start,
// works for about job.Duration, checks its count, and calls m.stop.
type contender struct {
	name string
	run  work
}

type work func(ctx context.Context, j rig.Job, m *meter) error

// Scenarios holds all that are registered.
var Scenarios []*Scenario

// register adds a scenario. Adding a name again only adds to its suites.
func register(s *Scenario) {
	if known := findScenario(s.Name); known != nil {
		known.Suites = append(known.Suites, s.Suites...)
		return
	}
	Scenarios = append(Scenarios, s)
}

func findScenario(name string) *Scenario {
	if i := slices.IndexFunc(Scenarios, func(s *Scenario) bool { return s.Name == name }); i >= 0 {
		return Scenarios[i]
	}
	return nil
}

// Select returns the scenarios in the named suites, or whose name is or starts
// with the given parts.
func Select(names []string) ([]*Scenario, error) {
	var chosen []*Scenario
	for _, name := range names {
		found, candidates := false, Scenarios
		if inOrder, ok := picked[name]; ok {
			candidates = inOrder
		}
		for _, s := range candidates {
			if name == "all" || slices.Contains(s.Suites, name) || strings.HasPrefix(s.Name+"/", name+"/") {
				found = true
				if !slices.Contains(chosen, s) {
					chosen = append(chosen, s)
				}
			}
		}
		if !found {
			return nil, fmt.Errorf("no suite or scenario is named %q; the list command shows them", name)
		}
	}
	return chosen, nil
}

// connected does some work with the job's client, which must be a C.
func connected[C rig.Client](do func(context.Context, C, rig.Job, *meter) error) work {
	return func(ctx context.Context, j rig.Job, m *meter) error {
		c, err := rig.Connect(ctx, j)
		if err != nil {
			return err
		}
		defer c.Close()
		return do(ctx, c.(C), j, m)
	}
}

// using makes contenders of the named clients, which all do the same work.
func using(do func(context.Context, rig.Client, rig.Job, *meter) error, names ...string) (all []contender) {
	for _, name := range names {
		all = append(all, contender{name, connected(do)})
	}
	return all
}

// publishesTo gives each run of s a new super stream, and checks afterwards
// that it holds exactly the messages that were counted.
func publishesTo(partitions int, s *Scenario) *Scenario {
	if partitions >= manyPartitions {
		return publishesOnTo(partitions, s)
	}
	s.before = func(ctx context.Context, run *rig.Stage) error {
		run.Rename()
		return run.CreateStream(ctx, partitions)
	}
	s.after = func(ctx context.Context, run *rig.Stage, sample report.Sample) error {
		return run.Survey(ctx, partitions, sample.Messages)
	}
	return s
}

// manyPartitions take longer to create than a run lasts.
const manyPartitions = 100

// publishesOnTo has all runs of s share a super stream, and checks that each
// adds exactly the messages that were counted. With so many partitions no
// segment rolls, so each offset is a message.
func publishesOnTo(partitions int, s *Scenario) *Scenario {
	var before int64
	s.prepare = func(ctx context.Context, whole *rig.Stage) error { return whole.CreateStream(ctx, partitions) }
	s.before = func(ctx context.Context, run *rig.Stage) (err error) {
		before, err = run.Offsets(ctx, partitions)
		return err
	}
	s.after = func(ctx context.Context, run *rig.Stage, sample report.Sample) error {
		after, err := run.Offsets(ctx, partitions)
		if err == nil && after-before != sample.Messages {
			return fmt.Errorf("%d messages were confirmed, but %d are stored", sample.Messages, after-before)
		}
		return err
	}
	return s
}
