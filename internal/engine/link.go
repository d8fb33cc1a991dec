package engine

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
	lane       *lane
	attachment *conn.Attachment
	publisher  *conn.Publisher
	wake       func() // has Fill called soon
	resends    uint64 // the ids up to it may have left on an earlier link
	byName     bool   // it was made for the caller's sequences
	stalled    bool   // it was given up for want of confirms, with its connection still open
	// holeEnd, unless it is 0, is the highest id that it may send. edgeSent says that it has
	// sent the first part of the record that goes beyond.
	holeEnd  uint64
	edgeSent bool
	retire   func() // has the lane make another link on the same attachment
}

func (k *link) declare(name string) (err error) {
	k.publisher, err = k.attachment.Publish(name, k)
	return err
}

// misnamed reports whether the producer's messages have turned out to have no sequences.
func (k *link) misnamed() bool { return k.byName && !k.lane.p.sendsByName() }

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

// Rest lets go of an outlet's partitions that have nothing in flight. It may not be called
// during a send.
func (p *Producer) Rest() {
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
	var link context.Context
	attach := func(attachment *conn.Attachment) (err error) {
		link, err = l.attach(attachment)
		return err
	}
	err := recovery.Keep(ctx, attach, func(attachment *conn.Attachment) (err error) {
		if first {
			first = false
			attached(nil)
		}
		defer context.AfterFunc(ctx, func() { attachment.Fail(context.Cause(ctx)) })()
		for ; err == nil; err = attach(attachment) {
			<-link.Done()
			l.leaveLink()
			if cause := context.Cause(attachment.Context()); cause != nil {
				l.contact.broken = errors.Is(cause, conn.ErrRestarted)
				return cause
			}
		}
		return err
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

// attach makes the lane a link, and returns a context that ends when it needs another.
func (l *lane) attach(attachment *conn.Attachment) (context.Context, error) {
	l.contact.renew(attachment.Home())
	k := &link{lane: l, attachment: attachment, byName: l.p.sendsByName()}
	at, err := l.resume(k)
	if err != nil {
		return nil, err
	}
	life, retire := context.WithCancel(attachment.Context())
	k.wake, k.holeEnd, k.retire = k.publisher.Wake, at.HoleEnd, retire
	l.contact.broken = false
	l.mu.Lock()
	defer l.mu.Unlock()
	l.link, l.trouble, l.sent, l.attached = k, nil, l.head, true
	if k.misnamed() { // What is stored under the Name says nothing of the producer's own ids.
		at.Stored = 0
	}
	if k.byName { // It can also fall, since the stream may have been made again.
		l.resumed = at.Stored
	}
	l.skipStored(at.Stored)
	if l.head < l.everSent {
		k.resends = l.at(l.everSent - 1).lastID()
	}
	if l.pack != nil {
		l.wakePacker()
	}
	k.wake()
	return life, nil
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
			l.link.stalled = true
			l.link.attachment.Fail(stalled)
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
