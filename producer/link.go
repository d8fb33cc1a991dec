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

// run keeps the lane attached until the producer stops or the partition is
// gone. It tells attached how the first try went.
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
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.link = nil
	l.abort(err)
}

func (l *lane) attach(lease *conn.Lease, first bool) (err error) {
	// The stream may have been made again, so what is left to skip is asked anew.
	l.mu.Lock()
	stored, ask := l.resumed, l.p.cfg.Name != "" && (first || l.resumed > l.lastID)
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
