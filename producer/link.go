package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// link is one attachment of a lane to its leader, and the lane as the
// connection sees it. A link that has been replaced sends nothing; its late
// confirms still count.
type link struct {
	lane      *lane
	lease     *conn.Lease
	publisher *conn.Publisher
	wake      func() // has Fill called soon
	resends   uint64 // the ids up to it may have left on an earlier link
}

// start runs a new lane's goroutines, for as long as the producer lives.
func (l *lane) start(persist bool, attached chan<- error) {
	p := l.p
	if p.cfg.Compression != NoCompression {
		l.pack = make(chan struct{}, 1)
		p.spawn(func() { l.runPacker(p.ctx) })
	}
	if !p.spawn(func() { l.run(p.ctx, persist, func(err error) { attached <- err }) }) {
		l.err = context.Cause(p.pool.Context())
		attached <- l.err
	}
}

// rouse attaches an outlet's lane, until it is put to rest. The lock is held.
func (l *lane) rouse() {
	ctx, cancel := context.WithCancel(l.p.ctx)
	done := make(chan struct{})
	l.rest = func() <-chan struct{} { cancel(); return done }
	if !l.p.spawn(func() { defer close(done); l.run(ctx, true, func(error) {}) }) {
		close(done)
		l.err = context.Cause(l.p.pool.Context())
	}
}

// rest is Outlet.Rest.
func (p *Producer) rest() {
	var ending []<-chan struct{}
	for _, l := range p.layout.Load().all {
		l.mu.Lock()
		if l.rest != nil && l.head == l.tail {
			ending, l.rest = append(ending, l.rest()), nil
			l.shrink()
			l.sent, l.ready, l.everSent = l.head, l.head, l.head
		}
		l.mu.Unlock()
	}
	for _, done := range ending {
		<-done
	}
}

// run keeps the lane attached until ctx ends or the partition is gone. It tells
// attached how the first try went.
func (l *lane) run(ctx context.Context, persist bool, attached func(error)) {
	recovery := conn.Recovery{Pool: l.p.pool, Stream: l.name, Role: conn.Publishing, Persist: persist, Failed: l.detach}
	first := true
	err := recovery.Keep(ctx, func(lease *conn.Lease) error { return l.attach(lease, first) }, func(lease *conn.Lease) error {
		if first {
			first = false
			attached(nil)
		}
		return lease.Wait(ctx)
	})
	if first {
		attached(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.link = nil
	switch {
	case l.p.ctx.Err() != nil:
		l.abort(context.Cause(l.p.ctx))
	case ctx.Err() == nil:
		l.abort(err)
	default:
		l.trouble = nil
	}
}

func (l *lane) attach(lease *conn.Lease, first bool) (err error) {
	// The stream may have been made again, so what is left to skip is asked anew.
	l.mu.Lock()
	stored, ask := l.resumed, l.p.cfg.Name != "" && l.p.outlet == nil && (first || l.resumed > l.lastID)
	l.mu.Unlock()
	if ask {
		if stored, err = lease.CommittedSequence(l.p.cfg.Name); err != nil {
			return err
		}
	}
	k := &link{lane: l, lease: lease}
	if k.publisher, err = lease.Publish(l.p.reference.name, k); err != nil {
		return err
	}
	k.wake = k.publisher.Wake
	l.mu.Lock()
	defer l.mu.Unlock()
	l.resumed, l.link, l.trouble, l.sent = stored, k, nil, l.head
	if l.head < l.everSent {
		k.resends = l.at(l.everSent - 1).lastID()
	}
	if l.pack != nil {
		l.wakePacker()
	}
	k.wake()
	return nil
}

func (l *lane) detach(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.link, l.trouble = nil, cause
}

// inspect fails the messages accepted before a tick, and replaces a link on
// which confirms have stopped.
func (l *lane) inspect(expiredBefore int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	expired := func(r *record) bool { return r.accepted < expiredBefore }
	overdue := l.head < l.tail && expired(l.at(l.head))
	var stalled error
	if l.link != nil {
		// Without deduplication a resend repeats messages, so that waits until there is nothing to lose.
		if d := l.link.publisher.Stalled(); d > l.p.pool.Timeout() && (overdue || !l.p.cfg.NoDeduplication) {
			stalled = errs.Errorf(superstream.ErrUnavailable, "no confirm for %v: the broker may have a disk alarm, or the stream no quorum", d.Round(time.Millisecond))
			l.link.lease.Fail(stalled)
		}
	}
	if !overdue {
		return
	}
	cause := fmt.Errorf("%w (%v)", ErrTimeout, l.p.cfg.DeliveryTimeout)
	if why := errors.Join(l.trouble, stalled); why != nil {
		cause = fmt.Errorf("%w: %w", cause, why)
	}
	l.failWhile(cause, expired)
	l.failed(cause)
}
