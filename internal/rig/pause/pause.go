// Package pause stops the timers of one simulated process, as SIGSTOP would, while the
// rest of a synctest bubble goes on.
//
// A goroutine that is blocked wakes only for a timer or a socket. A process's pauses are
// known beforehand, so a timer that would fire during one is set for its end instead. The
// product has no hook for that: [Main] builds the test again from a copy of the source in
// which timers are set through this package.
package pause

import (
	"context"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// Span is a time in which no timer fires.
type Span struct{ From, Until time.Time }

// process is known by its profiler labels, which are all that a goroutine inherits.
type process struct {
	labelled context.Context
	pauses   []Span
}

var processes sync.Map // by the address of their labels

//go:linkname labels runtime/pprof.runtime_getProfLabel
func labels() unsafe.Pointer

func current() *process {
	found, _ := processes.Load(labels())
	p, _ := found.(*process)
	return p
}

// During calls program, which has the pauses, as have all goroutines that come from it.
// They must be in order of time.
func During(pauses []Span, program func()) {
	pprof.Do(context.Background(), pprof.Labels("process", "paused"), func(ctx context.Context) {
		processes.Store(labels(), &process{ctx, pauses})
		defer processes.Delete(labels())
		program()
	})
}

func (p *process) postpone(due time.Time) time.Time {
	for _, s := range p.pauses {
		if due.After(s.From) && due.Before(s.Until) {
			due = s.Until
		}
	}
	return due
}

// Postpone moves a timer's duration or deadline out of the calling process's pauses. Any
// other value stays as it is, since not every method named Reset is a timer's.
func Postpone[T any](when T) T {
	if p := current(); p != nil {
		switch v := any(&when).(type) {
		case *time.Duration:
			*v = time.Until(p.postpone(time.Now().Add(*v)))
		case *time.Time:
			*v = p.postpone(*v)
		}
	}
	return when
}

// Inherit makes a callback part of the calling process, whichever goroutine starts it.
func Inherit(f func()) func() {
	p := current()
	if p == nil {
		return f
	}
	return func() {
		pprof.SetGoroutineLabels(p.labelled)
		f()
	}
}

// Ticker takes the place of [time.Ticker].
type Ticker struct {
	C       <-chan time.Time
	stopped atomic.Bool
}

// NewTicker takes the place of [time.NewTicker].
func NewTicker(every time.Duration) *Ticker {
	ticks := make(chan time.Time, 1)
	t := &Ticker{C: ticks}
	var tick func()
	tick = Inherit(func() {
		if t.stopped.Load() {
			return
		}
		select {
		case ticks <- time.Now():
		default:
		}
		time.AfterFunc(Postpone(every), tick)
	})
	time.AfterFunc(Postpone(every), tick)
	return t
}

// Stop ends the ticks.
func (t *Ticker) Stop() { t.stopped.Store(true) }

// Tick takes the place of [time.Tick].
func Tick(every time.Duration) <-chan time.Time { return NewTicker(every).C }
