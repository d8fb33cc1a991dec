package sac

import (
	"math/rand/v2"
	"slices"
	"time"
)

// MemberID names one run of a consumer in its group. It is random, and never zero.
type MemberID uint32

// NewMemberID makes one.
func NewMemberID() MemberID { return 1 + rand.N[MemberID](1<<memberBits-1) }

const (
	memberBits, sessionBits, rollBits, lineUpBits, partitionBits = 30, 6, 8, 2, 15
	// An entry's news is what has the roll called when it changes.
	newsBits = 1 + lineUpBits + partitionBits
	// metOthers is set in the entry of a member that knows of other clients' members.
	metOthers = 1 << (newsBits - 1)
	// kept is set in what the roster stores, so that retention does not remove it.
	kept = 1 << 62
)

// Session names the lock that a member holds to show that it lives: its ID, and a count of
// its connections. Nobody else ever has that lock first, so a lock that the broker is
// keeping for a lost node is in nobody's way.
type Session int64

// Entry is what a member stores in its slot of the roster. From the top, it has bit 62,
// the [Session] in 36 bits, the low 8 bits of the [Roll] that it answers, a bit that says
// that the group has other clients' members, in 2 bits how many line-ups the member has called,
// and in 15 how many partitions it knows of. One without bit 62 is an empty slot.
type Entry int64

// Session is the member's, as of the entry.
func (e Entry) Session() Session { return Session(e &^ kept >> (rollBits + newsBits)) }

// HasNews reports whether the entry says anything that the member's former one does not.
func (e Entry) HasNews(former Entry) bool { return (e^former)%(1<<newsBits) != 0 }

func (e Entry) partitions() int     { return int(e % (1 << partitionBits)) }
func (e Entry) lineUps() int        { return int(e >> partitionBits % (1 << lineUpBits)) }
func (e Entry) member() MemberID    { return MemberID(e.Session() >> sessionBits) }
func (e Entry) answers(r Roll) bool { return (Roll(e>>newsBits)^r)%(1<<rollBits) == 0 }

// Roll is the number that a member changes to call the roll, which has every member read
// the roster and store its entry again. It has bit 62, random bits, and a count in the low 8.
type Roll int64

// Next is a new call after r.
func (r Roll) Next() Roll {
	return kept | rand.N[Roll](kept)>>rollBits<<rollBits | (r+1)%(1<<rollBits)
}

// Roster is what one member knows of its group's members. It is not safe for concurrent use.
//
// A member is present until its session's lock is free, or it has left a call of the roll
// unanswered for [RollPatience].
type Roster struct {
	self    MemberID
	session Session
	slots   []Entry
	roll    Roll
	peers   map[MemberID]*peer // nil until the first read
	wants   []Want             // of the last share-out
	others  others
}

// peer is another member.
type peer struct {
	entry   Entry
	heard   bool      // it has stored an entry since the first read
	freed   bool      // its session's lock is free
	excused bool      // that may be from a fault that this member has met too
	owedAt  time.Time // since when it owes an answer; zero if it does not
	silent  bool      // that has lasted too long
}

func (p *peer) present() bool { return !p.silent && (!p.freed || p.excused) }

// NewRoster returns a member's roster, which knows of nobody yet.
func NewRoster(self MemberID) *Roster { return &Roster{self: self} }

// NewSession names the member's next session. Whoever was present stays so until the
// member's next call of the roll has had its time.
func (r *Roster) NewSession() Session {
	r.session = Session(r.self)<<sessionBits | (r.session+1)%(1<<sessionBits)
	for _, p := range r.peers {
		p.excused, p.owedAt = p.present(), time.Time{}
	}
	return r.session
}

// Read takes the slots, and the roll as it was read after them.
func (r *Roster) Read(now time.Time, slots []Entry, roll Roll) {
	known := r.peers
	r.slots, r.roll, r.peers = slots, roll, map[MemberID]*peer{}
	for _, e := range slots {
		if e < kept || e.member() == r.self || r.peers[e.member()] != nil {
			continue
		}
		p := known[e.member()]
		switch {
		case p == nil:
			p = &peer{entry: e, heard: known != nil}
		case p.entry != e:
			r.others.called = r.others.called || e.lineUps() != p.entry.lineUps()
			p = &peer{entry: e, heard: true, freed: p.freed && e.Session() == p.entry.Session()}
		}
		switch {
		case p.heard && e.answers(roll):
			p.owedAt = time.Time{}
		case p.owedAt.IsZero():
			p.owedAt = now
		case now.Sub(p.owedAt) >= RollPatience:
			p.silent = true
		}
		r.peers[e.member()] = p
	}
}

// Freed takes the broker's word that nobody holds a session's lock.
func (r *Roster) Freed(s Session) {
	if p := r.peers[MemberID(s>>sessionBits)]; p != nil && p.entry.Session() == s {
		p.freed = true
	}
}

// Sessions lists those whose end the member needs to hear of.
func (r *Roster) Sessions() (sessions []Session) {
	for _, p := range r.peers {
		if !p.freed {
			sessions = append(sessions, p.entry.Session())
		}
	}
	return sessions
}

// Awaits reports whether a member that may live has yet to answer the roll.
func (r *Roster) Awaits() bool {
	for _, p := range r.peers {
		if (!p.freed || p.present()) && !p.owedAt.IsZero() {
			return true
		}
	}
	return false
}

// Slot is where the member's entry is, or else the first place that is free for it.
func (r *Roster) Slot() (slot int, taken bool) {
	if slot = slices.IndexFunc(r.slots, func(e Entry) bool { return e.member() == r.self }); slot >= 0 {
		return slot, true
	}
	if slot = slices.IndexFunc(r.slots, func(e Entry) bool { return e < kept || !r.peers[e.member()].present() }); slot >= 0 {
		return slot, false
	}
	return len(r.slots), false
}

// Entry is the member's answer to a roll.
func (r *Roster) Entry(roll Roll, partitions int) Entry {
	news := Entry(r.others.lineUps%(1<<lineUpBits))<<partitionBits | Entry(min(partitions, 1<<partitionBits-1))
	if r.others.met {
		news |= metOthers
	}
	return kept | Entry(r.session)<<(rollBits+newsBits) | Entry(roll%(1<<rollBits))<<newsBits | news
}

// hasMetOthers reports whether a peer says that the group has other clients' members.
func (r *Roster) hasMetOthers() bool {
	for _, p := range r.peers {
		if p.present() && p.entry&metOthers != 0 {
			return true
		}
	}
	return false
}

// Members lists those that are present, in the order of their slots. It gives nil until this
// member has a slot, and has heard from each of the others or given it up.
func (r *Roster) Members() (members []Member) {
	if _, taken := r.Slot(); !taken {
		return nil
	}
	for _, e := range r.slots {
		p := r.peers[e.member()]
		switch {
		case e < kept || p != nil && (p.entry != e || !p.present()):
		case p != nil && !p.heard:
			return nil
		case !slices.ContainsFunc(members, func(m Member) bool { return m.ID == e.member() }):
			members = append(members, Member{ID: e.member(), Partitions: e.partitions()})
		}
	}
	return members
}
