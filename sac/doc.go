// Package sac decides who in a single-active-consumer group may handle a
// partition's messages. It does no I/O, starts no goroutine and reads no clock:
// events and the time go in, and steps come out. Package consumer drives it; most
// programs need only set a Group there.
//
// A term is one stretch of ownership: read the stored offset, handle messages,
// commit. A [Seat] makes every decision for one partition of one consumer. It
// also keeps the handshake of each subscription that it makes to the broker's lock.
//
// The broker's lock says who should own a partition. Two stored offsets say who
// does, since an owner that has lost its connection carries on without the lock:
// the holder writes a [Heartbeat], and whoever wants the partition writes a [Claim].
// docs/groups.md argues why two holders cannot overlap.
package sac
