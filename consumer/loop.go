package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/consumer/internal/group"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/sac"
)

const (
	// handlerGrace is how long a handler gets to return once its context has ended.
	handlerGrace = time.Second
	// closingTime is what callbacks and the last commit get beyond the drain timeout.
	closingTime = 10 * time.Second
)

// phase is where a partition stands. docs/architecture.md draws how they follow one
// another. Most have a task: the one goroutine whose end moves the phase on.
type phase uint8

const (
	locating phase = iota // the task fixes the run's start and end
	standby               // there is no term, and no task
	opening               // the task finds where the term starts
	handling              // the task dispatches
	draining              // the same, but it starts nothing new and has until the drain timeout
	overdue               // the same, but the handler's context has ended
	closing               // the task calls OnRevoked and commits, or calls OnLost
	ended
)

// event is something that a helper tells the loop.
type event interface{ isEvent() }

type (
	// taskEnded is the end of a phase's task.
	taskEnded struct {
		task int
		err  error
	}
	// termFailed is an error that ends a term, from outside its task.
	termFailed struct {
		term *term
		err  error
	}
	// troubled says why a part of the partition does not work, or with nil that it does.
	troubled struct {
		part part
		term *term // nil for a part that outlasts terms
		err  error
	}
	// fromGroup is an event of the member or of the sharer.
	fromGroup struct{ news group.Event }
)

func (taskEnded) isEvent()  {}
func (termFailed) isEvent() {}
func (troubled) isEvent()   {}
func (fromGroup) isEvent()  {}

// part is something that must work for a partition to count as connected.
type part uint8

const (
	lockPart part = iota
	trackerPart
	readerPart
	storePart
	ownerPart
	parts
)

// loop is the state of the one goroutine that changes a partition's phase. It never
// blocks but to wait for an event, and messages do not pass through it.
type loop struct {
	*run
	p       *partition
	seat    *group.Seat // nil without a group
	helpers sync.WaitGroup

	phase    phase
	task     int       // the number of the phase's task
	deadline time.Time // of draining or overdue
	bounds   *bounds
	term     *term // from opening to closing
	previous *term // the last that opened
	trouble  [parts]error
	looks    retry.Backoff // a standby's, while the Store is down
	reading  bool          // the term's reader is subscribed
	unsaved  error         // what a lost term left uncommitted, until the member is back in its group
}

// serve runs the partition, which is one of count, to its end.
func (l *loop) serve(count int) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(l.ctx))
	l.bounds = new(bounds)
	if l.cfg.Group != "" {
		l.seat, l.looks = l.newSeat(ctx, l.p, count), storeBackoff()
	}
	r, p, b, m := l.run, l.p, l.bounds, l.seat
	l.enter(locating, func() error {
		if err := b.locate(r, p); err != nil || m == nil {
			return err
		}
		return b.settle(r, p, m)
	})

	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for stopping := l.ctx.Done(); l.phase != ended; {
		timer.Reset(time.Until(l.wake()))
		select {
		case e := <-l.p.events:
			l.take(e)
		case u := <-l.seat.Updates():
			l.follow(l.seat.Updated(u))
		case <-stopping:
			stopping = nil
			l.quit()
		case <-timer.C:
			l.tick()
		}
		l.publish()
	}
	if l.unsaved != nil {
		l.fail(l.unsaved)
	}
	close(l.p.gone)
	l.seat.AwaitLeave()
	cancel()
	l.seat.Wait()
	l.helpers.Wait()
}

// enter changes the phase, and starts its task if it has one of its own.
func (l *loop) enter(next phase, task func() error) {
	l.phase = next
	if task == nil {
		return
	}
	l.task++
	l.publish()
	number, post := l.task, l.p.post
	go func() { // Nothing waits for it, since a handler may never return.
		err := dispatch.ErrGoexit
		defer func() { post(taskEnded{number, err}) }()
		err = errs.Guard(task)
	}()
}

