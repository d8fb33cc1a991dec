// Package sim runs the real producer and consumer on a fake cluster, in virtual time,
// through a random schedule of faults. Package workload says what runs, and package ledger
// judges it.
//
// A seed fixes the schedule and the cluster's delays. It does not fix the order in
// which Go runs goroutines, so a rare failure may take several runs to come back.
//
// For group and ways, the simulation has these rules too:
//
//   - No message waits over a second longer than a group's promises allow. Their time runs once most nodes
//     are up and anything frozen has been noticed. A member that goes within 20 s of a node's fault counts
//     as gone with the node.
//   - The members' shares differ by at most one once all is quiet.
//   - Beside another client's members, every member has work and nothing moves from 20 s after a change.
//   - A member counts as dead if it leaves while it has no leader to commit to. With a Store or a
//     processor, so does one that loses a partition while most nodes are away.
//
// A paused member's sockets and timers stand still, as under SIGSTOP. On waking, all its overdue timers
// fire at once and race with its input. In a quarter of the pauses the timers stop 100 ms after the
// sockets, which catches the member in a write, and in another quarter only the sockets stop. The product
// has no hook for this. The test builds itself again with go test -overlay, from a copy of the source in
// which internal/rig/pause can postpone every timer. So it needs the go command when it runs, and adds
// nothing to coverage.
package sim

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/internal/rig/workload"
)

// world is one run.
type world struct {
	Schedule
	spec     workload.Spec
	workload workload.Workload
	fake     *fakecluster.Cluster
	database database

	bursts             chan struct{} // have the input send at once
	processes, senders sync.WaitGroup
	members            []*process
	trace              trace
	stoppedAt          time.Time

	mu       sync.Mutex
	events   []ledger.Event
	failures []string
}

// rollTime is how long a kill waits for a segment roll to land on.
const rollTime = 100 * time.Millisecond

// smallSegments reports whether the run's streams start a segment with every batch.
func (w *world) smallSegments() bool { return w.Seed%3 == 0 }

// maxFailures is how many of a run's failures are reported.
const maxFailures = 5

// Run plays a schedule to the workload that spec names, and fills in the rest of spec. It
// returns what went wrong, with the schedule and a trace.
func Run(t *testing.T, schedule Schedule, spec workload.Spec) (err error) {
	synctest.Test(t, func(t *testing.T) {
		spec.Seed, spec.Stream, spec.Partitions, spec.Began = schedule.Seed, "s", schedule.Partitions, time.Now()
		w := &world{Schedule: schedule, spec: spec, bursts: make(chan struct{}, 1), database: database{offsets: map[[2]string]int64{}}}
		if w.workload, err = workload.New(spec); err != nil {
			return
		}
		w.fake = fakecluster.New(t, fakecluster.Config{Nodes: Nodes, Seed: schedule.Seed})
		w.run(t.Context())
		if len(w.failures) > 0 {
			err = fmt.Errorf("%s\n\n%v\n%v", strings.Join(w.failures, "\n"), schedule, &w.trace)
		}
	})
	return err
}

func (w *world) run(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, w.End()+10*time.Minute)
	defer cancel()
	running, stop := context.WithCancel(ctx)
	defer stop()
	sending, finish := context.WithCancel(running)
	defer finish()
	for _, stream := range w.workload.Streams {
		if err := w.declare(ctx, stream); err != nil {
			w.failf("declare: %v", err)
			return
		}
	}
	for _, sender := range w.workload.Senders {
		w.senders.Go(func() { w.send(running, sending, sender) })
	}
	var stored []ledger.Message
	over, audit := context.WithCancel(ctx)
	defer audit()
	var auditor sync.WaitGroup
	auditor.Go(func() {
		var err error
		if stored, err = w.workload.Audit(ctx, over, &w.process("auditor").Process); err != nil {
			w.failf("audit: %v", err)
		}
	})
	synctest.Wait() // The senders are connected.
	for i, stream := range w.workload.Streams {
		w.grow(running, w.random(uint64(1+i)), stream.Name, stream.Partitions, stream.Growths)
	}
	w.play(running)
	w.settle(running, finish)
	w.tracef("== stop")
	w.stoppedAt = time.Now()
	stop()
	w.processes.Wait()
	audit()
	auditor.Wait()
	w.check(stored)
}

// play does and undoes the schedule's steps, each at its time.
func (w *world) play(ctx context.Context) {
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
		time.Sleep(c.at - w.now())
		if c.on {
			w.tracef("== %s %d", c.step.Action, c.step.Target)
			w.do(ctx, c.step)
		} else {
			w.tracef("== end of %s %d", c.step.Action, c.step.Target)
			w.undo(c.step)
		}
	}
}

func (w *world) do(ctx context.Context, s Step) {
	switch nodes := w.fake.Nodes(); s.Action {
	case Kill:
		if w.smallSegments() {
			nodes[s.Target].KillAtRoll()
			select {
			case w.bursts <- struct{}{}:
			default:
			}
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
		w.fake.SetDiskAlarm(true)
	case Join:
		w.join(ctx, s.Target)
	case Leave:
		w.members[s.Target].stop()
	case Die:
		w.members[s.Target].die()
		w.strike(ledger.Died, s.Target, s.At)
	case Pause:
		w.members[s.Target].pause()
	case CutMember:
		w.members[s.Target].cut()
	}
}

func (w *world) undo(s Step) {
	switch nodes := w.fake.Nodes(); s.Action {
	case Kill:
		nodes[s.Target].Start()
	case Freeze:
		nodes[s.Target].Resume()
	case Delay:
		nodes[s.Target].SetDelay(0)
	case Lag:
		nodes[s.Target].SetReplicationLag(0)
	case Alarm:
		w.fake.SetDiskAlarm(false)
	case Pause:
		w.strike(ledger.Paused, s.Target, s.At)
		w.members[s.Target].resume()
	case Cut, CutMember, Join, Leave, Die:
	}
}

// record adds an event to the history.
func (w *world) record(e ledger.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, e)
}

// strike records what has happened to a member since a time of the run.
func (w *world) strike(kind ledger.Kind, member int, since time.Duration) {
	w.record(ledger.Event{Kind: kind, Member: uint16(member), From: w.spec.Began.Add(since).UnixNano(), At: time.Now().UnixNano()})
}

// now is the time since the run began.
func (w *world) now() time.Duration { return time.Since(w.spec.Began) }

// random returns one of the seed's sources, for one goroutine's use.
func (w *world) random(number uint64) *rand.Rand { return rand.New(rand.NewPCG(w.Seed, 2+number)) }

// tracef adds to what a failure prints. Its arguments must not change afterwards.
func (w *world) tracef(format string, args ...any) { w.trace.add(line{w.now(), format, args}) }

// failf fails the run, which goes on.
func (w *world) failf(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.failures) < maxFailures {
		w.failures = append(w.failures, fmt.Sprintf(format, args...))
	}
}

// await waits until done reports true, and says whether that was by a time of the run.
func (w *world) await(by time.Duration, done func() bool) bool {
	for !done() {
		if w.now() >= by {
			return false
		}
		time.Sleep(100 * time.Millisecond)
	}
	return true
}
