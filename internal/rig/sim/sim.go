// Package sim runs the real producer and consumer on a fake cluster, in virtual time,
// through a random schedule of faults. A [Workload] says what runs and what must hold.
//
// A seed fixes the schedule and the cluster's delays. It does not fix the order in
// which Go runs goroutines, so a rare failure may take several runs to come back.
package sim

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/fakecluster"
)

// Workload is what a schedule happens to. Each run has a new one.
type Workload interface {
	// Start declares the streams, and starts the input with [World.Go].
	Start(ctx context.Context, w *World) error
	// Member runs one member until ctx ends, which is when it leaves or dies.
	Member(ctx context.Context, p *Process) error
	// Settle is called once every fault is undone, while the members still run. It ends
	// the input and waits for the work to be done.
	Settle(ctx context.Context)
	// Check is called when all processes have ended.
	Check(ctx context.Context)
}

// World is one run. Its methods are safe for concurrent use.
type World struct {
	Schedule
	Fake *fakecluster.Cluster

	began     time.Time
	burst     func() // has the input send at once
	processes sync.WaitGroup
	members   []*Process
	trace     trace

	mu       sync.Mutex
	failures []string
}

// rollTime is how long a kill waits for a segment roll to land on.
const rollTime = 100 * time.Millisecond

// smallSegments reports whether the run's streams start a segment with every batch.
func (w *World) smallSegments() bool { return w.Seed%3 == 0 }

// maxFailures is how many of a run's failures are reported.
const maxFailures = 5

// Run plays a schedule. If the workload finds fault, it fails the test with the seed,
// the schedule and a trace.
func Run(t *testing.T, schedule Schedule, workload Workload) {
	synctest.Test(t, func(t *testing.T) {
		w := &World{Schedule: schedule, began: time.Now(), burst: func() {}}
		w.Fake = fakecluster.New(t, fakecluster.Config{Nodes: Nodes, Seed: schedule.Seed})
		w.play(t.Context(), workload)
		if len(w.failures) > 0 {
			t.Errorf("%s\n\n%v\n%v", strings.Join(w.failures, "\n"), schedule, &w.trace)
		}
	})
}

func (w *World) play(ctx context.Context, workload Workload) {
	ctx, cancel := context.WithTimeout(ctx, w.End()+10*time.Minute)
	defer cancel()
	running, stop := context.WithCancel(ctx)
	defer stop()
	if err := workload.Start(running, w); err != nil {
		w.Failf("start: %v", err)
		return
	}
	type change struct {
		at   time.Duration
		step Step
		on   bool
	}
	var changes []change
	for _, s := range w.Steps {
		changes = append(changes, change{s.At, s, true})
		if s.Until > s.At {
			changes = append(changes, change{s.Until, s, false})
		}
	}
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	for _, c := range changes {
		time.Sleep(c.at - w.Now())
		if c.on {
			w.Tracef("== %s %d", c.step.Action, c.step.Target)
			w.do(running, c.step, workload)
		} else {
			w.Tracef("== end of %s %d", c.step.Action, c.step.Target)
			w.undo(c.step)
		}
	}
	workload.Settle(running)
	w.Tracef("== stop")
	stop()
	w.processes.Wait()
	workload.Check(ctx)
}

func (w *World) do(ctx context.Context, s Step, workload Workload) {
	switch nodes := w.Fake.Nodes(); s.Action {
	case Kill:
		if w.smallSegments() {
			nodes[s.Target].KillAtRoll()
			w.burst()
			time.AfterFunc(min(rollTime, (s.Until-s.At)/2), nodes[s.Target].Kill)
		} else {
			nodes[s.Target].Kill()
		}
	case Freeze:
		nodes[s.Target].Pause()
	case Cut:
		nodes[s.Target].Cut()
	case Delay:
		nodes[s.Target].SetDelay(s.By)
	case Lag:
		nodes[s.Target].SetReplicationLag(s.By)
	case Alarm:
		w.Fake.SetDiskAlarm(true)
	case Join:
		p := w.Process(fmt.Sprint("member ", s.Target))
		p.Member, w.members = s.Target, append(w.members, p)
		w.Go(ctx, p, workload.Member)
	case Leave:
		w.members[s.Target].stop()
	case Die:
		w.members[s.Target].die()
	case Pause:
		w.members[s.Target].pause()
	}
}

func (w *World) undo(s Step) {
	switch nodes := w.Fake.Nodes(); s.Action {
	case Kill:
		nodes[s.Target].Start()
	case Freeze:
		nodes[s.Target].Resume()
	case Delay:
		nodes[s.Target].SetDelay(0)
	case Lag:
		nodes[s.Target].SetReplicationLag(0)
	case Alarm:
		w.Fake.SetDiskAlarm(false)
	case Pause:
		w.members[s.Target].resume()
	case Cut, Join, Leave, Die:
	}
}

// Process returns a process that the schedule does nothing to.
func (w *World) Process(name string) *Process {
	return &Process{Name: name, Member: -1, world: w, sockets: map[net.Conn]struct{}{}}
}

// Go runs a process's program. Its error fails the run, unless the process has died.
func (w *World) Go(ctx context.Context, p *Process, program func(context.Context, *Process) error) {
	ctx, p.stop = context.WithCancel(ctx)
	w.processes.Go(func() {
		err := program(ctx, p)
		if err != nil && !p.Dead() {
			w.Failf("%s has failed: %v", p.Name, err)
		}
	})
}

// Now is the time since the run began.
func (w *World) Now() time.Duration { return time.Since(w.began) }

// Random returns one of the seed's sources, for one goroutine's use.
func (w *World) Random(number uint64) *rand.Rand { return rand.New(rand.NewPCG(w.Seed, 2+number)) }

// Tracef adds to what a failure prints. Its arguments must not change afterwards.
func (w *World) Tracef(format string, args ...any) { w.trace.add(line{w.Now(), format, args}) }

// Failf fails the run, which goes on.
func (w *World) Failf(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.failures) < maxFailures {
		w.failures = append(w.failures, fmt.Sprintf(format, args...))
	}
}

// Await waits until done reports true, and says whether that was by a time of the run.
func (w *World) Await(by time.Duration, done func() bool) bool {
	for !done() {
		if w.Now() >= by {
			return false
		}
		time.Sleep(100 * time.Millisecond)
	}
	return true
}
