package sac

import "time"

// Every time in this package follows from these three. Members of released versions keep
// the same lease and the same patiences, so those cannot change.
const (
	// lease is how long after it was last sure of a partition a holder starts handlers and commits.
	lease = time.Second
	// idleEvery is how often a holder that has the lock and no work reads the claim.
	idleEvery = 4 * lease
	// brokerWait is how long the broker waits for an answer to an update, or for a lost node.
	brokerWait = time.Minute
)

// What a holder keeps to.
const (
	// pollEvery is how often it reads the claim while the lock does not renew its lease.
	pollEvery = lease / 4
	// heardLasts is how long the lock's connection may be silent before those reads begin.
	heardLasts = lease * 6 / 10
	// abortAfter is when it ends the context of a handler that has outlasted the lease.
	abortAfter = lease * 13 / 10
	// lockLasts is how long after a read of the claim the lock renews the lease.
	lockLasts = idleEvery + lease
	// lockedAbortAfter takes the place of abortAfter, from that read, while it has the lock.
	lockedAbortAfter = lockLasts + shortPatience
	// giveUpAfter is when it ends a term that has no handler running.
	giveUpAfter = 10 * lease
	// releaseLimit bounds its wait for the last heartbeat, without which a successor only waits longer.
	releaseLimit = 3 * lease
	// answerLimit is when a hand-over is cut short, whatever user code is doing.
	answerLimit = brokerWait - releaseLimit
)

// What a claimant keeps to.
const (
	// shortPatience is how long a holder without the lock gets to answer.
	shortPatience = lease * 3 / 2
	// longPatience is for one that may have the lock, or has probably had the claimant's trouble too.
	longPatience = lockedAbortAfter + lease/2
	// maxWaitStep is the most that one poll counts towards a patience. While the leader is
	// slow to answer the claimant, it is slow for the holder too.
	maxWaitStep = lease * 4 / 10
	// troubleLasts is how long after trouble the patience is long.
	troubleLasts = brokerWait / 3
	// lostLockLasts is how long after trouble the broker may be keeping a lock for a lost node.
	lostLockLasts = brokerWait * 5 / 4
	// soon is the pause before a poll that repeats another.
	soon = lease / 20
	// choiceLimit is how long the broker may take to choose the heir of a partition that has no holder.
	choiceLimit = 2 * lease
	// stallsBeforePressing take as long as another client's member gets to commit. After that, the
	// broker has probably chosen it without telling it.
	stallsBeforePressing = int(brokerWait / longPatience)
)

// What keeps the changes among a lock's subscribers apart. If two come together, the broker can
// have a subscriber step down, choose that one again, and never tell it.
const (
	// ChangeEvery is how far apart a seat ends its subscriptions, if it has several.
	ChangeEvery = lease / 4
	// ShakeEvery is how far apart a shake adds subscriptions.
	ShakeEvery = 2 * ChangeEvery
	// ShakeLimit is how long it waits for the lock, which is as long as another may take to step down.
	ShakeLimit = brokerWait
	// rejoinAfter is how long a seat that has left the lock stays away, so that another is chosen.
	rejoinAfter = 2 * ChangeEvery
	// lingerFor is how long a former heir stays, while the new one joins. It ends between two
	// share-outs, since members make those at the same times, and the next may have another join.
	lingerFor = 2*RollEvery + ChangeEvery/2
	// pressEvery is how long an heir waits to be chosen. It is out of step with the times
	// above, which a former heir may be keeping at the same lock.
	pressEvery = lease * 9 / 10
)

// What the roster keeps to.
const (
	// RollEvery is how often a member looks whether the roll has been called.
	RollEvery = lease / 2
	// RollPatience is how long it gets to answer.
	RollPatience = 5 * lease
	// handOverLasts is how long a partition may be without a holder on its way from one member to another.
	handOverLasts = lease * 3 / 2
	// lockTakes is what each partition adds to that while the whole group is moving.
	lockTakes = lease / 50
	// lineUpLasts is how long it is until all members have followed a line-up, and its result shows.
	lineUpLasts = 2 * handOverLasts
	// shakeTakes is how far apart neighbouring partitions' shakes begin, so that a wide group has few at once.
	shakeTakes = 5 * lockTakes
)
