package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/internal/rig/pause"
	"github.com/warren/warren/internal/rig/workload"
)

// start runs a process's program. Its error fails the run, unless the process has died.
func (w *world) start(ctx context.Context, p *process, program func(context.Context, *workload.Process) error) (ended <-chan struct{}) {
	ctx, p.stop = context.WithCancel(ctx)
	done := make(chan struct{})
	w.processes.Go(func() {
		defer close(done)
		pause.During(p.pauses, func() {
			if err := program(ctx, &p.Process); err != nil && !p.isDead() {
				w.failf("%s has failed: %v", p.name, err)
			}
		})
	})
	return done
}

// send runs a sender until it gets to the end of its input alive.
func (w *world) send(ctx, sending context.Context, sender workload.Sender) {
	random := w.random(4)
	for killed := true; killed && ctx.Err() == nil; {
		p := w.process(sender.Name).recorded()
		ended := w.start(ctx, p, func(ctx context.Context, p *workload.Process) error { return sender.Run(ctx, sending, p) })
		if killed = sender.Replays && retry.Sleep(sending, time.Duration(random.Int64N(int64(8*time.Second)))); killed {
			w.tracef("== kill %s", p.name)
			p.die()
			retry.Sleep(ctx, time.Duration(500+random.IntN(1500))*time.Millisecond)
		}
		<-ended
	}
}

// join starts a member.
func (w *world) join(ctx context.Context, number int) {
	p := w.process(fmt.Sprint("member ", number)).recorded()
	p.Member, p.pauses, w.members = number, w.stillTimers(number), append(w.members, p)
	if slices.Contains(w.Others, number) {
		w.start(ctx, p, w.runOther)
		return
	}
	w.start(ctx, p, func(ctx context.Context, p *workload.Process) error {
		err := w.workload.Member(ctx, p)
		// One that exits when it may have been unable to commit counts as dead.
		if ctx.Err() != nil && w.Stranded(number) && (err == nil || errors.Is(err, consumer.ErrOwnershipLost)) {
			w.strike(ledger.Died, number, w.now())
			return nil
		}
		return err
	})
}

// stillTimers lists when a member's timers stand still. In half of its pauses that is from
// the start. In a quarter it is a moment after its sockets, so that it is caught in a write
// that it has decided on. In the rest only its links stall.
func (w *world) stillTimers(member int) (spans []pause.Span) {
	random := w.random(uint64(5 + member))
	for _, s := range w.Steps {
		if s.Action == Pause && s.Target == member {
			from := []time.Duration{s.At, s.At, s.At + 100*time.Millisecond, s.Until}[random.IntN(4)]
			spans = append(spans, pause.Span{From: w.spec.Began.Add(from), Until: w.spec.Began.Add(s.Until)})
			w.tracef("== the timers of member %d will stand still from %v until %v", member, min(from, s.Until), s.Until)
		}
	}
	return spans
}
