package workload

import (
	"context"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/superstream"
)

const restartAfter = 100 * time.Millisecond

// Process is what a rig gives one program.
type Process struct {
	// Member is a number that no other member of the run has had.
	Member int
	Config superstream.Config
	// Record takes an event, from any goroutine. A member's must be safe from a kill when it returns.
	Record func(ledger.Event)
	Store  consumer.Store
	// Watch, if set, is given each consumer of a steady group, and nil at the end.
	Watch func(*consumer.Consumer)
	// Life, if set, ends when a process that is only simulated is killed. That closes its handles.
	Life context.Context
	// Burst, if set, has a sender without a rate send at once.
	Burst <-chan struct{}
}

// Note records an event that has just ended.
func (p *Process) Note(partition string, e ledger.Event) {
	e.Member, e.Partition, e.At = uint16(p.Member), Index(partition), time.Now().UnixNano()
	if e.From == 0 {
		e.From = e.At
	}
	p.Record(e)
}

// NoteCall records a handler's call, which e describes but for the message.
func (p *Process) NoteCall(partition string, body []byte, e ledger.Event) {
	switch mark, m := Parse(body); {
	case mark == Numbered:
		e.Number = m.Number
		p.Note(partition, e)
	case mark == Closing && e.Kind == ledger.Handled:
		p.Note(partition, ledger.Event{Kind: ledger.Closing})
	}
}

func (p *Process) log(message string, args ...any) {
	if p.Config.Logger != nil {
		p.Config.Logger.Info(message, args...)
	}
}

// insist calls try until it succeeds, fails for good, or ctx ends.
func insist[T any](ctx context.Context, try func() (T, error)) (T, error) {
	for {
		v, err := try()
		if !superstream.Retryable(err) || !retry.Sleep(ctx, restartAfter) {
			return v, err
		}
	}
}

// Connect waits until the cluster is available. The caller closes the handle.
func (p *Process) Connect(ctx context.Context) (*superstream.Cluster, error) {
	cfg := p.Config
	note := func(kind ledger.Kind) func(superstream.PartitionEvent) {
		return func(e superstream.PartitionEvent) { p.Note(e.Partition, ledger.Event{Kind: kind, Value: e.Offset}) }
	}
	cfg.Hooks = superstream.Hooks{Assigned: note(ledger.Assigned), Revoked: note(ledger.Revoked), Lost: note(ledger.Lost), Committed: note(ledger.Committed)}
	cluster, err := insist(ctx, func() (*superstream.Cluster, error) { return superstream.Connect(ctx, cfg) })
	if err == nil && p.Life != nil {
		context.AfterFunc(p.Life, cluster.Close)
	}
	return cluster, err
}

// supervise runs a member's program again whenever it finds the cluster unavailable. What a
// member that is leaving could not commit is left to the ledger.
func (p *Process) supervise(ctx context.Context, program func(*superstream.Cluster) error) error {
	cluster, err := p.Connect(ctx)
	if err == nil {
		defer cluster.Close()
		_, err = insist(ctx, func() (any, error) {
			err := program(cluster)
			p.log("the program has returned", "error", err)
			return nil, err
		})
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}
