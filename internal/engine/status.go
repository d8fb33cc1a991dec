package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// PartitionStatus has the fields of producer.PartitionStatus, which documents them.
type PartitionStatus struct {
	Partition               string
	Buffered, BufferedBytes int
	Sequence                uint64
	Connected               bool
	Err                     error
}

// Status describes each partition, in the broker's order.
func (p *Producer) Status() []PartitionStatus {
	t := p.layout.Load()
	lanes := t.all
	status := make([]PartitionStatus, len(lanes))
	for i, l := range lanes {
		l.mu.Lock()
		status[i] = PartitionStatus{
			Partition: l.name, Buffered: l.messages, BufferedBytes: l.bytes,
			Sequence: max(l.lastID, l.resumed), Connected: l.link != nil && l.err == nil, Err: l.trouble,
		}
		if l.err != nil {
			status[i].Err = l.err
		} else if why := p.unswitched.Load(); why != nil && l.trouble == nil && !slices.Contains(t.lanes[:t.count], l) {
			status[i].Err = *why
		}
		l.mu.Unlock()
	}
	return status
}

// Ready says why a partition is not connected, if one is not.
func (p *Producer) Ready() error {
	if err := p.Err(); err != nil {
		return err
	}
	status := p.Status()
	if len(status) == 0 {
		return p.unopened()
	}
	for _, s := range status {
		if !s.Connected {
			return errs.Errorf(superstream.ErrUnavailable, "partition %q is not connected: %w", s.Partition, cmp.Or(s.Err, errNoLink))
		}
	}
	return nil
}

var errNoLink = errors.New("it has not been reached yet")

// Done is closed when the producer has been closed, or has failed for good in any partition.
func (p *Producer) Done() <-chan struct{} { return p.health.Done() }

// Err says why Done is closed.
func (p *Producer) Err() error { return context.Cause(p.health) }
