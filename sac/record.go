package sac

import "time"

// Beacon is what a partition's holder stores to show that it is alive. Zero is
// none. A positive one is from a member that does not read claims.
//
// From the top, a negative one has 39 bits that name the holder, 19 that count its
// beacons, 2 for its stance, and 3 that say when the next is due.
type Beacon int64

type stance int64

const (
	held      stance = iota // the holder answers claims
	leaving                 // it does, and is finishing a hand-over
	released                // it has committed and stopped
	abandoned               // it has too, but the broker may choose nobody for a minute
)

const (
	stanceShift, countShift, holderShift = 3, 5, 24
	// maxStep makes a holder that stays behind store a beacon every 64 s.
	maxStep = 5
)

func newBeacon(random uint64) Beacon { return Beacon(1<<63 | random>>holderShift<<holderShift) }

// next is the same holder's next beacon.
func (b Beacon) next(s stance, step int) Beacon {
	count := (b>>countShift + 1) & (1<<(holderShift-countShift) - 1)
	return b>>holderShift<<holderShift | count<<countShift | Beacon(s)<<stanceShift | Beacon(step)
}

func (b Beacon) sameHolder(other Beacon) bool { return b < 0 && b>>holderShift == other>>holderShift }
func (b Beacon) is(s stance) bool             { return b < 0 && stance(b>>stanceShift&3) == s }

// hasHolder reports whether a member may be handling messages that will stop if asked.
func (b Beacon) hasHolder() bool { return b.is(held) || b.is(leaving) }

func (b Beacon) step() int { return int(b & 7) }

// due is how soon a holder that has messages waiting shows its next sign of life.
func (b Beacon) due() time.Duration { return 2 * time.Second << min(b.step(), maxStep) }

// Claim is what a member stores when it wants a partition. Zero is none. It has
// bit 62 set, so that retention keeps it, 60 random bits, and 2 for its purpose.
type Claim int64

type purpose int64

const (
	ask       purpose = iota // the broker has chosen the claimant: hand over
	challenge                // messages are waiting: show a sign of life
	take                     // the claimant is starting
)

func newClaim(random uint64, p purpose) Claim { return Claim(1<<62|random>>4<<2) | Claim(p) }

func (c Claim) purpose() purpose { return purpose(c & 3) }

// Errand is a visit to the partition's leader: store the Claim or the Beacon if one
// is set, wait until most replicas have it, and then read a [Record].
type Errand struct {
	Claim  Claim
	Beacon Beacon
	// Look is a standby's errand, which needs the Offset wherever it is kept. Peek
	// also needs Last.
	Look, Peek bool
	// Routine says that it is likely to find nothing new.
	Routine bool
}

// Record is what an errand has read, in the order of the fields.
type Record struct {
	Claim  Claim
	Beacon Beacon
	// Offset is the group's if Stored is true, and otherwise the one before its start.
	Offset int64
	Stored bool
	// Last is the newest message's offset.
	Last int64
}
