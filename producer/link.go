package producer

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// link is one attachment of a lane to its leader, and the lane as the
// connection sees it. A link that has been replaced sends nothing; its late
// confirms still count.
type link struct {
	lane      *lane
	lease     *conn.Lease
	publisher *conn.Publisher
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
	l.mu.Lock()
	defer l.mu.Unlock()
	l.resumed, l.link, l.trouble, l.sent = stored, k, nil, l.head
	if l.head < l.everSent {
		k.resends = l.at(l.everSent - 1).id
	}
	if l.pack != nil {
		l.wakePacker()
	}
	k.publisher.Wake()
	return nil
}

func (l *lane) detach(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.link, l.trouble = nil, cause
}

// Fill implements conn.Source. Entries are copied out under the lock, so that
// the socket never reads a block that a result has freed.
func (k *link) Fill(dst []byte, window, size int) ([]byte, conn.Filled) {
	l := k.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.link != k {
		return dst, conn.Filled{}
	}
	var now int64
	if l.p.hooks.Confirmed != nil {
		now = int64(time.Since(l.p.started))
	}
	filled, limit := conn.Filled{Filtered: l.filtered}, len(dst)+size
	for ; l.sent < l.ready && filled.Entries < window; filled.Entries++ {
		r := l.at(l.sent)
		if filled.Entries > 0 && len(dst)+10+len(r.data) > limit {
			break
		}
		if l.sent >= l.everSent {
			r.sentAt = now
		}
		id := r.id
		if l.sent += uint64(r.span); r.span > 1 {
			id = l.at(l.sent - 1).id
		}
		dst = binary.BigEndian.AppendUint64(dst, id)
		if l.filtered && !r.filtered {
			dst = append(dst, 0xff, 0xff) // a null filter value
		}
		dst = append(dst, r.data...)
	}
	l.everSent = max(l.everSent, l.sent)
	filled.More = l.sent < l.ready
	return dst, filled
}

// last is the record whose id stands for the entry at the head.
func (l *lane) last() *record { return l.at(l.head + uint64(l.at(l.head).span) - 1) }

// Confirm implements conn.Source. Ids mostly come in order, but the broker
// confirms duplicates apart from the rest, and sometimes ahead of them.
func (k *link) Confirm(ids wire.IDs) {
	l := k.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	at := l.head
	for i := range ids.Len() {
		var r *record
		if at < l.everSent {
			end := at + 1
			if l.pack != nil { // Otherwise the next record's address need not wait for this one to load.
				end = at + uint64(l.at(at).span)
			}
			if last := l.at(end - 1); last.id == ids.At(i) {
				r, at = last, end
			}
		}
		if r == nil {
			r = l.find(ids.At(i), l.everSent)
		}
		if r != nil {
			r.settled = true
		}
	}
	l.advance()
}

// Reject implements conn.Source.
func (k *link) Reject(id uint64, err error) {
	l := k.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	if r := l.find(id, l.everSent); r != nil {
		r.settled, r.rejected = true, &SendError{Partition: l.name, Err: err, MaybeStored: id <= k.resends}
	}
	l.advance()
}

// advance reports the answered entries at the head, so that results keep their order.
func (l *lane) advance() {
	var (
		cost, confirmed int
		sentAt          int64
		rejected        error
	)
	for l.head < l.everSent && l.last().settled {
		if first, failure := l.at(l.head), l.last().rejected; failure != nil {
			rejected = failure.Err
		} else if confirmed += int(first.span); sentAt == 0 {
			sentAt = first.sentAt
		}
		cost += l.settle(l.last().rejected)
	}
	if hook := l.p.hooks.Confirmed; hook != nil && confirmed > 0 {
		event := superstream.ConfirmEvent{
			Stream: l.p.cfg.Stream, Partition: l.name, Messages: confirmed,
			Latency: time.Since(l.p.started) - time.Duration(sentAt),
		}
		l.p.callbacks.add(func(Result) { hook(event) }, Result{})
	}
	if l.settled(cost); rejected != nil {
		l.failed(rejected)
	}
	if l.link != nil && l.sent < l.ready {
		l.link.publisher.Wake()
	}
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
