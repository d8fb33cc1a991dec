package shovel

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// feedsItself reports whether the shovel would read back what it writes, were
// both ends in one virtual host. The partitions of the source and destination
// streams may be nil if they are not known. A loop through other bindings is not
// found, since AMQP cannot list them.
func (d Definition) feedsItself(srcPartitions, destPartitions []string) bool {
	read := append([]string{d.SrcQueue}, srcPartitions...)
	written := append([]string{d.DestQueue}, destPartitions...)
	exchange, key := d.DestExchange, d.DestExchangeKey
	if exchange != nil && *exchange == "" && key != nil {
		written = append(written, *key)
	}
	switch {
	case slices.ContainsFunc(read, func(name string) bool { return name != "" && slices.Contains(written, name) }):
		return true
	case d.toStream():
		return d.SrcSuperStream == d.DestSuperStream
	case d.fromStream():
		return exchange != nil && *exchange == d.SrcSuperStream
	case d.DestQueue != "":
		return false
	case d.SrcExchange != "":
		return (exchange == nil || *exchange == d.SrcExchange) &&
			(key == nil || d.SrcExchange == "amq.fanout" || topicMatches(strings.Split(d.SrcExchangeKey, "."), strings.Split(*key, ".")))
	case key != nil:
		return exchange == nil && *key == d.SrcQueue
	}
	return exchange == nil || *exchange == "" // Each message goes back the way that it came.
}

// topicMatches reports whether a topic binding's words match a key's.
func topicMatches(pattern, key []string) bool {
	matched := make([]bool, len(key)+1) // matched[n]: the pattern so far matches key[:n]
	matched[0] = true
	for _, word := range pattern {
		next := make([]bool, len(key)+1)
		for n := range next {
			if word == "#" {
				next[n] = matched[n] || (n > 0 && next[n-1])
			} else {
				next[n] = n > 0 && matched[n-1] && (word == "*" || word == key[n-1])
			}
		}
		matched = next
	}
	return matched[len(key)]
}

// refuseLoop catches the loops that Validate cannot: where the two URIs differ
// and yet lead to one virtual host. If the names would make a loop there, it
// creates an object at one end and looks for it at the other. An account that
// may not do so goes unchecked.
func (sh *Shovel) refuseLoop(ctx context.Context) error {
	src, err := sh.openEnd(ctx, sh.def.SrcURI, sh.def.SrcSuperStream)
	if err != nil {
		return fmt.Errorf("source: %w", err)
	}
	defer src.close()
	dest, err := sh.openEnd(ctx, sh.def.DestURI, sh.def.DestSuperStream)
	if err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	defer dest.close()
	if !sh.def.feedsItself(src.partitions, dest.partitions) {
		return nil
	}
	if dest.cluster != nil { // An AMQP end sees a stream, but not the other way round.
		src, dest = dest, src
	}
	switch err := src.probe(ctx, dest); {
	case err == nil:
		return finalError{ErrLoop}
	case errors.Is(err, queue.ErrNotFound):
		return nil
	case errors.Is(err, queue.ErrAccessRefused):
		sh.track.log.Info("cannot check that the two ends differ", "error", err)
		return nil
	default:
		return fmt.Errorf("check that the source and the destination differ: %w", err)
	}
}

// A checkedEnd is one end of a shovel, for refuseLoop. It has a cluster if it is a stream.
type checkedEnd struct {
	conn       queue.Connection
	cluster    *superstream.Cluster
	partitions []string
}

func (sh *Shovel) openEnd(ctx context.Context, uris []string, stream string) (e checkedEnd, err error) {
	if stream == "" {
		e.conn = sh.connection(uris, "check")
		e.conn.Hooks = queue.ConnectionHooks{}
		return e, nil
	}
	cfg := sh.cluster(uris, "check")
	cfg.Hooks = superstream.Hooks{}
	e.cluster, err = superstream.Connect(ctx, cfg)
	if err != nil {
		return e, err
	}
	found, err := topology.Discover(ctx, e.cluster, stream)
	e.partitions = found.Names()
	if err != nil {
		e.close()
	}
	return e, err
}

// probe creates an object at e, looks for it at the other end, and removes it.
func (e checkedEnd) probe(ctx context.Context, other checkedEnd) (err error) {
	name := "warren.shovel.probe." + rand.Text()
	if e.cluster != nil {
		err = topology.Declare(ctx, e.cluster, topology.Spec{Name: name, Plain: true})
	} else {
		err = queue.Declare(ctx, e.conn, queue.Topology{Mode: queue.DeclareAll, Queues: []queue.Queue{{Name: name, Expires: time.Minute}}})
	}
	if err != nil {
		return err
	}
	if other.cluster != nil {
		_, err = topology.Discover(ctx, other.cluster, name)
	} else {
		_, err = queue.Inspect(ctx, other.conn, name)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if e.cluster != nil {
		_ = topology.Delete(ctx, e.cluster, name)
	} else {
		_ = queue.Delete(ctx, e.conn, name) // It expires anyway.
	}
	return err
}

func (e checkedEnd) close() {
	if e.cluster != nil {
		e.cluster.Close()
	}
}
