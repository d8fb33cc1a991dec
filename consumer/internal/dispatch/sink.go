package dispatch

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"
)

// gatePoll is how often a sink looks at a partition that is Unproven, and has messages.
const gatePoll = 20 * time.Millisecond

// SinkConfig describes a sink.
type SinkConfig struct {
	// A batch is written once it has Messages or Bytes, or its oldest has waited for Wait.
	Messages, Bytes int
	Wait            time.Duration
	// Values gives Write's context its values.
	Values context.Context
	Write  BatchFunc
}

// Sink gathers the messages of several dispatchers into batches, and writes one batch
// at a time. Its goroutine, the writer, runs for as long as it has an inlet.
//
// A window's lock may be held while mu is taken, and never the other way round.
type Sink struct {
	cfg   SinkConfig
	began time.Time
	wake  chan struct{} // the writer may have something to do

	mu              sync.Mutex
	inlets          []*inlet
	messages, bytes int  // in all of their queues
	first           int  // which inlet is first in the next batch
	running         bool // there is a writer
}

// NewSink returns a sink, which has nothing to close.
func NewSink(cfg SinkConfig) *Sink {
	cfg.Values = context.WithoutCancel(cfg.Values)
	return &Sink{cfg: cfg, began: time.Now(), wake: make(chan struct{}, 1)}
}

func (s *Sink) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// join gives a window its inlet.
func (s *Sink) join(w *window) *inlet {
	in := &inlet{s: s, w: w}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inlets = append(s.inlets, in)
	if !s.running {
		s.running = true
		go s.run()
	}
	return in
}

// run is the writer.
func (s *Sink) run() {
	returned := false
	defer func() {
		if !returned { // User code has ended this goroutine.
			go s.run()
		}
	}()
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		b, wait, more := s.next()
		switch {
		case !more:
			returned = true
			return
		case len(b) > 0:
			s.deliver(b, attempt{})
			continue
		}
		timer.Reset(wait)
		select {
		case <-s.wake:
		case <-timer.C:
		}
	}
}

// next gives a batch that is due, or else how long it is until one may be.
func (s *Sink) next() (b parts, wait time.Duration, more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.inlets) == 0 {
		s.running = false
		return nil, 0, false
	}
	var messages, bytes int
	wait, now := time.Hour, time.Since(s.began)
	for _, in := range s.inlets {
		switch {
		case !in.writable():
		case in.w.cfg.Gate.Has(Unproven):
			wait = min(wait, gatePoll)
		case in.hurried || in.w.cfg.Quota.dry():
			wait = 0
		default:
			messages, bytes = messages+len(in.queue), bytes+in.bytes
			wait = min(wait, s.cfg.Wait-(now-in.queue[0].since))
		}
	}
	if wait <= 0 || s.filled(messages, bytes) {
		b = s.gather()
	}
	return b, wait, true
}

// filled reports whether so much makes a whole batch.
func (s *Sink) filled(messages, bytes int) bool {
	return messages >= s.cfg.Messages || bytes >= s.cfg.Bytes
}

// gather fills a batch: first from the partitions that are being handed over, and
// then evenly from the others. The lock is held.
func (s *Sink) gather() parts {
	s.first = (s.first + 1) % len(s.inlets)
	var leaving, staying parts
	for _, in := range slices.Concat(s.inlets[s.first:], s.inlets[:s.first]) {
		switch {
		case !in.writable() || in.w.cfg.Gate.Has(Unproven):
		case in.w.stopping.Load():
			leaving = append(leaving, part{in: in})
		default:
			staying = append(staying, part{in: in})
		}
	}
	var messages, bytes int
	for _, group := range []parts{leaving, staying} {
		open := make([]*part, len(group))
		for i := range group {
			open[i] = &group[i]
		}
		for len(open) > 0 {
			open = slices.DeleteFunc(open, func(p *part) bool {
				size := p.in.queue[p.n].size()
				if messages == s.cfg.Messages || messages > 0 && size > s.cfg.Bytes-bytes {
					return true
				}
				p.n, messages, bytes = p.n+1, messages+1, bytes+size
				return p.n == len(p.in.queue)
			})
		}
	}
	return slices.DeleteFunc(append(leaving, staying...), func(p part) bool { return p.n == 0 })
}

// part is the first n messages that an inlet has when the part is written. So
// whatever becomes of the parts before it, no message overtakes another.
type part struct {
	in *inlet
	n  int
}

// parts is a batch, with at most one part for each inlet.
type parts []part

// everything is more messages than any batch has.
const everything = math.MaxInt32

func (b parts) size() (n int) {
	for _, p := range b {
		n += p.n
	}
	return n
}

// cut divides a batch after n messages.
func (b parts) cut(n int) (front, back parts) {
	for _, p := range b {
		taken := min(n, p.n)
		n -= taken
		if taken > 0 {
			front = append(front, part{p.in, taken})
		}
		if taken < p.n {
			back = append(back, part{p.in, p.n - taken})
		}
	}
	return front, back
}
