package engine

import (
	"errors"
	"math/bits"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/dedup"
	"github.com/warren/warren/superstream"
)

// The broker confirms what it drops. So before a link sends an id that the broker may take
// for a duplicate, the lane finds out what is truly stored.

// restartTime is less than any node takes to start.
const restartTime = time.Second

// contact is what an account that may not read knows of a partition's leader.
type contact struct {
	node   string
	at     time.Time
	broken bool // the log may have been cut short since the lane last attached
}

// renew notes that the leader has been reached on a node.
func (c *contact) renew(node string) {
	c.broken = c.broken || node != c.node || time.Since(c.at) > restartTime
	c.node, c.at = node, time.Now()
}

// leaveLink notes since when the leader may have been away. News of a restart can come late,
// as through a proxy or to a process that was paused, so that is since the oldest unconfirmed
// message left. A node that has restarted does not keep a connection open.
func (l *lane) leaveLink() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.head >= l.everSent || l.link.stalled {
		l.contact.at = time.Now()
	} else if sent := l.p.started.Add(time.Duration(l.at(l.head).sentAt)); sent.After(l.contact.at) {
		l.contact.at = sent
	}
}

// resume declares a link's publisher, under the name that its next message must have.
func (l *lane) resume(k *link) (at dedup.Position, err error) {
	l.mu.Lock()
	next, resends := max(l.lastID, l.filledTo)+1, l.head < l.everSent
	if l.head < l.tail {
		next = max(l.at(l.head).id, l.filledTo+1)
	}
	l.mu.Unlock()
	name := l.reference
	if k.byName {
		name = l.p.cfg.Name
	}
	if err := k.declare(name); err != nil || !k.byName && (name == "" || !resends && !l.p.reference.inherited) {
		return at, err
	}
	if !k.byName {
		next = max(next, l.p.reference.lastID+1)
	}
	at, err = dedup.Find(k.attachment, name, next)
	if k.byName && err == nil {
		err = l.checkName(k.attachment, at)
	} else if !k.byName && l.mustRename(at, err, resends) {
		l.mu.Lock()
		l.reference, l.confirmed = newReference("").name(), 0
		l.mu.Unlock()
		return dedup.Position{}, k.declare(l.reference)
	}
	switch {
	case !k.byName && errors.Is(err, superstream.ErrAccessRefused):
		return dedup.Position{}, nil
	case err != nil || at.HoleEnd == 0:
		return at, err
	}
	l.p.pool.Log().Warn("the broker has lost a batch at the start of a segment, so its messages are sent again", "partition", l.name, "after", at.Stored, "through", at.HoleEnd)
	return at, k.declare(at.Name)
}

// checkName fails if the lane cannot go on under the producer's Name.
func (l *lane) checkName(attachment *conn.Attachment, at dedup.Position) (err error) {
	l.mu.Lock()
	if !l.attached {
		l.reported = at.Reported
	}
	if l.p.ownsName() && l.p.sendsByName() && l.lastID > 0 {
		err = l.checkAlone(at.Reported)
	}
	l.mu.Unlock()
	if err == nil && at.Reported == 0 && (l.attached || l.p.outlet != nil) {
		return l.p.checkIdentity(attachment.Context())
	}
	return err
}

// mustRename reports whether an automatic name can no longer be trusted in this partition.
// Under a new one, all that is unconfirmed is stored, at worst for the second time.
func (l *lane) mustRename(at dedup.Position, err error, resends bool) bool {
	if errors.Is(err, superstream.ErrAccessRefused) && resends && l.contact.broken {
		l.p.pool.Log().Warn("unconfirmed messages may be stored twice, since the producer cannot see what the new leader has: give it read permission", "partition", l.name)
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// After a power cut, a stream can hand out a name whose holder is still there.
	sentUpTo := l.p.reference.lastID
	if l.everSent > 0 {
		sentUpTo = l.lastID
	}
	return err == nil && (at.Reported > sentUpTo || at.Reported < l.confirmed)
}

// skipStored gives their results to the messages up to an id, which need not be sent again.
func (l *lane) skipStored(id uint64) {
	for at := l.head; at < l.ready && l.at(at).id <= id; at++ {
		r := l.at(at)
		switch {
		case !l.packs:
			r.unanswered &^= r.upTo(id)
		case at >= l.everSent:
			continue
		case r.lastID() <= id:
			r.unanswered = 0
		}
		l.leave(at)
	}
	l.advance()
}

// leave counts a record of plain entries as sent, although not all of it need have been.
func (l *lane) leave(at uint64) {
	if at >= l.everSent {
		l.at(at).sentAt, l.everSent = int64(time.Since(l.p.started)), at+1
		l.closeRun(l.everSent)
	}
}

// fillEdge is Fill for a parcel that may not go under the link's name, or not all of it.
// When all before it has its result, the lane attaches again.
func (k *link) fillEdge(dst []byte) (_ []byte, entries int) {
	l := k.lane
	r := l.at(l.sent)
	if inHole := r.unanswered & r.upTo(k.holeEnd); !l.packs && inHole != 0 && !k.misnamed() {
		if k.edgeSent {
			return dst, 0
		}
		k.edgeSent = true
		l.leave(l.sent)
		return l.appendRun(dst, r, inHole), bits.OnesCount64(inHole)
	}
	if l.sent == l.head && !k.misnamed() {
		l.filledTo = k.holeEnd
	}
	if l.sent == l.head {
		k.retire()
	}
	return dst, 0
}