func (l *loop) wake() time.Time {
	wake := time.Now().Add(time.Hour)
	if l.phase == draining || l.phase == overdue {
		wake = l.deadline
	}
	if m := l.seat; m != nil && !m.Wake().IsZero() && m.Wake().Before(wake) {
		wake = m.Wake()
	}
	return wake
}

func (l *loop) take(e event) {
	switch e := e.(type) {
	case taskEnded:
		if e.task == l.task {
			l.advance(e.err)
		}
	case termFailed:
		if e.term == l.term && l.phase != closing {
			l.judge(e.err)
			l.drain()
		}
	case troubled:
		if e.term == nil || e.term == l.term {
			l.trouble[e.part] = e.err
			l.reading = l.reading || e.part == readerPart
		}
	case fromGroup:
		l.takeFromGroup(e.news)
	}
}

// advance moves on from a phase whose task has ended.
func (l *loop) advance(err error) {
	switch l.phase {
	case locating:
		l.located(err)
	case opening:
		l.opened(err)
	case handling, draining, overdue:
		l.term.reachedEnd = err == nil || errors.Is(err, errGivenUp)
		l.judge(err)
		l.close()
	case closing:
		l.closed(err)
	case standby, ended:
	}
}

func (l *loop) located(err error) {
	if err != nil && l.alive.Err() == nil {
		l.fail(err)
	}
	switch {
	case l.ctx.Err() != nil:
		l.enter(ended, nil)
	case l.seat == nil:
		l.open(false)
	default:
		l.enter(standby, nil)
		l.seat.Connect()
		if l.cfg.StopAtEnd {
			l.follow(sac.Event{Kind: sac.Wanted, Want: sac.Want{Mine: true}})
		}
	}
}

// follow gives the seat an event, and does what it says.
func (l *loop) follow(e sac.Event) {
	if l.seat == nil || l.phase == locating || l.phase == ended {
		return
	}
	at := sac.Moment{Now: time.Now()}
	if l.term != nil && l.phase != opening {
		l.term.describe(&at)
		at.Behind = at.Behind || !l.reading || l.trouble[readerPart] != nil
	} else {
		at.Behind, at.Committed, at.Attempted = true, minOffset, maxOffset
	}
	plan := l.seat.Step(e, at)
	l.p.gate.Set(dispatch.Unproven, plan.Hold)
	switch {
	case plan.Abort:
		l.term.lose(errCutOff(l.p.name, l.trouble[lockPart]))
		l.drain()
	case plan.Drain:
		l.drain()
	}
	l.seat.CarryOut(plan)
	if plan.Ownerless {
		l.trouble[ownerPart] = group.ErrNoOwner
	}
	switch {
	case plan.Start:
		l.trouble[ownerPart] = nil
		l.open(plan.Begun)
	case plan.Done:
		l.enter(ended, nil)
	}
}

func (l *loop) open(begun bool) {
	t, previous := newTerm(l.run, l.p, l.bounds), l.previous
	l.term = t
	l.enter(opening, func() error { return t.open(begun, previous) })
}

func (l *loop) opened(err error) {
	t := l.term
	l.trouble[storePart] = nil
	if err != nil || t.owned.Err() != nil {
		l.judge(err)
		l.finish()
		return
	}
	l.previous, l.unsaved = t, nil
	t.assigned.Store(true)
	l.helpers.Go(t.supply)
	l.helpers.Go(t.commitRegularly)
	l.enter(handling, t.handle)
	if t.intake.Err() != nil {
		l.drain()
	}
}

