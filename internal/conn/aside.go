package conn

import (
	"context"
	"time"
)

// perStream is how long the broker may take to create or delete one stream.
const perStream = 500 * time.Millisecond

// VHost is the virtual host that the pool's connections open.
func (p *Pool) VHost() string { return p.cfg.VHost }

// Name is the label of the pool's connections.
func (p *Pool) Name() string { return p.cfg.Name }

// Aside calls use with a connection of its own, for a request that creates or
// deletes so many streams. Until the broker has done all of them, it sends
// nothing on that connection, not even a heartbeat.
func (p *Pool) Aside(ctx context.Context, streams int, use func(*Conn) error) error {
	control, err := p.Control(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dialled, failed := make(chan *Conn, 1), make(chan error, 1)
	if !p.Go(func() {
		c, err := p.dial(control.addr, Control)
		if err != nil {
			failed <- err
			return
		}
		dialled <- c
		select {
		case <-ctx.Done():
		case <-p.ctx.Done():
		}
		c.shutdown()
	}) {
		return errPoolClosed
	}
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case c := <-dialled:
		extra := time.Duration(streams) * perStream
		c.extra.Store(int64(extra))
		c.silence.Store(int64(p.cfg.Timeout + 2*extra))
		if err := c.Sync(ctx); err != nil { // The read that is under way has the former deadline.
			return err
		}
		return use(c)
	}
}
