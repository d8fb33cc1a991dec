package conn

import (
	"context"
	"slices"
	"time"

	"github.com/warren/warren/internal/wire"
)

const (
	// askAgain is how long recovery waits on a metadata request before it makes
	// the same one on a new connection.
	askAgain = 250 * time.Millisecond
	// askedEnough is how long such a connection is given to answer.
	askedEnough = time.Second
)

// hurry is askPlacements for recovery. A healthy node answers by calling each of
// a stream's nodes, so a request made while one is frozen hangs, and its
// connection with it, for seconds after the cluster has moved on. Only a new
// connection gets the news sooner.
func (p *Pool) hurry(streams []string) (map[string]wire.Placement, error) {
	type result struct {
		found map[string]wire.Placement
		err   error
	}
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	results := make(chan result, 1)
	offer := func(r result) {
		select {
		case results <- r:
		default:
		}
	}
	if !p.Go(func() { found, err := p.askPlacements(ctx, streams); offer(result{found, err}) }) {
		return nil, errPoolClosed
	}
	ticker := time.NewTicker(askAgain)
	defer ticker.Stop()
	for attempt := 1; ; attempt++ {
		select {
		case r := <-results:
			return r.found, r.err
		case <-ticker.C:
		}
		if len(streams) > lookupSize {
			continue
		}
		if t, ok := p.reserveEntry(attempt); ok {
			p.Go(func() {
				if found, ok := p.askAfresh(ctx, t, streams); ok {
					offer(result{found: found})
				}
			})
		}
	}
}

// reserveEntry picks an entry that is not being dialled, as a frozen one would be.
func (p *Pool) reserveEntry(attempt int) (target, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range p.entries {
		if t := p.entries[(attempt+i)%len(p.entries)]; p.dials[t] == nil && !p.redialling[t.addr] {
			p.redialling[t.addr] = true
			return t, true
		}
	}
	return target{}, false
}

// askAfresh makes a metadata request on a new connection. If that is the first
// to answer, it takes the place of the entry's others.
func (p *Pool) askAfresh(ctx context.Context, t target, streams []string) (map[string]wire.Placement, bool) {
	c, err := p.dialTarget(t)
	p.mu.Lock()
	delete(p.redialling, t.addr)
	p.mu.Unlock()
	if err != nil {
		return nil, false
	}
	asking, cancel := context.WithTimeout(ctx, askedEnough)
	defer cancel()
	found, err := c.metadata(asking, streams)
	p.mu.Lock()
	adopt := err == nil && ctx.Err() == nil
	if adopt {
		p.conns[t] = slices.Insert(p.conns[t], 0, c)
	}
	p.mu.Unlock()
	if !adopt {
		c.shutdown()
		return nil, false
	}
	for stream, at := range found {
		p.learn(stream, at)
	}
	p.prefer(t)
	return found, true
}
