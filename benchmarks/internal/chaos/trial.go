package chaos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/benchmarks/internal/fault"
	"github.com/warren/warren/benchmarks/internal/raw"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/internal/rig/workload"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// trial is one client's part in a chaos run: a workload's streams, senders and
// members, and a probe on each of the first partitions.
type trial struct {
	*rig.Stage
	workload   workload.Workload
	partitions []int // of each stream, by now
	senders    []*process
	members    []*process // by number, with those that were killed
	audit      func() ([]ledger.Message, error)
	probes     sync.WaitGroup
	unprobe    context.CancelFunc

	mu     sync.Mutex
	events []ledger.Event
	latest [ledger.ProbeDown + 1][256]int64 // time of each kind's last event
	sent   int
	exits  []string // of workers that ended badly
}

// eventWriter decodes one worker's output.
type eventWriter struct {
	t    *trial
	rest []byte
}

func (w *eventWriter) Write(p []byte) (int, error) {
	data := append(w.rest, p...) //nolint:gocritic // rest is replaced below
	for ; len(data) >= ledger.EventSize; data = data[ledger.EventSize:] {
		w.t.record(ledger.Decode([ledger.EventSize]byte(data)))
	}
	w.rest = data
	return len(p), nil
}

func (t *trial) record(e ledger.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.events = append(t.events, e)
	t.latest[e.Kind][e.Partition] = max(t.latest[e.Kind][e.Partition], e.At)
	if e.Kind == ledger.Sent {
		t.sent++
	}
}

// without lists the partitions that have had no event of a kind since then.
func (t *trial) without(kind ledger.Kind, since time.Time) (partitions []int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, at := range t.latest[kind][:t.Workload.Partitions] {
		if at < since.UnixNano() {
			partitions = append(partitions, i)
		}
	}
	return partitions
}

// seen reports whether every partition has had each kind of event since then.
func (t *trial) seen(since time.Time, kinds ...ledger.Kind) bool {
	return !slices.ContainsFunc(kinds, func(kind ledger.Kind) bool { return len(t.without(kind, since)) > 0 })
}

func (t *trial) flowing(since time.Time) bool { return t.seen(since, ledger.Confirmed, ledger.Handled) }

func (t *trial) sentSoFar() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sent
}

func (t *trial) fail(how string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.exits = append(t.exits, how)
}

func (t *trial) history() []ledger.Event {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clip(t.events)
}

func (t *trial) join(ctx context.Context) error {
	p, err := t.spawn(ctx, "member", len(t.members))
	if err == nil {
		t.members = append(t.members, p)
	}
	return err
}

// streamSpec describes one of the workload's streams. With small segments, a kill can land on a roll.
func (t *trial) streamSpec(stream int) topology.Spec {
	return topology.Spec{Name: t.workload.Streams[stream].Name, Partitions: t.partitions[stream], SegmentBytes: 200_000, MaxBytes: t.Workload.Retain}
}

// inspector is the harness itself as a process of the workload.
func (t *trial) inspector() *workload.Process {
	cfg := superstream.Config{URLs: t.URLs, Logger: slog.New(slog.DiscardHandler)}
	return &workload.Process{Config: cfg, Record: func(ledger.Event) {}}
}

func (t *trial) spawn(ctx context.Context, role string, member int) (*process, error) {
	j := t.Job
	j.Role, j.Member = role, member
	p, err := startProcess(ctx, j, &eventWriter{t: t}, func(err error, _ bool) {
		t.fail(fmt.Sprintf("%s %d: %v", role, member, err))
	})
	if err == nil {
		t.Cleanup(func(context.Context) error { p.finish(0); return nil })
	}
	return p, err
}

