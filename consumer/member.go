package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/sac"
	"github.com/warren/warren/superstream"
)

const (
	// maxUpdates bounds the updates that wait for the worker, which takes them at once.
	maxUpdates = 1024
	// answerLimit is when a hand-over is cut short, whatever user code is doing.
	// At 60 s the broker would drop the connection, with all its partitions.
	answerLimit = 57 * time.Second
	// endPoll is how often a standby looks whether the owner has reached the end.
	endPoll = 200 * time.Millisecond
)

type update struct {
	correlation uint32
	active      bool
}

// member is a worker's place in the group, on one lease.
//
// Its subscription never has credit, and serves only as the lock on the
// partition. Each term reads through a subscription of its own, so no chunk or
// credit can carry over from one activation to the next.
type member struct {
	w       *worker
	lease   *conn.Lease
	sub     *conn.Subscription
	updates chan update
	state   sac.Member

	term     *term
	finished chan struct{} // the term's run has returned
	overdue  *time.Timer
	watch    *poll // the look-out of a standby
}

// stayInGroup joins the group, and again whenever the membership ends early.
func (w *worker) stayInGroup() error {
	for !w.complete && w.r.ctx.Err() == nil {
		m := &member{w: w, finished: make(chan struct{}, 1)}
		rejoin := w.r.rejoins.next()
		if _, err := w.connect(w.r.ctx, m.join); err != nil {
			if m.sub != nil {
				m.sub.Close()
			}
			return err
		}
		m.serve(rejoin)
		lost := context.Cause(m.lease.Context())
		switch m.lease.Release(); {
		case final(lost):
			return lost
		case lost != nil:
			w.lookout.former = m.lease.Conn
			w.recovery.Lost(lost)
		case !w.complete && w.r.ctx.Err() == nil:
			w.setLink(false, errNoOwner)
			retry.Sleep(w.r.ctx, rejoinPause)
		}
	}
	return nil
}

func (m *member) join(lease *conn.Lease) (err error) {
	cfg, updates := m.w.r.cfg, make(chan update, maxUpdates)
	properties := map[string]string{"single-active-consumer": "true", "name": cfg.Group}
	if m.w.name != cfg.Stream {
		properties["super-stream"] = cfg.Stream
	}
	m.lease, m.updates = lease, updates
	m.sub, err = lease.Subscribe(m.w.r.ctx, wire.OffsetSpec{Type: wire.OffsetNext}, properties, conn.Sink{
		Update: func(correlation uint32, active bool) {
			select {
			case updates <- update{correlation, active}:
			default:
				lease.Fail(errs.Errorf(superstream.ErrUnavailable, "over %d group updates are waiting", maxUpdates))
			}
		},
	})
	if conn.HasCode(err, wire.PreconditionFailed) {
		return errs.Invalid("%w: group %q has members that read this partition as a plain stream and as part of a super stream: use one way, or another name", err, cfg.Group)
	}
	return err
}

// serve feeds events to the state machine until the member has left.
func (m *member) serve(rejoin <-chan struct{}) {
	stopping, broken := m.w.r.ctx.Done(), m.lease.Context().Done()
	ended := m.watchEnd()
	defer ended.stop()
	m.watch = m.watchOwner()
	for reached := ended.done; m.state.State() != sac.Left; {
		select {
		case u := <-m.updates:
			m.apply(m.state.Update(u.correlation, u.active))
		case <-m.finished:
			m.termFinished()
		case <-broken:
			broken = nil
			m.apply(m.state.Disconnect())
		case <-stopping:
			stopping = nil
			m.apply(m.state.Close())
		case <-rejoin:
			rejoin = nil
			m.apply(m.state.Close())
		case <-m.watch.done:
			m.watch = &poll{}
			m.apply(m.state.Close())
		case <-reached:
			reached = nil
			m.apply(m.state.Close())
		}
	}
	m.watch.stop()
	m.w.complete = m.w.complete || ended.stop()
}

func (m *member) termFinished() {
	if m.overdue != nil {
		m.overdue.Stop()
	}
	if m.lease.Context().Err() != nil {
		m.apply(m.state.Disconnect())
	} else if m.w.complete || m.w.r.ctx.Err() != nil {
		m.apply(m.state.Close())
	}
	if m.apply(m.state.Finished()); m.state.State() == sac.Standby {
		m.watch = m.watchOwner()
	}
}

func (m *member) apply(step sac.Step) {
	if step.Abort {
		m.term.abort(context.Cause(m.lease.Context()))
	}
	if step.Drain {
		m.term.stop()
		m.overdue = time.AfterFunc(answerLimit, func() { m.lease.Fail(errors.New("a callback or the store held up the hand-over")) })
	}
	if len(step.Answer) > 0 {
		m.sub.Answer(step.Answer...)
	}
	if step.Leave {
		m.sub.Leave(context.WithoutCancel(m.w.r.ctx))
	}
	if step.Start {
		m.watch.stop()
		m.watch = &poll{}
		t := newTerm(m.w, m.lease)
		m.term = t
		go func() {
			defer func() { m.finished <- struct{}{} }()
			t.run()
		}()
	}
}

// poll is a goroutine that asks a question until the answer is yes.
type poll struct {
	done   chan struct{} // closed at yes
	cancel context.CancelFunc
	gone   chan struct{}
}

func startPoll(ctx context.Context, every func() time.Duration, ask func(context.Context) bool) *poll {
	ctx, cancel := context.WithCancel(ctx)
	p := &poll{done: make(chan struct{}), cancel: cancel, gone: make(chan struct{})}
	go func() {
		defer close(p.gone)
		for retry.Sleep(ctx, every()) {
			if ask(ctx) {
				close(p.done)
				return
			}
		}
	}()
	return p
}

// stop ends the poll, and reports whether the answer was yes. A zero poll
// asks nothing.
func (p *poll) stop() bool {
	if p.cancel == nil {
		return false
	}
	p.cancel()
	<-p.gone
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// watchEnd finds out when other members have taken the partition to the run's end.
func (m *member) watchEnd() *poll {
	w, cfg := m.w, m.w.r.cfg
	if !cfg.StopAtEnd {
		return &poll{}
	}
	return startPoll(w.r.ctx, func() time.Duration { return endPoll }, func(ctx context.Context) bool {
		if w.term.Load() != nil {
			return false
		}
		stored, ok, err := cfg.storeOn(m.lease.Conn).Load(ctx, cfg.Group, w.name)
		return err == nil && (ok && stored >= w.end || !ok && w.start > w.end)
	})
}
