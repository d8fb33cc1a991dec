package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/topology"
)

// Stream is a super stream or a plain stream.
type Stream struct {
	Name string
	// Plain is true for a plain stream.
	Plain bool
	// Journal is true for a plain stream that a pipeline keeps for itself.
	Journal bool
	// Partitions are in the broker's order. A plain stream is its own one partition.
	Partitions []Partition
}

// Partition is one stream and its settings.
type Partition struct {
	Name string
	// Retention is what is in force, and Declared what the stream was created with.
	// They differ where a policy applies.
	Retention, Declared Retention
	// Policy names that policy, or is empty.
	Policy string
	// Replicas and FilterBytes are as the stream was created, or 0 for the broker's default.
	Replicas, FilterBytes int
}

// queue is an entry in the broker's list of queues.
type queue struct {
	Name, Type string
	Arguments  object[any]
	Policy     any         // a name, or null or "" for none
	Effective  object[any] `json:"effective_policy_definition"`
}

func (q queue) partition() Partition {
	p := Partition{
		Name: q.Name, Declared: Retention{}.under(q.Arguments, "x-"),
		Replicas: int(number(q.Arguments["x-initial-cluster-size"])), FilterBytes: int(number(q.Arguments["x-stream-filter-size-bytes"])),
	}
	p.Policy, _ = q.Policy.(string)
	p.Retention = p.Declared.under(q.Effective, "")
	return p
}

// number reads a setting that is a whole number, or gives 0.
func number(setting any) int64 {
	var n int64
	switch v := setting.(type) {
	case json.Number:
		n, _ = v.Int64()
	case string:
		n, _ = json.Number(v).Int64()
	}
	return n
}

// partitions describes every stream in the virtual host, by name.
func (c *Client) partitions(ctx context.Context) (map[string]Partition, error) {
	query := columns("name", "type", "arguments", "policy", "effective_policy_definition")
	query.Set("disable_stats", "true") // The statistics are dear, and seconds old.
	queues, err := get[[]queue](ctx, c, route{"queues", c.vhost}, query)
	if err == nil && slices.ContainsFunc(queues, func(q queue) bool { return q.Type == "stream" && q.Effective == nil }) {
		query.Del("disable_stats") // RabbitMQ 3.13 has a stream's policy only among them.
		queues, err = get[[]queue](ctx, c, route{"queues", c.vhost}, query)
	}
	streams := map[string]Partition{}
	for _, q := range queues {
		if q.Type == "stream" {
			streams[q.Name] = q.partition()
		}
	}
	return streams, err
}

// binding is an entry in the broker's list of bindings.
type binding struct {
	Source, Destination string
	Kind                string `json:"destination_type"`
	Arguments           object[any]
}

const orderArgument = "x-stream-partition-order"

// Streams lists the super streams, and the plain streams that are not partitions of one,
// by name. An exchange counts as a super stream if a stream is bound to it with a
// partition's order, or has a name such as EXCHANGE-KEY. It needs the management API.
func (c *Client) Streams(ctx context.Context) ([]Stream, error) {
	partitions, err := c.partitions(ctx)
	if err != nil {
		return nil, err
	}
	bindings, err := get[[]binding](ctx, c, route{"bindings", c.vhost}, columns("source", "destination", "destination_type", "arguments"))
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(bindings, func(a, b binding) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(number(a.Arguments[orderArgument]), number(b.Arguments[orderArgument])))
	})
	var streams []Stream
	bound := map[string]bool{}
	for _, b := range bindings {
		p, isStream := partitions[b.Destination]
		isPartition := b.Arguments[orderArgument] != nil || strings.HasPrefix(b.Destination, b.Source+"-")
		if !isStream || !isPartition || b.Kind != "queue" || b.Source == "" {
			continue
		}
		if len(streams) == 0 || streams[len(streams)-1].Name != b.Source {
			streams = append(streams, Stream{Name: b.Source})
		}
		last := &streams[len(streams)-1]
		last.Partitions, bound[p.Name] = append(last.Partitions, p), true
	}
	for name, p := range partitions {
		if !bound[name] {
			streams = append(streams, Stream{Name: name, Plain: true, Journal: journal.Is(name), Partitions: []Partition{p}})
		}
	}
	slices.SortStableFunc(streams, func(a, b Stream) int { return cmp.Compare(a.Name, b.Name) })
	return streams, nil
}

// Stream describes one stream. If there is none of that name, the error matches
// [superstream.ErrNotFound]. It needs the management API.
func (c *Client) Stream(ctx context.Context, name string) (Stream, error) {
	s, _, err := c.streamAmong(ctx, name)
	return s, err
}

// streamAmong also gives all of the virtual host's partitions.
func (c *Client) streamAmong(ctx context.Context, name string) (Stream, map[string]Partition, error) {
	partitions, err := c.partitions(ctx)
	if err != nil {
		return Stream{}, nil, err
	}
	found, err := topology.Discover(ctx, c.cluster, name)
	if err != nil {
		return Stream{}, nil, err
	}
	s := Stream{Name: name, Plain: found.Plain, Journal: found.Plain && journal.Is(name)}
	for _, partition := range found.Names() {
		p, ok := partitions[partition]
		if !ok {
			return Stream{}, nil, errs.Errorf(errs.ErrNotFound, "the management API at %s does not know the stream %q: check that its URL is for the same cluster", c.base, partition)
		}
		s.Partitions = append(s.Partitions, p)
	}
	return s, partitions, nil
}