func (t *trial) start(ctx context.Context) (err error) {
	target, err := t.Target()
	if err != nil {
		return err
	}
	t.Workload.Stream, t.Workload.Rate, t.Workload.Began = t.Name, t.Rate, time.Now()
	if t.workload, err = workload.New(t.Workload); err != nil {
		return err
	}
	for i, stream := range t.workload.Streams {
		t.partitions = append(t.partitions, stream.Partitions)
		if err := t.WithCluster(ctx, func(c *superstream.Cluster) error { return topology.Declare(ctx, c, t.streamSpec(i)) }); err != nil {
			return err
		}
	}
	for _, name := range t.workload.Journals {
		spec := topology.Spec{Name: name, Plain: true, SegmentBytes: 50_000}
		if err := t.WithCluster(ctx, func(c *superstream.Cluster) error { return topology.Declare(ctx, c, spec) }); err != nil {
			return err
		}
	}
	if t.workload.InStore {
		var stop func()
		if t.Database, stop, err = rig.StartPostgres(ctx); err != nil {
			return err
		}
		t.Cleanup(func(context.Context) error { stop(); return nil })
	}
	t.startAudit(ctx)
	for range fault.Members {
		if err := t.join(ctx); err != nil {
			return err
		}
		// The peer can leave a partition unread when members join at once, and
		// the run is to start from a healthy group.
		if err := rig.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	if t.Contender == rig.NameWarren {
		if _, err := t.spawn(ctx, "reader", 0); err != nil {
			return err
		}
	}
	t.Workload.Began, t.senders = time.Now(), make([]*process, len(t.workload.Senders))
	for i := range t.senders {
		if t.senders[i], err = t.spawn(ctx, "producer", i); err != nil {
			return err
		}
	}
	var nodes []string
	for _, n := range t.Broker.Nodes() {
		nodes = append(nodes, n.Addr())
	}
	ctx, t.unprobe = context.WithCancel(ctx)
	t.Cleanup(func(context.Context) error {
		t.unprobe()
		t.probes.Wait()
		return nil
	})
	for i, stream := range raw.Partitions(t.Name, fault.Partitions) {
		p := &canary{target: target, stream: stream, record: func(kind ledger.Kind) {
			t.record(ledger.Event{Kind: kind, Partition: uint8(i), At: time.Now().UnixNano()})
		}}
		t.probes.Go(func() { p.run(ctx, nodes) })
	}
	return nil
}

// startAudit sets how to read what is stored. Where no stream grows, the raw client can.
func (t *trial) startAudit(ctx context.Context) {
	if t.workload.Steady {
		t.audit = func() ([]ledger.Message, error) {
			stored := make([][]ledger.Message, t.Workload.Partitions)
			_, err := t.ReadAll(ctx, t.Workload.Partitions, func(partition int, c raw.Chunk) error {
				return c.Messages(func(message []byte) { // the body comes last
					if mark, m := workload.Parse(message[max(0, len(message)-workload.BodySize):]); mark == workload.Numbered {
						stored[partition] = append(stored[partition], m)
					}
				})
			})
			return slices.Concat(stored...), err
		}
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	running, end := context.WithCancel(ctx)
	p := t.inspector()
	read := sync.OnceValues(func() ([]ledger.Message, error) { return t.workload.Audit(ctx, running, p) })
	go func() { _, _ = read() }() // The second call has the result.
	t.audit = func() ([]ledger.Message, error) { end(); return read() }
	t.Cleanup(func(context.Context) error { cancel(); return nil })
}

// conclude drains the client, reads what is stored, and judges.
func (t *trial) conclude(ctx context.Context, faults []ledger.Fault) (ledger.Verdict, error) {
	finishAll(t.senders, fault.DrainTime+5*time.Second)
	t.unprobe()
	t.probes.Wait()
	if err := t.drain(ctx); err != nil {
		return ledger.Verdict{}, err
	}
	// Members that leave hand over, and what that repeats is not a fault's doing.
	events, rules := t.history(), t.workload.Rules
	finishAll(t.members, 10*time.Second)
	if t.workload.Steady {
		rules.Closing = t.Workload.Partitions
	} else {
		events = t.history()
	}
	stored, err := t.audit()
	return ledger.Check(ledger.History{Events: events, Stored: stored, Faults: faults}, rules), errors.Join(err, context.Cause(ctx))
}

func finishAll(processes []*process, within time.Duration) {
	var all sync.WaitGroup
	for _, p := range processes {
		all.Go(func() { p.finish(within) })
	}
	all.Wait()
}

// drain waits until the group has handled all that was sent.
func (t *trial) drain(ctx context.Context) error {
	if !t.workload.Steady {
		var behind error
		if !rig.Until(ctx, 2*fault.DrainTime, func() bool {
			behind = t.workload.Behind(ctx, t.inspector(), t.history())
			return behind == nil || rig.Sleep(ctx, time.Second) != nil
		}) {
			t.fail(fmt.Sprint("is stuck: ", behind))
		}
		return nil
	}
	// A member that handles the closing marker owns the partition, and has
	// passed all before it.
	closing := time.Now()
	for i, stream := range raw.Partitions(t.Name, t.Workload.Partitions) {
		if err := t.sendClosing(ctx, i, stream); err != nil {
			return fmt.Errorf("close %s: %w", stream, err)
		}
	}
	rig.Until(ctx, fault.DrainTime, func() bool { return t.seen(closing, ledger.Closing) })
	return nil
}

func (t *trial) sendClosing(ctx context.Context, partition int, stream string) error {
	leader, err := fault.LeaderOf(ctx, t.Stage, partition)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, fault.DrainTime)
	defer cancel()
	c, err := raw.Target{URL: leader.Node.URL()}.Dial(ctx, "")
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.DeclarePublisher(0, stream); err != nil {
		return err
	}
	return c.PublishOne(0, workload.Body(workload.Closing, ledger.Message{}))
}
