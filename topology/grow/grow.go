// Package grow adds partitions to a super stream that is in use. It is apart
// from package topology because the stream protocol cannot bind a stream to an
// exchange, so it needs AMQP 0-9-1.
//
// Running producers and consumers find the new partitions by themselves. With
// routing by hash, that moves keys. Warren's consumers still handle each
// producer's messages for a key in order, and a named producer that replays its
// input still stores each message once.
//
// # Order
//
// Among Warren's own producers and consumers, a key keeps its order except in these cases:
//
//   - The stream grew before it had a producer that marks switches. It is read with no waiting.
//   - A producer whose account may not read starts after the growth. It cannot learn of the growth, so its
//     messages can overtake those of an earlier producer.
//   - One producer stops, partitions are bound by hand, and another starts. The second does not know of the
//     growth, so its messages can overtake the first one's. Grow with Warren to avoid that. It does not
//     happen if a producer was running during the growth, or if a named producer has used its own sequences
//     before.
//   - A producer goes on by the old count for more than 10 minutes, and is replaced without having
//     switched. Its successor's messages can overtake those that were sent after the 10 minutes.
//   - A lazy producer starts while a partition is down. After 2 s it goes on without the mark that would
//     put its messages after its predecessor's.
package grow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// Partitions makes the super stream what spec describes, and returns the
// partitions that it added. The existing ones must be the first of the spec's
// and have its retention, so that all stay alike; otherwise the error matches
// [topology.ErrMismatch] and nothing is changed. After an interruption, call it
// again with the same spec. amqp must name the cluster's virtual host.
func Partitions(ctx context.Context, cluster *superstream.Cluster, amqp queue.Connection, spec topology.Spec) (added []string, err error) {
	wanted, err := spec.Bindings()
	if err != nil {
		return nil, err
	}
	have, err := checkExisting(ctx, cluster, amqp, spec, wanted)
	if err != nil || have == len(wanted) {
		return nil, err
	}
	exchange := queue.Topology{Mode: queue.DeclarePassive, Exchanges: []queue.Exchange{{Name: spec.Name}}}
	if err := queue.Declare(ctx, amqp, exchange); err != nil {
		return nil, fmt.Errorf("find super stream %q over AMQP, whose URL must name the same cluster and virtual host: %w", spec.Name, err)
	}

	if err := growth.BeforeGrowing(ctx, access.Pool(cluster), wanted[0].Stream, have); err != nil {
		return nil, fmt.Errorf("note how many partitions %q has: %w", spec.Name, err)
	}

	// Every stream exists before the first is bound, so that producers seldom
	// see a count in between. Bindings are made in order, so that the list is
	// always a prefix of the wanted one.
	bindings := queue.Topology{Mode: queue.DeclareAll}
	for i, b := range wanted[have:] {
		stream := spec
		stream.Name, stream.Plain, stream.Partitions, stream.BindingKeys = b.Stream, true, 0, nil
		if err := topology.Declare(ctx, cluster, stream); err != nil {
			return nil, err
		}
		added = append(added, b.Stream)
		bindings.Bindings = append(bindings.Bindings, queue.Binding{
			Exchange: spec.Name, Queue: b.Stream, Keys: []string{b.Key},
			Arguments: queue.Table{"x-stream-partition-order": have + i},
		})
	}
	if err := queue.Declare(ctx, amqp, bindings); err != nil {
		return nil, fmt.Errorf("bind the new partitions of %q (run this again to finish): %w", spec.Name, err)
	}
	return added, topology.Declare(ctx, cluster, spec)
}

// checkExisting returns how many of the wanted partitions there are.
func checkExisting(ctx context.Context, cluster *superstream.Cluster, amqp queue.Connection, spec topology.Spec, wanted []topology.Binding) (int, error) {
	if spec.Plain {
		return 0, errs.Invalid("topology.Spec.Plain is set, and only a super stream can grow")
	}
	stream, err := topology.Discover(ctx, cluster, spec.Name)
	if err != nil {
		return 0, err
	}
	have := len(stream.Partitions)
	switch {
	case stream.Plain:
		return 0, errs.Errorf(topology.ErrMismatch, "%q is a plain stream, and only a super stream can grow", spec.Name)
	case have > len(wanted):
		return 0, errs.Errorf(topology.ErrMismatch, "super stream %q has %d partitions, and cannot shrink to %d", spec.Name, have, len(wanted))
	}
	if spec.Partitions > 0 {
		spec.Partitions = have
	} else {
		spec.BindingKeys = slices.Clone(spec.BindingKeys[:have])
	}
	err = topology.Declare(ctx, cluster, spec)
	if errors.Is(err, topology.ErrMismatch) {
		err = fmt.Errorf("the existing partitions must be the first of those asked for, with the same retention: %w", err)
		if settings, ok := settingsOf(ctx, amqp, stream.Partitions[0].Name); ok {
			err = fmt.Errorf("%w; %q has %s", err, stream.Partitions[0].Name, settings)
		}
	}
	return have, err
}

var inequivalent = regexp.MustCompile(`inequivalent arg 'x-([\w-]+)'.* but current is (?:the value )?'([^']*)'`)

// settingsOf reads an existing stream's arguments. No request returns them, but
// the broker's refusal of an AMQP declaration names one that differs.
func settingsOf(ctx context.Context, amqp queue.Connection, stream string) (settings string, ok bool) {
	var found []string
	arguments := queue.Table{"x-queue-type": "stream"}
	for range 8 {
		err := queue.Declare(ctx, amqp, queue.Topology{Mode: queue.DeclareAll, Queues: []queue.Queue{{Name: stream, Arguments: arguments}}})
		if err == nil {
			return cmp.Or(strings.Join(found, ", "), "no such settings"), true
		}
		match := inequivalent.FindStringSubmatch(err.Error())
		if match == nil {
			break
		}
		name, value := match[1], match[2]
		found, arguments["x-"+name] = append(found, name+" "+value), value
		if n, err := strconv.ParseInt(value, 10, 64); err == nil {
			arguments["x-"+name] = n
		}
	}
	return "", false
}