// judge decides what an error of the term means for the run.
func (l *loop) judge(err error) {
	switch {
	case err == nil || errors.Is(err, dispatch.ErrStopped) || errors.Is(err, errGivenUp):
	case l.seat != nil && (errors.Is(err, ErrOwnershipLost) || errors.Is(err, errPassing) && l.ctx.Err() == nil):
		l.log.Warn("giving up the partition for a moment", "partition", l.p.name, "group", l.cfg.Group, "cause", err)
		l.term.lose(errs.Errorf(ErrOwnershipLost, "partition %q was given up: %v", l.p.name, err))
	default:
		l.fail(err)
	}
}

// drain has the term start nothing more. One that is lost gets no time to finish.
func (l *loop) drain() {
	l.term.stopIntake()
	if l.phase == handling {
		l.term.dispatcher.Stop()
		l.deadline = time.Now().Add(l.cfg.DrainTimeout)
		l.enter(draining, nil)
	}
	if l.phase == draining && l.term.owned.Err() != nil {
		l.deadline = time.Now().Add(handlerGrace)
		l.enter(overdue, nil)
	}
}

func (l *loop) tick() {
	switch expired := !time.Now().Before(l.deadline); {
	case l.phase == draining && expired:
		l.term.cancel(ErrDrainTimeout)
		l.deadline = time.Now().Add(handlerGrace)
		l.enter(overdue, nil)
	case l.phase == overdue && expired:
		l.log.Warn("a handler is ignoring its context", "partition", l.p.name)
		if l.ctx.Err() != nil {
			l.fail(errs.Errorf(ErrDrainTimeout, "a handler of partition %q is still running after its context ended: have it obey its context", l.p.name))
		}
		l.close()
	}
	l.follow(sac.Event{Kind: sac.Tick})
}

// quit has the partition leave for good.
func (l *loop) quit() {
	if l.seat != nil {
		l.follow(sac.Event{Kind: sac.Closed})
	} else if l.term != nil {
		l.drain()
	}
}

func (l *loop) close() {
	t, limit := l.term, l.cfg.DrainTimeout
	if l.phase != handling {
		limit = time.Until(l.deadline)
	}
	t.stopIntake()
	l.enter(closing, func() error { return t.close(max(limit, 0) + closingTime) })
}

func (l *loop) closed(err error) {
	if errors.Is(err, ErrOwnershipLost) && l.ctx.Err() != nil { // No later term will commit it.
		l.fail(err)
	}
	l.judge(err)
	if t := l.term; l.seat != nil && t.owned.Err() != nil && t.committable() > t.committed.Load() {
		l.unsaved = fmt.Errorf("commit offset %d of partition %q: %w", t.committable(), l.p.name, context.Cause(t.owned))
	}
	l.p.complete = l.term.reachedEnd && err == nil && l.term.owned.Err() == nil
	l.p.gate.Set(dispatch.Parked, false)
	l.finish()
}

// finish ends the term.
func (l *loop) finish() {
	t := l.term
	t.wasLost = t.owned.Err() != nil
	t.lose(notOwned(l.p.name))
	if l.seat == nil {
		l.enter(ended, nil)
		return
	}
	if t == l.previous {
		l.seat.Remember(t.feed.Mark())
	}
	if l.p.complete || l.ctx.Err() != nil {
		l.quit()
	}
	l.term, l.reading, l.trouble[readerPart], l.trouble[storePart] = nil, false, nil, nil
	l.enter(standby, nil)
	l.follow(sac.Event{Kind: sac.Finished})
}

// publish makes the loop's state visible to Status and the sharer.
func (l *loop) publish() {
	r := report{phase: l.phase, term: l.previous, connected: l.reading}
	if l.phase != locating {
		r.bounds = l.bounds
	}
	if l.seat != nil {
		r.connected = l.seat.InPlace()
		r.joined = r.connected || l.p.said.joined
	}
	for _, err := range l.trouble {
		if err != nil && r.trouble == nil {
			r.connected, r.trouble = false, err
		}
	}
	if l.phase == ended {
		r.connected, r.trouble = false, nil
	}
	l.p.mu.Lock()
	l.p.said = r
	l.p.mu.Unlock()
}
