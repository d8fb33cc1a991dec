package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// ErrJournalDamaged is a journal that was deleted, or has lost records. [DeleteJournals] is the remedy.
var ErrJournalDamaged = journal.ErrDamaged

// CreateJournals makes the journals for a group's pipeline on a source, and gives the names of
// those that did not exist. A pipeline does that itself if its account may configure them.
// Otherwise call this beforehand with an account that may, and again when the source grows.
func CreateJournals(ctx context.Context, cluster *superstream.Cluster, source, group string) (created []string, err error) {
	return eachJournal(ctx, cluster, source, group, nil, func(of journal.Of) (bool, error) { return of.Create(ctx, cluster) })
}

// DeleteJournals removes a group's journals, or only those of some partitions, and gives their
// names. It fails while the group has members. The group keeps its offsets, and its pipeline can
// run again. Those partitions then store the outputs of any inputs since their last commit again.
// The journals have a pipeline's state, so one with state must then be reset to its first message.
func DeleteJournals(ctx context.Context, cluster *superstream.Cluster, source, group string, partitions ...string) (deleted []string, err error) {
	running, err := consumer.HasMembers(ctx, cluster, consumer.Config{Stream: source, Group: group})
	if err != nil {
		return nil, err
	}
	if running {
		return nil, fmt.Errorf("group %q has members on %q, which need their journals, so nothing is deleted: stop them first", group, source)
	}
	return eachJournal(ctx, cluster, source, group, partitions, func(of journal.Of) (bool, error) {
		_, missing := topology.Discover(ctx, cluster, of.Name())
		if missing != nil && !errors.Is(missing, superstream.ErrNotFound) {
			return false, missing
		}
		if missing == nil {
			if err := of.DeleteSnapshots(ctx, cluster); err != nil {
				return false, err
			}
		}
		// Under the old names, a destination would drop new outputs in place of the lost ones.
		err := access.Pool(cluster).AtLeader(ctx, of.Partition, conn.Tracking, func(a *conn.Attachment) error {
			noted, err := note.ReadJournal(a, group)
			if err != nil || noted.Identity == 0 {
				return err
			}
			return note.RenewSalt(ctx, a, group)
		})
		if err != nil || missing != nil {
			return false, err
		}
		return true, topology.Delete(ctx, cluster, of.Name())
	})
}

// eachJournal visits those of some partitions, or else of all. It gives the names of those that
// visit has changed, even if a later one fails.
func eachJournal(ctx context.Context, cluster *superstream.Cluster, source, group string, partitions []string, visit func(journal.Of) (bool, error)) (changed []string, err error) {
	if err := access.CheckName("the group", group); err != nil {
		return nil, err
	}
	stream, err := topology.Discover(ctx, cluster, source)
	if err != nil {
		return nil, err
	}
	for _, partition := range partitions {
		if !slices.Contains(stream.Names(), partition) {
			return nil, errs.Invalid("%q is not a partition of %q: use a name such as %q", partition, source, stream.Partitions[0].Name)
		}
	}
	if len(partitions) == 0 {
		partitions = stream.Names()
	}
	for _, partition := range partitions {
		of := journal.Of{Stream: source, Partition: partition, Group: group}
		did, err := visit(of)
		if err != nil {
			return changed, fmt.Errorf("journal %q: %w", of.Name(), err)
		}
		if did {
			changed = append(changed, of.Name())
		}
	}
	return changed, nil
}
