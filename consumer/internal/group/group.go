// Package group does a consumer group's I/O with the broker. Package sac makes the
// decisions, and package consumer's loop joins the two.
//
// In each partition a [Member] holds the broker's lock and runs its seat's polls, and a
// [Tracker] reaches what is stored for the group. One [Joiner] has all of a consumer's
// partitions join in turns. They know a partition only as a [Partition], and report to it
// by events.
package group

import (
	"errors"
	"log/slog"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/sac"
)

var (
	// ErrOwnershipLost is the consumer's error of that name.
	ErrOwnershipLost = errors.New("the partition is not owned")
	// ErrNoOwner is why a consumer leaves its group for a moment.
	ErrNoOwner = errors.New("the partition seems to have no owner, so the consumer is joining its group again")
)

// Config is what a consumer's members and its joiner have in common.
type Config struct {
	Pool          *conn.Pool
	Log           *slog.Logger
	Stream, Group string
	// Subset says that the consumer has named the partitions that it reads.
	Subset bool
	// StopAtEnd has a standby look often whether the owner has reached the end.
	StopAtEnd bool
	// Signs go from the members to the joiner.
	Signs *Signs
}

// Partition is the side of a partition that its member and the joiner see. Any goroutine
// may call its methods.
type Partition interface {
	Name() string
	// Tracker is asked for only while the report shows that the leader has been reached.
	Tracker() *Tracker
	// Post gives the partition's loop an event, unless that has ended.
	Post(Event)
	// Report is what the loop has last said of itself.
	Report() Report
	// Owned reports whether there is a term, and the last chunk that it has seen.
	Owned() (mark wire.Chunk, owned bool)
}

// Report is where a partition stands in its group.
type Report struct {
	Standing   Standing
	EverJoined bool
	// Chosen says that the broker has made it the active member.
	Chosen bool
	// Standby says that it is ready for a term, and has none.
	Standby bool
}

// Standing is where a partition is with the broker's lock.
type Standing uint8

// The standings.
const (
	Unreached      Standing = iota // it has no connection to the leader
	WaitingForTurn                 // it joins when the joiner calls it
	Changing                       // it is joining or leaving
	Joined
	Departed
)

// Event is news for a partition's loop.
type Event interface{ isEvent() }

type (
	// LockTrouble says why the lock has no connection.
	LockTrouble struct{ Err error }
	// TrackerTrouble says why the tracker has no connection, or with nil that it has one.
	TrackerTrouble struct{ Err error }
	// Ownerless says that the joiner is joining again, for [ErrNoOwner].
	Ownerless struct{}
	// ForSeat goes to the seat as it is.
	ForSeat sac.Event
	// Observed is the end of a poll. The observation's Offset is set only if it is stored.
	Observed struct {
		Observation sac.Observation
		Look        bool
	}
	// LookFailed is the end of a poll that could not read the group's own store.
	LookFailed struct{ Err error }

	// Attached is for [Member.Attached].
	Attached struct{ attachment *conn.Attachment }
	// Detached is for [Member.Detached].
	Detached struct {
		attachment *conn.Attachment
		Err        error
	}
	// JoinEnded is for [Member.JoinEnded].
	JoinEnded struct {
		attachment *conn.Attachment
		number     int // of the membership
		err        error
	}
	// LeaveEnded is for [Member.LeaveEnded].
	LeaveEnded struct{ number int }
)

func (LockTrouble) isEvent()    {}
func (TrackerTrouble) isEvent() {}
func (Ownerless) isEvent()      {}
func (ForSeat) isEvent()        {}
func (Observed) isEvent()       {}
func (LookFailed) isEvent()     {}
func (Attached) isEvent()       {}
func (Detached) isEvent()       {}
func (JoinEnded) isEvent()      {}
func (LeaveEnded) isEvent()     {}
