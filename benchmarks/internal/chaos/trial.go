package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/benchmarks/internal/fault"
	"github.com/warren/warren/benchmarks/internal/ledger"
	"github.com/warren/warren/benchmarks/internal/raw"
	"github.com/warren/warren/benchmarks/internal/rig"
)

// trial is one client's part in a chaos run: a super stream, a producer, a
// group's members, and a probe on each partition.
type trial struct {
	*rig.Stage
	producer *process
	members  []*process
	probes   sync.WaitGroup
	unprobe  context.CancelFunc

	mu     sync.Mutex
	events []ledger.Event
	latest [ledger.ProbeDown + 1][fault.Partitions]int64 // time of each kind's last event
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
	for i, at := range t.latest[kind] {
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

func (t *trial) spawn(ctx context.Context, role string, member int) (*process, error) {
	j := t.Job
	j.Role, j.Member = role, member
	p, err := startProcess(ctx, j, &eventWriter{t: t}, func(err error, _ bool) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.exits = append(t.exits, fmt.Sprintf("%s %d: %v", role, member, err))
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
	// With small segments, a kill can land on a roll.
	if err := t.WithSeed(ctx, func(c *raw.Conn) error {
		return c.Create(t.Name, fault.Partitions, "stream-max-segment-size-bytes", "200000")
	}); err != nil {
		return err
	}
	for member := range fault.Members {
		p, err := t.spawn(ctx, "member", member)
		if err != nil {
			return err
		}
		t.members = append(t.members, p)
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
	t.producer, err = t.spawn(ctx, "producer", 0)
	if err != nil {
		return err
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

// conclude drains the client, reads what is stored, and judges.
func (t *trial) conclude(ctx context.Context, faults []ledger.Fault) (ledger.Verdict, error) {
	t.producer.finish(fault.DrainTime + 5*time.Second)
	t.unprobe()
	t.probes.Wait()

	// A member that handles the closing marker owns the partition, and has
	// passed all before it.
	closing := time.Now()
	for i, stream := range raw.Partitions(t.Name, fault.Partitions) {
		if err := t.sendClosing(ctx, i, stream); err != nil {
			return ledger.Verdict{}, fmt.Errorf("close %s: %w", stream, err)
		}
	}
	rig.Until(ctx, fault.DrainTime, func() bool { return t.seen(closing, ledger.Closing) })
	// Members that leave hand over, and what that repeats is not a fault's doing.
	t.mu.Lock()
	events := slices.Clip(t.events)
	t.mu.Unlock()
	var leaving sync.WaitGroup
	for _, m := range t.members {
		leaving.Go(func() { m.finish(10 * time.Second) })
	}
	leaving.Wait()

	numbers := make([][]uint32, fault.Partitions)
	_, err := t.ReadAll(ctx, fault.Partitions, func(partition int, c raw.Chunk) error {
		return c.Messages(func(message []byte) { // the body comes last
			if mark, number := fault.ParseNumberedBody(message[max(0, len(message)-fault.NumberedSize):]); mark == fault.MarkNumbered {
				numbers[partition] = append(numbers[partition], number)
			}
		})
	})
	return ledger.Check(numbers, events, faults), errors.Join(err, context.Cause(ctx))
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
	return c.PublishOne(0, fault.NumberedBody(fault.MarkClosing, 0))
}
