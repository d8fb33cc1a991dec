package pipeline

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/progress"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// ErrOmitted is a dead letter that was stored without its message, which was too large.
var ErrOmitted = errors.New("the dead letter does not hold its message: read that at its x-failed-partition and x-failed-offset")

const firstPartition, firstOffset = "x-failed-first-partition", "x-failed-first-offset"

// Redrive is [Copy] for what [consumer.DeadLetter] has stored: of the x-failed headers it keeps only
// x-failed-first-partition and x-failed-first-offset, which say where the message first failed. If the group that failed on a message reads the destination, only that group
// handles it again, and Warren's other consumers pass over it. A dead letter without its
// message is a [consumer.BadMessage] that matches [ErrOmitted]. A message that is no dead
// letter is a bad one too.
func Redrive(ctx context.Context, d *superstream.Delivery, out *Output) error {
	msg, err := d.Message()
	if err != nil {
		return consumer.BadMessage(err)
	}
	properties := *msg.Properties
	if _, omitted := properties.Headers["x-failed-omitted"]; omitted {
		return consumer.BadMessage(ErrOmitted)
	}
	if properties.Headers["x-failed-partition"] == nil {
		return consumer.BadMessage(errors.New("it is no dead letter, since it has no x-failed-partition header: redrive from the dead-letter stream, or copy this one"))
	}
	group, addressed, err := out.stage.audience.addressee(ctx, out.stage.outlets[0].Destination, out.stage.cluster, properties.Headers)
	if err != nil {
		return out.fail(err)
	}
	if addressed {
		annotations := map[string]any{amqp10.GroupAnnotation: group}
		maps.Copy(annotations, properties.DeliveryAnnotations)
		properties.DeliveryAnnotations = annotations
	}
	properties.Headers = maps.Clone(properties.Headers)
	if properties.Headers[firstPartition] == nil {
		properties.Headers[firstPartition], properties.Headers[firstOffset] = properties.Headers["x-failed-partition"], properties.Headers["x-failed-offset"]
	}
	maps.DeleteFunc(properties.Headers, func(name string, value any) bool {
		return strings.HasPrefix(name, "x-failed-") && (value == nil || name != firstPartition && name != firstOffset)
	})
	msg.Properties = &properties
	return out.Send(ctx, msg)
}

// audience is what a stage has found out about who reads its destination.
type audience struct {
	partitions []string
	reads      map[string]bool // by group
}

// maxAudience bounds the groups that a stage remembers.
const maxAudience = 1024

// addressee finds the group that a dead letter goes back to: one that has failed on it in
// the destination, or else one that has failed on it elsewhere and reads the destination too.
func (a *audience) addressee(ctx context.Context, to Destination, source *superstream.Cluster, headers map[string]any) (group string, ok bool, err error) {
	if a.partitions == nil {
		stream, err := topology.Discover(ctx, to.Cluster, to.To.Stream)
		if err != nil {
			return "", false, err
		}
		a.partitions, a.reads = stream.Names(), map[string]bool{}
	}
	var groups []string
	for _, prefix := range []string{"x-failed-first-", "x-failed-"} {
		partition, _ := headers[prefix+"partition"].(string)
		group, ok := headers[prefix+"group"].(string)
		if ok && to.Cluster == source && slices.Contains(a.partitions, partition) {
			return group, true, nil
		}
		if access.CheckName("", group) == nil {
			groups = append(groups, group)
		}
	}
	for _, group := range groups {
		if reads, err := a.has(ctx, to.Cluster, group); reads || err != nil {
			return group, reads, err
		}
	}
	return "", false, nil
}

// has reports whether a group has been in any partition of the destination.
func (a *audience) has(ctx context.Context, cluster *superstream.Cluster, group string) (bool, error) {
	if reads, known := a.reads[group]; known {
		return reads, nil
	}
	reads := false
	for i := 0; i < len(a.partitions) && !reads; i++ {
		err := access.Pool(cluster).AtLeader(ctx, a.partitions[i], conn.Consuming, func(l *conn.Attachment) error {
			places, err := progress.Read(l.Context(), l, 0, group)
			reads = err == nil && places[0].Exists
			return err
		})
		if err != nil {
			return false, err
		}
	}
	if len(a.reads) == maxAudience {
		clear(a.reads)
	}
	a.reads[group] = reads
	return reads, nil
}
