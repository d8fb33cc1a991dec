package consumer

import (
	"context"
	"errors"
	"math"
	"sync/atomic"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// worker looks after one partition for the length of a run. It has at most one
// term at a time. Without a group that is one term in all.
type worker struct {
	r        *run
	name     string
	recovery conn.Recovery
	lookout  lookout

	position Position
	start    int64 // the position as an offset
	end      int64 // the last offset to handle
	complete bool  // all up to end is handled, and committed if need be

	term   atomic.Pointer[term] // while the partition is owned
	latest atomic.Pointer[term] // the same, but kept afterwards
	held   atomic.Bool          // paused or parked

	// Guarded by the consumer's lock.
	connected       bool
	trouble, parked error
}

func newWorker(r *run, name string, original, late bool) *worker {
	w := &worker{r: r, name: name, end: math.MaxInt64}
	if p, ok := r.cfg.StartAt[name]; ok {
		w.position = p
	} else if original {
		w.position = r.cfg.Start
	}
	w.recovery = conn.Recovery{
		Pool: r.pool, Stream: name, Role: conn.Consuming, Persist: late,
		Failed: func(err error) { w.setLink(false, err) },
	}
	return w
}

func (w *worker) setLink(connected bool, trouble error) {
	w.r.c.mu.Lock()
	defer w.r.c.mu.Unlock()
	w.connected, w.trouble = connected, trouble
}

func (w *worker) run() {
	defer w.setLink(false, nil)
	err := w.locate()
	switch {
	case err != nil:
	case w.r.cfg.Group == "":
		newTerm(w, nil).run()
	default:
		err = w.stayInGroup()
	}
	if err != nil && w.r.ctx.Err() == nil {
		w.r.fail(err)
	}
}

// locate fixes the run's start and end in this partition.
func (w *worker) locate() (err error) {
	var s topology.Range
	if w.position.relative() || w.position.kind == atTime || w.r.cfg.StopAtEnd {
		if s, err = topology.Offsets(w.r.ctx, w.r.c.cluster, w.name); err != nil {
			return err
		}
	}
	if w.r.cfg.StopAtEnd {
		w.end = s.Last
	}
	w.start, err = w.position.resolve(w.r.ctx, w.r.pool, w.name, s)
	return err
}

// connect gets a lease, and has attach set it up.
func (w *worker) connect(ctx context.Context, attach func(*conn.Lease) error) (*conn.Lease, error) {
	lease, err := w.recovery.Attach(ctx, func(l *conn.Lease) error {
		if w.r.filter != nil {
			if err := l.Require(wire.Publish, 2, "filtering", "3.13"); err != nil {
				return errs.Final(err)
			}
		}
		return attach(l)
	})
	if err == nil {
		w.setLink(true, nil)
	}
	return lease, err
}

// final reports whether a new link would meet the same trouble. Whether other
// errors last is found out by connecting again.
func final(err error) bool {
	return errors.Is(err, superstream.ErrCorrupt) || errors.Is(err, superstream.ErrClosed) || errs.IsFinal(err)
}

// keepFed supplies a consumer that has no group, over one lease after another.
// What is buffered stays, and each lease goes on where the last one stopped.
func (w *worker) keepFed(ctx context.Context, f *feed) error {
	for {
		lease, err := w.connect(ctx, func(l *conn.Lease) error { return f.subscribe(ctx, l) })
		if err != nil {
			f.unsubscribe()
			return err
		}
		err = f.tend(ctx, lease)
		if lease.Release(); ctx.Err() != nil || final(err) {
			return err
		}
		w.recovery.Lost(err)
	}
}
