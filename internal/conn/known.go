package conn

import (
	"context"
	"slices"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
)

// No node says where a stream is while one of the stream's nodes is frozen, and by default the
// cluster takes a minute to give that node up. The stream may work all that time, so the pool
// goes by the last answer that it had.

const (
	// lookupPatience is how long the cluster gets to answer, where a former answer will do.
	lookupPatience = time.Second
	// replicaPatience is how long a replica may owe an answer and say nothing before its
	// readers go to another node.
	replicaPatience = 4 * time.Second
	// maxKnown bounds the streams whose places are remembered.
	maxKnown = 1 << 14
)

func (p *Pool) learn(stream string, at wire.Placement) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.known) >= maxKnown {
		clear(p.known)
	}
	if at.Code == wire.OK && at.Leader != "" {
		p.known[stream] = at
	} else {
		delete(p.known, stream)
	}
}

// lastKnown gives the places of the streams, if it has them all.
func (p *Pool) lastKnown(streams ...string) map[string]wire.Placement {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := make(map[string]wire.Placement, len(streams))
	for _, stream := range streams {
		at, ok := p.known[stream]
		if !ok {
			return nil
		}
		all[stream] = at
	}
	return all
}

// Placements says where streams live, or where they were if the cluster does not answer.
func (p *Pool) Placements(ctx context.Context, streams []string) (map[string]wire.Placement, error) {
	known := p.lastKnown(streams...)
	if known == nil {
		return p.askPlacements(ctx, streams)
	}
	patient, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	found, err := p.askPlacements(patient, streams)
	if err != nil && patient.Err() != nil && ctx.Err() == nil {
		return known, nil
	}
	return found, err
}

// leaveReplica ends the attachments on a silent connection whose streams are led elsewhere. The
// pool's lock is held.
func (p *Pool) leaveReplica(node string, attachments []*Attachment) {
	attachments = slices.DeleteFunc(slices.Clone(attachments), func(a *Attachment) bool {
		leader := p.known[a.stream].Leader
		return leader == "" || leader == node
	})
	if len(attachments) == 0 {
		return
	}
	for slot := range readerSlots {
		for _, c := range p.conns[target{addr: node, role: Consuming, slot: slot}] {
			c.retired.Store(true)
		}
	}
	for _, l := range attachments {
		l.Fail(errs.Errorf(errs.ErrUnavailable, "node %s has been silent for %v, and stream %q is on others too", node, replicaPatience, l.stream))
	}
}

// stuck reports whether a connection is held up by a request that the broker does not answer.
func (c *Conn) stuck() bool {
	silent, owed, _ := c.condition()
	return min(silent, owed) > lookupPatience
}
