package sac

import "time"

// Heartbeat is what a partition's holder stores to show that it is alive, and is
// unrelated to a connection's heartbeat. Zero is none. A positive one is from a member
// that does not read claims.
//
// From the top, a negative one has 39 bits that name the holder, 19 that count its
// heartbeats, 2 for its status, and 3 that say when the next is due. The holder's name is
// its [MemberID], 6 fixed bits and 3 that count its terms. It is all random in releases that keep no roster.
type Heartbeat int64

type status int64

const (
	held      status = iota // the holder answers claims
	unlocked                // it does, and counts on no lock; from a member that keeps no roster, it is handing over
	released                // it has committed and stopped, and the broker chooses its successor
	abandoned               // it has too, but without the lock, so the broker may choose nobody
)

const (
	statusShift, countShift, holderShift, memberShift = 3, 5, 24, 63 - memberBits
	// tag is the fixed bits of a holder's name.
	tag, tagBits, termBits = 0b101101, 6, 3
	// maxStep makes a holder that stays behind store a heartbeat every 64 s.
	maxStep = 5
	// oustedStep is in the last heartbeat of a holder that has stopped because the broker chose another.
	oustedStep = 1
)

func newHeartbeat(m MemberID, term, random uint64) Heartbeat {
	name := (uint64(m)<<tagBits|tag)<<termBits | term%(1<<termBits)
	return Heartbeat(1<<63|name<<holderShift|random%(1<<holderShift)).next(held, 0)
}

// tagged reports whether the holder's release keeps a roster. It is wrong for one in 64 of the others.
func (b Heartbeat) tagged() bool { return b>>(holderShift+termBits)&(1<<tagBits-1) == tag }

// Member is who stored the heartbeat, or zero.
func (b Heartbeat) Member() MemberID {
	if b >= 0 {
		return 0
	}
	return MemberID(b >> memberShift & (1<<memberBits - 1))
}

// next is the same holder's next heartbeat.
func (b Heartbeat) next(s status, step int) Heartbeat {
	count := (b>>countShift + 1) & (1<<(holderShift-countShift) - 1)
	return b>>holderShift<<holderShift | count<<countShift | Heartbeat(s)<<statusShift | Heartbeat(step)
}

func (b Heartbeat) sameHolder(other Heartbeat) bool {
	return b < 0 && b>>holderShift == other>>holderShift
}
func (b Heartbeat) is(s status) bool { return b < 0 && status(b>>statusShift&3) == s }

// hasHolder reports whether a member may be handling messages that will stop if asked.
func (b Heartbeat) hasHolder() bool { return b.is(held) || b.is(unlocked) }

func (b Heartbeat) ousted() bool { return b.is(released) && b.step() == oustedStep }

func (b Heartbeat) step() int { return int(b & 7) }

// due is how soon a holder that has messages waiting shows its next sign of life.
func (b Heartbeat) due() time.Duration { return 2 * lease << min(b.step(), maxStep) }

// Claim is what a member stores when it wants a partition. Zero is none. It has
// bit 62 set, so that retention keeps it, 60 random bits, and 2 for its purpose. The low
// 16 of the random bits are all set in an heir's challenge.
type Claim int64

type purpose int64

const (
	ask       purpose = iota // the partition is the claimant's: hand over
	challenge                // the holder seems to be gone: show a sign of life
	take                     // the claimant is starting
	withdraw                 // it has left the lock without having been chosen
)

func newClaim(random uint64, p purpose) Claim { return Claim(1<<62|random>>4<<2) | Claim(p) }

func (c Claim) purpose() purpose { return purpose(c & 3) }

const byHeir Claim = 0xffff << 2

// isHeirsChallenge reports whether the claimant subscribes to the lock next, unlike a mere standby.
func (c Claim) isHeirsChallenge() bool { return c.purpose() == challenge && c&byHeir == byHeir }

// Poll is a visit to the partition's leader: store the Claim or the Heartbeat if one
// is set, wait until most replicas have it, and then read an [Observation].
type Poll struct {
	Claim     Claim
	Heartbeat Heartbeat
	// Look is a standby's poll, which needs the Offset wherever it is kept. Peek
	// also needs Last.
	Look, Peek bool
	// Routine says that it is likely to find nothing new.
	Routine bool
}

// Observation is what a poll has read, in the order of the fields.
type Observation struct {
	Claim     Claim
	Heartbeat Heartbeat
	// Offset is the group's if Stored is true, and otherwise the one before its start.
	Offset int64
	Stored bool
	// Last is the newest message's offset.
	Last int64
}
