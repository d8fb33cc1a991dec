// Package sac decides who in a single-active-consumer group may handle a partition's
// messages. It does no I/O, starts no goroutine and reads no clock. Package consumer
// drives it; most programs need only set a Group there.
//
// Who should own a partition is a matter of fairness. A [Roster] lists the members, and
// [Roster.ShareOut] shares the partitions among them, and leaves some to the members of other
// clients. A wrong answer there only costs time.
//
// Who does own it is a matter of safety. A [Seat] is the state machine that decides this
// for one partition of one consumer: events and the time go in, and plans come out. The
// holder stores a [Heartbeat], and whoever wants the partition stores a [Claim].
//
// docs/groups.md draws the states, and argues why two holders cannot overlap.
package sac
