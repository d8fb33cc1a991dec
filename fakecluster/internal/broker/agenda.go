package broker

import (
	"slices"
	"sort"
	"time"
)

type event struct {
	at  time.Time
	run func()
}

// agenda is what is going to happen. Events of one instant keep their order.
type agenda struct {
	events  []event // the soonest last
	timer   *time.Timer
	running bool
}

func (a *agenda) stop() {
	a.events = nil
	if a.timer != nil {
		a.timer.Stop()
	}
}

// after calls run, with the lock, once d has passed.
func (b *Broker) after(d time.Duration, run func()) { b.at(time.Now().Add(d), run) }

func (b *Broker) at(t time.Time, run func()) {
	if b.closed {
		return
	}
	a := &b.agenda
	i := sort.Search(len(a.events), func(i int) bool { return !a.events[i].at.After(t) })
	a.events = slices.Insert(a.events, i, event{t, run})
	switch {
	case a.timer == nil:
		a.timer = time.AfterFunc(time.Until(t), b.runAgenda)
	case i == len(a.events)-1 && !a.running:
		a.timer.Reset(time.Until(t))
	}
}

func (b *Broker) runAgenda() {
	b.mu.Lock()
	defer b.mu.Unlock()
	a := &b.agenda
	a.running = true
	for len(a.events) > 0 {
		last := len(a.events) - 1
		e := a.events[last]
		wait := time.Until(e.at)
		if wait > 0 {
			a.timer.Reset(wait)
			break
		}
		a.events = slices.Delete(a.events, last, last+1)
		e.run()
	}
	a.running = false
}
