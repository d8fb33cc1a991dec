package note

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/warren/warren/internal/conn"
)

// Start is the name of the offset, plus [Kept], at which a new group begins a partition.
func Start(group string) string { return Name("start", group) }

// ParseStart gives the offset in the note named by [Start].
func ParseStart(value int64) int64 { return value - Kept }

// KeepStart notes where a new group begins unless that is noted, and gives the offset that stands.
func KeepStart(a *conn.Attachment, group string, offset int64) (int64, error) {
	value, err := Once(a, Start(group), Kept+offset)
	return ParseStart(value), err
}

func began(group string) string { return Name("began", group) }

// KeepBegan notes in a stream's first partition how many partitions a group began with,
// unless that is noted. It gives the count that it found or stored.
func KeepBegan(ctx context.Context, c *conn.Conn, first, group string, count int64) (int64, error) {
	name := began(group)
	value, found, err := c.QueryOffset(ctx, name, first)
	switch {
	case err != nil:
		return 0, err
	case !found || value < Kept:
		return count, c.StoreOffset(ctx, name, first, Kept+count)
	}
	return value - Kept, nil
}

// Heartbeat is the name of the number by which a partition's owner shows that it lives.
// Package sac lays out its value, and that of a claim.
func Heartbeat(group string) string { return Name("owner", group) }

// Claim is the name of the number by which a member asks for a partition.
func Claim(group string) string { return Name("claim", group) }

// Roster stands for the members of a group that share the same partitions. Its notes are in
// the first of those, and package sac lays out their values.
type Roster string

// RosterOf is that of the members who read a stream from its first partition on, or only those that are given.
func RosterOf(group, stream string, partitions ...string) Roster {
	return Roster(strings.Join(slices.Concat([]string{group, stream}, partitions), "\x00"))
}

// Expire leaves the roster's notes to retention.
func (r Roster) Expire(a *conn.Attachment) error {
	count, err := expire(a, 0, r.Roll())
	for slot := 0; err == nil && count > 0; slot++ {
		count, err = expire(a, 0, r.Slot(slot))
	}
	return err
}

// Roll is the name of the number by which a member calls the roll.
func (r Roster) Roll() string { return Name("roll", string(r)) }

// Slot is the name of a member's entry.
func (r Roster) Slot(index int) string { return fmt.Sprint(Name("slot", string(r)), "-", index) }

// Session is the name of the lock by which a member shows that it lives.
func (r Roster) Session(number int64) string {
	return fmt.Sprint(Name("session", string(r)), "-", number)
}

// Gained is the name of the first offset, plus 1, that a group had not handled when it gained state.
func Gained(group string) string { return Name("gained", group) }
