package sac

import (
	"math/rand/v2"
	"reflect"
	"testing"
)

// driver plays the broker and the consumer around one member, and checks each
// step against what both need.
type driver struct {
	t      *testing.T
	member member
	trail  []string

	next    uint32
	pending map[uint32]bool // updates that await an answer, and whether each activates
	active  bool            // the broker's latest word

	running, draining, aborted bool // the term
	closed, disconnected, left bool
	handled                    int
}

func (d *driver) check(ok bool, rule string) {
	d.t.Helper()
	if !ok {
		d.t.Fatalf("%s; after %v", rule, d.trail)
	}
}

func (d *driver) apply(step Step) {
	if step.Abort {
		d.check(d.running && !d.aborted && d.disconnected, "only a running term is aborted, once, for a disconnection")
		d.aborted = true
	}
	if step.Drain {
		d.check(d.running && !d.draining && !d.aborted, "only a running term drains, once")
		d.draining = true
	}
	holding := d.running && !d.aborted
	for _, id := range step.Answer {
		activates, ok := d.pending[id]
		d.check(ok, "an update is answered once")
		d.check(activates || !holding, "no deactivation is answered while a term may handle or commit")
		delete(d.pending, id)
	}
	d.check(len(step.Answer) == 0 || len(d.pending) == 0, "piled-up updates are answered together")
	if step.Leave {
		d.check(!d.left && !holding, "a member leaves once, and not while a term may handle or commit")
		d.left = true
	}
	if step.Start {
		d.check(!d.running && d.active && !d.left && !d.closed && !d.disconnected, "a term starts only for an active member that has none")
		d.running, d.draining, d.aborted = true, false, false
	}
	d.check(len(d.pending) == 0 || d.running && d.draining, "an update waits only for a draining term")
	d.check(d.running || d.left || !d.active, "an active member has a term")
	d.check(!d.running || d.draining || d.aborted || d.active && !d.closed && !d.disconnected, "a term is told when it must end")
	d.check((d.member.State() == stateLeft) == (d.left && !d.running), "Left means out of the group, with no term")
}

func (d *driver) event(name string) {
	d.trail = append(d.trail, name)
	switch name {
	case "activate", "deactivate":
		d.next++
		d.active = name == "activate"
		d.pending[d.next] = d.active
		d.apply(d.member.Update(d.next, d.active))
	case "deliver":
		may := d.member.State() == stateOwner
		d.check(may == (d.running && !d.draining && !d.aborted), "messages start only in an undisturbed term")
		if may {
			d.handled++
		}
	case "finish":
		if d.running {
			d.running = false
			d.apply(d.member.Finished())
		}
	case "disconnect":
		d.disconnected = true
		d.apply(d.member.Disconnect())
	case "close":
		d.closed = true
		d.apply(d.member.Close())
	}
}

func TestRandomOrdersOfEvents(t *testing.T) {
	names := []string{"activate", "activate", "activate", "deactivate", "deactivate", "deactivate", "deliver", "deliver", "finish", "finish", "disconnect", "close"}
	var handled int
	for seed := range uint64(20_000) {
		random := rand.New(rand.NewPCG(seed, 0))
		d := &driver{t: t, pending: map[uint32]bool{}}
		for range 30 {
			d.event(names[random.IntN(len(names)-int(seed%3))])
		}
		d.event("close")
		d.event("finish")
		d.check(d.member.State() == stateLeft && len(d.pending) == 0, "a closed member ends up out, with everything answered")
		handled += d.handled
	}
	if handled < 1000 {
		t.Errorf("only %d messages were handled, so ownership was hardly tested", handled)
	}
}

func TestADeactivationIsAnsweredOnlyAfterTheTerm(t *testing.T) {
	var m member
	got := []Step{m.Update(1, true), m.Update(2, false), m.Finished()}
	want := []Step{{Answer: []uint32{1}, Start: true}, {Drain: true}, {Answer: []uint32{2}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the steps are %+v, and should be %+v", got, want)
	}
}
