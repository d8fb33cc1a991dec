// Package group does a consumer group's I/O with the broker. Package sac makes the
// decisions, and package consumer's loop joins the two.
//
// In each partition a [Seat] holds the broker's lock and runs its seat's polls, and a
// [Tracker] reaches what is stored for the group. One [Sharer] keeps a consumer on the
// group's roster, and tells its seats what to want. They know a partition only as a [Partition], and report to it
// by events.
package group

import (
	"errors"
	"log/slog"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/sac"
)

var (
	// ErrOwnershipLost is the consumer's error of that name.
	ErrOwnershipLost = errors.New("the partition is not owned")
	// ErrNoOwner is why a consumer leaves its group for a moment.
	ErrNoOwner = errors.New("the partition seems to have no owner, so the consumer is joining its group again")
)

// Config is what a consumer's members and its sharer have in common.
type Config struct {
	Pool          *conn.Pool
	Log           *slog.Logger
	Stream, Group string
	// Subset has the partitions that the consumer reads, unless they are the stream's first ones.
	Subset []string
	// StopAtEnd keeps the consumer off the roster, since it leaves its partitions one by
	// one. It subscribes to every lock, and looks often whether the owner has reached the end.
	StopAtEnd bool
	// Self is the consumer's name on the roster.
	Self sac.MemberID
	// Signs go from the members to the sharer.
	Signs Signs
}

func (c Config) roster() note.Roster { return note.RosterOf(c.Group, c.Stream, c.Subset...) }

// Partition is the side of a partition that its member and the sharer see. Any goroutine
// may call its methods.
type Partition interface {
	Name() string
	// Seat is nil until the partition has one that takes events.
	Seat() *Seat
	// Post gives the partition's loop an event, unless that has ended.
	Post(Event)
	// Owned reports whether there is a term, and the last chunk that it has seen.
	Owned() (mark wire.Chunk, owned bool)
}

// Event is news for a partition's loop.
type Event interface{ isEvent() }

type (
	// LockTrouble says why the lock has no connection.
	LockTrouble struct{ Err error }
	// TrackerTrouble says why the tracker has no connection, or with nil that it has one.
	TrackerTrouble struct{ Err error }
	// ForSeat goes to the seat as it is.
	ForSeat sac.Event
	// Observed is the end of a poll. The observation's Offset is set only if it is stored.
	Observed struct {
		Observation sac.Observation
		Look        bool
	}
	// LookFailed is the end of a poll that could not read the group's own store.
	LookFailed struct{ Err error }

	// Attached is for [Seat.Attached].
	Attached struct{ attachment *conn.Attachment }
	// Detached is for [Seat.Detached].
	Detached struct {
		attachment *conn.Attachment
		Err        error
	}
	// JoinEnded is for [Seat.JoinEnded].
	JoinEnded struct {
		attachment *conn.Attachment
		number     int // of the membership
		err        error
	}
	// LeaveEnded is for [Seat.LeaveEnded].
	LeaveEnded struct{ number int }
)

func (LockTrouble) isEvent()    {}
func (TrackerTrouble) isEvent() {}
func (ForSeat) isEvent()        {}
func (Observed) isEvent()       {}
func (LookFailed) isEvent()     {}
func (Attached) isEvent()       {}
func (Detached) isEvent()       {}
func (JoinEnded) isEvent()      {}
func (LeaveEnded) isEvent()     {}
