package journal

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// A journal's stream keeps its newest bytes, so it needs no tidying and no permission to
// configure. Its writer stays close enough to the checkpoint that retention never passes that.
const (
	// MaxRun bounds the entries of one run of a handler.
	MaxRun = 16 << 20
	// MaxShare bounds a [Config.Share].
	MaxShare = 4 << 20
	// maxRecord is the larger of those, since a run that is over its share is a record by itself.
	maxRecord = MaxRun
	// partOverhead is more than a part's header, message and chunk add to its entries in the stream.
	partOverhead = 512
	// maxUnsettled is how many bytes of the stream are read before the checkpoint is moved.
	maxUnsettled = 8 << 20
	segmentBytes = 8 << 20
	// keptBytes allows for a segment that has ended with the largest record, and is removed;
	// for the largest record after the checkpoint; and for that record being sent again.
	keptBytes = segmentBytes + 3*maxRecord + maxUnsettled
)

// prefix starts the name of every journal.
const prefix = "warren-journal."

// maxLabel keeps a name within the broker's limit.
const maxLabel = 100

// ErrDamaged is a journal that has lost something that a pipeline needs.
var ErrDamaged = errors.New("the pipeline's journal is damaged")

// Of says whose a journal is.
type Of struct {
	Stream, Partition, Group string
	// Stateful says that the pipeline has state.
	Stateful bool
}

// Name is the name of the journal's stream.
func (o Of) Name() string { return o.name("") }

func (o Of) name(kind string) string {
	return prefix + label(o.Partition+"."+o.Group) + kind + "." + digest(o.Group) + digest(o.Partition)
}

func label(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxLabel)], "") }

func digest(name string) string { return fmt.Sprintf("%08x", uint32(note.Hash(name))) }

// Is reports whether a stream's name is a journal's.
func Is(stream string) bool { return strings.HasPrefix(stream, prefix) }

// IsOf reports whether a stream's name is that of any group's journal for a source partition.
func IsOf(stream, partition string) bool {
	return strings.HasPrefix(stream, prefix+label(partition+".")) && strings.HasSuffix(stream, digest(partition))
}

// Create makes the journal's stream, unless it exists.
func (o Of) Create(ctx context.Context, cluster *superstream.Cluster) (created bool, err error) {
	if _, err := topology.Discover(ctx, cluster, o.Name()); !errors.Is(err, superstream.ErrNotFound) {
		return false, err
	}
	err = topology.Declare(ctx, cluster, topology.Spec{Name: o.Name(), Plain: true, MaxBytes: keptBytes, SegmentBytes: segmentBytes})
	return err == nil, err
}

// explain adds the remedy to an error of the journal's stream.
func (o Of) explain(err error) error {
	switch {
	case err == nil || errs.Retryable(err) || errors.Is(err, ErrDamaged):
		return err
	case errors.Is(err, superstream.ErrAccessRefused):
		return fmt.Errorf("a pipeline must write and read its journals, which match ^warren-journal\\.: %w", err)
	case errors.Is(err, superstream.ErrNotFound):
		return o.Damaged(errDeleted)
	}
	return fmt.Errorf("journal %q: %w", o.Name(), err)
}

var (
	errDeleted   = errors.New("it was deleted")
	errReplaced  = errors.New("it was deleted and created again")
	errShortened = errors.New("it has lost its end")
	errOutrun    = errors.New("retention has removed records that are still needed, so look for a policy that matches its name")
)

// Damaged adds the remedy to what is wrong with the journal.
func (o Of) Damaged(cause error) error {
	if errors.Is(cause, errLater) {
		return fmt.Errorf("journal %q: %w", o.Name(), cause)
	}
	if o.Stateful {
		return errs.Errorf(ErrDamaged, "journal %q is damaged: %v. To build the state afresh, and store all outputs again, stop the group and run: warren journal delete %[3]q %[4]q, and then reset its offsets to first",
			o.Name(), cause, o.Stream, o.Group)
	}
	return errs.Errorf(ErrDamaged, "journal %q is damaged: %v. To go on from the last commit, and store again any outputs of later inputs, stop the group and run: warren journal delete %q %q --partition %q",
		o.Name(), cause, o.Stream, o.Group, o.Partition)
}
