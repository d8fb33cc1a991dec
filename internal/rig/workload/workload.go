// Package workload has the programs that run under faults: producers, groups and pipelines.
// The simulation runs them on a fake cluster and the chaos harness on a real one, and
// package ledger judges what they record.
//
// # The workloads
//
//   - group: a producer and a group, with default settings
//   - ways: the same with a Store, a processor, a deferred handler or a sink, as the seed decides
//   - growth: a group and three producers on a stream that grows; one producer is killed again and again,
//     and replays its input
//   - delayed: a group whose handler fails on some keys until they have been delayed
//   - pipeline: a group that re-keys one stream into another, either of which may grow
//   - state: a pipeline with values, a table, a second source, timers and windows, whose members look keys up.
//     Each result must be what its inputs give, also when the state is built afresh at the end.
//
// In all of them, no message may be lost, stored twice, or stored or handled out of its key's order. No two
// members may handle one partition at once, unless one of them was paused. For each input of a pipeline,
// the outputs of exactly one run of its handler must be stored, all of them.
//
// group and ways may handle nothing twice, except what a member had not committed when it died or was
// paused. What was handled before a paused member's late write landed may be repeated too.
//
// Both rigs take two flags for the pipeline. retain limits each partition to so many bytes, and the
// destination is then read as it is written. handler picks an entry of workload/handlers.go. All but pure
// send something else when they run again, and the default, mixed, uses all of those. Some or all of the
// members that run pure have no journal.
//
// To add a handler, add an entry there. To add a workload, add one to workloads in workload/workload.go,
// and a test that calls sweep with its name.
package workload

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/rig/ledger"
)

// Spec is all that the processes of one run must agree on.
type Spec struct {
	// Name is one of [Names], and Seed chooses among its variants.
	Name string
	Seed uint64
	// Handler is a pipeline's, and one of [HandlerNames].
	Handler string

	Stream     string
	Partitions int
	// Retain, if set, is how many bytes each partition of a pipeline keeps.
	Retain int64
	// Rate is in messages a second. With none, a few messages with a few keys come now and
	// then, and handlers take their time, so that faults meet them.
	Rate int
	// Began is when the first message is due.
	Began time.Time
}

// Workload is what a rig is to run.
type Workload struct {
	// Streams start with the one that the senders write, and end with the one to audit.
	Streams []Stream
	// Journals are a pipeline's. A rig may declare them with small segments, so that kills land on their rolls.
	Journals []string
	Senders  []Sender
	// Member runs one member of the group until ctx ends.
	Member func(ctx context.Context, p *Process) error
	Rules  ledger.Rules
	// Steady says that no stream may grow, and that the group is held to all its promises.
	Steady bool
	// InStore says that members need [Process.Store].
	InStore bool
	// Rewinds says that a member which loses a partition goes back to its last commit, even
	// if it is the next owner too.
	Rewinds bool

	spec Spec
}

// Stream is a super stream to declare.
type Stream struct {
	Name       string
	Partitions int
	// Growths is how often it is to grow, in a rig that has no list of its own.
	Growths int
}

const groupName = "g"

// Group is the name of every workload's group.
const Group = groupName

var workloads = map[string]func(Spec) Workload{
	"group":    func(s Spec) Workload { return group(s, byHandler, false) },
	"ways":     func(s Spec) Workload { return group(s, way(s.Seed%4), s.Seed%4 == 0 || s.Seed/4%2 == 0) },
	"growth":   growth,
	"pipeline": rekeying,
	"state":    stateful,
}

// Names lists the workloads.
func Names() string { return list(workloads) }

func list[T any](m map[string]T) string { return strings.Join(slices.Sorted(maps.Keys(m)), ", ") }

// New makes the workload that a spec describes.
func New(s Spec) (Workload, error) {
	switch {
	case workloads[s.Name] == nil:
		return Workload{}, fmt.Errorf("there is no workload %q: choose one of %s", s.Name, Names())
	case s.Name == "pipeline" && handlers[s.Handler] == nil:
		return Workload{}, fmt.Errorf("there is no handler %q: choose one of %s", s.Handler, HandlerNames())
	case s.Retain < 0 || s.Retain > 0 && s.Name != "pipeline" && s.Name != "state":
		return Workload{}, fmt.Errorf("%s cannot retain %d bytes: only pipeline and state can, and only a number above zero", s.Name, s.Retain)
	}
	w := workloads[s.Name](s)
	w.spec, w.Rules.Began, w.Rules.MayRepeat = s, s.Began, !w.Steady
	return w, nil
}

// Behind says what the group has yet to do, once the senders have ended, or is nil.
func (w Workload) Behind(ctx context.Context, p *Process, events []ledger.Event) error {
	if w.Rules.Pipeline {
		return w.lagging(ctx, p)
	}
	if n := ledger.Unhandled(events, w.Rules); n > 0 {
		return fmt.Errorf("%d messages are not handled", n)
	}
	return nil
}

// Keys is how many keys messages have at a rate.
const Keys = 1000

func (s Spec) keys(few int) int {
	if s.Rate > 0 {
		return Keys
	}
	return few
}

// work takes time, unless there is a rate to keep up with. It reports whether it got to the end.
func (s Spec) work(ctx context.Context, d time.Duration) bool {
	return s.Rate > 0 || retry.Sleep(ctx, d)
}

// Index is the number that ends a partition's name.
func Index(partition string) uint8 {
	n, _ := strconv.Atoi(partition[strings.LastIndexByte(partition, '-')+1:])
	return uint8(n)
}
