package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/progress"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/topology"
)

// DeleteGroup removes a group from a stream, with its journals and any state. The group is no longer listed, and
// if its name is used again it starts afresh, so a pipeline stores what it reads again. No request
// deletes a stored offset, so the group's are lowered to where retention removes them in time. What
// a pipeline has noted in its destinations stays, as the broker's record of its producers does. So
// does the roster of members that have read only some Partitions.
//
// It fails while the group has members, and for one whose offsets are in a Store, until you have
// removed them there and called [Client.Forget]. After any other error it is safe to call again. It
// does not need the management API.
func (c *Client) DeleteGroup(ctx context.Context, stream, group string) error {
	running, err := consumer.HasMembers(ctx, c.cluster, consumer.Config{Stream: stream, Group: group})
	if err != nil {
		return err
	}
	if running {
		return fmt.Errorf("group %q has members on %q, so nothing is deleted: stop them first", group, stream)
	}
	found, err := topology.Discover(ctx, c.cluster, stream)
	if err != nil {
		return err
	}
	partitions, err := c.deletable(ctx, found, group)
	if err != nil {
		return err
	}
	// A group that had lost its journals and not its offsets would store some outputs twice.
	if err := c.atLeaders(ctx, partitions, func(a *conn.Attachment) error {
		return errors.Join(note.RosterOf(group, stream).Expire(a), progress.Delete(a, group))
	}); err != nil {
		return err
	}
	journals, err := pipeline.DeleteJournals(ctx, c.cluster, stream, group)
	if err == nil && len(partitions)+len(journals) == 0 {
		return errNoGroup(stream, group)
	}
	return err
}

// deletable lists the partitions in which a group has been.
func (c *Client) deletable(ctx context.Context, stream topology.Stream, group string) (partitions []string, err error) {
	err = c.atLeaders(ctx, stream.Names(), func(a *conn.Attachment) error {
		places, err := progress.Read(a.Context(), a, 0, group)
		if err != nil {
			return err
		}
		if places[0].InStore {
			return fmt.Errorf("group %q keeps its offsets in a store of its own, such as PostgreSQL, so nothing is deleted: remove them there, forget the group, and then delete it", group)
		}
		been, err := progress.HasTraces(a, group)
		if been {
			partitions = append(partitions, a.Stream())
		}
		return err
	})
	return partitions, err
}

func (c *Client) atLeaders(ctx context.Context, partitions []string, visit func(*conn.Attachment) error) error {
	for _, partition := range partitions {
		if err := access.Pool(c.cluster).AtLeader(ctx, partition, conn.Consuming, visit); err != nil {
			return err
		}
	}
	return nil
}

func errNoGroup(stream, group string) error {
	return errs.Errorf(errs.ErrNotFound, "stream %q has no group %q: check its name", stream, group)
}
