package engine

import (
	"math/bits"
	"time"

	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// Confirm implements conn.Source. Ids mostly come in order, but the broker
// confirms duplicates apart from the rest, and sometimes ahead of them.
func (k *link) Confirm(ids wire.IDs) {
	l := k.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	guess := l.head
	for i, n := 0, ids.Len(); i < n; {
		at, found := l.locate(ids.At(i), guess)
		if !found {
			i++
			continue
		}
		r, answered := l.at(at), uint64(0)
		for ; i < n && r.holds(ids.At(i)); i++ {
			answered |= l.bit(r, ids.At(i))
		}
		r.unanswered &^= answered
		guess, l.confirmed = at+1, max(l.confirmed, ids.At(i-1))
	}
	l.advance()
}

// Reject implements conn.Source.
func (k *link) Reject(id uint64, err error) {
	l := k.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	if at, found := l.locate(id, l.head); found {
		r := l.at(at)
		r.unanswered &^= l.bit(r, id)
		r.refused |= l.bit(r, id)
		r.rejected = new(l.sendError(err, id <= k.resends))
	}
	l.advance()
}

// locate finds the record that has left and holds an id, trying a guess first.
func (l *lane) locate(id, guess uint64) (at uint64, found bool) {
	if guess < l.everSent && l.at(guess).holds(id) {
		return guess, true
	}
	return l.index(id, l.everSent)
}

// bit stands for the entry with an id that r holds.
func (l *lane) bit(r *record, id uint64) uint64 {
	if l.packs {
		return 1
	}
	return 1 << ((id - r.id) % maxRun)
}

// answers sums up the entries that advance has reported.
type answers struct {
	cost, confirmed int
	sentAt          int64 // of the first that was confirmed
	rejected        error
}

func (a *answers) add(confirmed, cost int, sentAt int64) {
	if a.confirmed == 0 {
		a.sentAt = sentAt
	}
	a.confirmed, a.cost = a.confirmed+confirmed, a.cost+cost
}

// advance reports the answered entries at the head, so that results keep their order.
func (l *lane) advance() {
	var a answers
	if l.packs {
		l.advanceSubEntries(&a)
	} else {
		l.advanceRuns(&a)
	}
	if hook := l.p.hooks.Confirmed; hook != nil && a.confirmed > 0 {
		event := superstream.ConfirmEvent{
			Stream: l.p.cfg.Stream, Partition: l.name, Messages: a.confirmed,
			Latency: time.Since(l.p.started) - time.Duration(a.sentAt),
		}
		l.p.callbacks.add(func(Result) { hook(event) }, Result{})
	}
	l.settled(a.cost)
	if a.rejected != nil {
		l.failed(l.p.sendErrors.unwrap(a.rejected).Err)
	}
	if l.link != nil && l.sent < l.ready {
		l.link.wake()
	}
}

func (l *lane) advanceSubEntries(a *answers) {
	for l.head < l.everSent {
		first := l.at(l.head)
		last := l.at(l.head + uint64(first.span) - 1)
		if last.unanswered != 0 {
			return
		}
		failure, sentAt := last.rejection(), first.sentAt
		confirmed, cost := l.settle(failure)
		if failure != nil {
			a.rejected, confirmed = failure, 0
		}
		a.add(confirmed, cost, sentAt)
	}
}

func (l *lane) advanceRuns(a *answers) {
	report := func(r *record) {
		refused := bits.OnesCount64(r.refused)
		if refused > 0 {
			a.rejected = r.rejection()
		}
		a.add(int(r.count)-refused, int(r.cost), r.sentAt)
		l.conclude(r, r.rejection(), refused)
	}
	for l.head < l.everSent {
		r := l.at(l.head)
		if r.unanswered == 0 {
			report(r)
			l.pop()
			continue
		}
		if answered := bits.TrailingZeros64(r.unanswered); answered > 0 {
			front := r.cut(answered)
			report(&front)
		}
		return
	}
}
