package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/notebook"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// copyEnds are a copy's two streams. The destination is known by its identity, since a
// cluster has many addresses, and a name can pass to another stream.
type copyEnds struct {
	cluster      *superstream.Cluster // the source's
	source, dest topology.Stream
	identity     int64 // 0 if the account may only write the destination
	local        bool  // both are in one virtual host
	// places are the ways to write the destination's cluster as HOST:PORT/VHOST, the first URL's first.
	places []string
}

// placesOf writes URLs as HOST:PORT/VHOST.
func placesOf(urls []string) (places []string) {
	for _, text := range urls {
		if u, err := url.Parse(text); err == nil {
			places = append(places, strings.ToLower(u.Host)+strings.TrimRight(u.Path, "/"))
		}
	}
	return places
}

// findEnds looks the streams up. The URLs are nil unless the destination has its own.
func (t *transfer) findEnds(ctx context.Context, cluster *superstream.Cluster, sourceURLs, destURLs []string) (e copyEnds, err error) {
	e = copyEnds{cluster: cluster, local: destURLs == nil, places: placesOf(destURLs)}
	destCluster := cmp.Or(t.cfg.ToCluster, cluster)
	if e.source, err = topology.Discover(ctx, cluster, t.cfg.From.Stream); err != nil {
		return e, err
	}
	if e.dest, err = topology.Discover(ctx, destCluster, t.cfg.To.Stream); err != nil {
		return e, err
	}
	e.identity, err = identityOf(ctx, destCluster, e.dest)
	if err != nil || e.local {
		return e, err
	}
	if e.identity == 0 {
		e.local = slices.ContainsFunc(placesOf(sourceURLs), func(place string) bool { return slices.Contains(e.places, place) })
		return e, nil
	}
	_, vhost, named := strings.Cut(e.places[0], "/")
	for _, node := range append([]string{e.dest.Partitions[0].Leader}, e.dest.Partitions[0].Replicas...) {
		if named {
			node += "/" + vhost
		}
		e.places = append(e.places, node)
	}
	namesake, err := topology.Discover(ctx, cluster, e.dest.Name)
	if errors.Is(err, superstream.ErrNotFound) || errors.Is(err, superstream.ErrAccessRefused) {
		return e, nil
	} else if err != nil {
		return e, err
	}
	identity, err := identityOf(ctx, cluster, namesake)
	e.local = identity == e.identity
	return e, err
}

func identityOf(ctx context.Context, cluster *superstream.Cluster, stream topology.Stream) (int64, error) {
	identity, err := notebook.Of(cluster, stream).Identity(ctx)
	if errors.Is(err, superstream.ErrAccessRefused) {
		return 0, nil
	}
	return identity, err
}

// group gives the group of the copy, which is the one given if there is one.
func (e copyEnds) group(ctx context.Context, given string) (group string, err error) {
	plain := "copy-to-" + e.dest.Name
	switch {
	case given != "":
		group = given
	case e.local:
		group = plain
	case e.identity == 0:
		group = plain + "@" + e.places[0]
	default:
		group = fmt.Sprintf("%s@%x", plain, e.identity)
	}
	if e.identity == 0 {
		return group, nil
	}
	if given == "" {
		for _, place := range e.places {
			if err := e.inherit(ctx, group, plain+"@"+place); err != nil {
				return "", err
			}
		}
	}
	return group, e.bind(ctx, group)
}

// bind refuses a group that has got somewhere in copying to another stream.
func (e copyEnds) bind(ctx context.Context, group string) error {
	notes := notebook.Of(e.cluster, e.source)
	bound, found, err := notes.Get(ctx, note.Copy(group))
	if err != nil || bound == e.identity {
		return err
	}
	if found {
		lags, err := consumer.Lag(ctx, e.cluster, consumer.Config{Stream: e.source.Name, Group: group})
		if err != nil {
			return err
		}
		if slices.ContainsFunc(lags, func(l consumer.PartitionLag) bool { return l.Committed >= l.First }) {
			return fmt.Errorf("the group %s has copied to another stream than this %s, which may have been deleted and created again: "+
				"to copy everything to it, give a new --group, or first run: warren offsets reset %s --group %[1]s --to first", group, e.dest.Name, e.source.Name)
		}
	}
	return notes.Put(ctx, note.Copy(group), e.identity)
}

// inherit has a group go on from one that is named after an address of the destination, in
// each partition where only that one has begun. With its salt, the pipeline keeps its producers'
// names, so what was sent and not committed is not stored again.
func (e copyEnds) inherit(ctx context.Context, group, former string) error {
	return cmp.Or(inParallel(e.source.Names(), func(partition string) error {
		notes := notebook.In(e.cluster, partition)
		salt, begun, err := notes.Get(ctx, note.Salt(former))
		if err != nil || !begun {
			return err
		}
		if _, begun, err := notes.Get(ctx, note.Salt(group)); err != nil || begun {
			return err
		}
		if bound, err := notes.Once(ctx, note.Copy(former), e.identity); err != nil || bound != e.identity {
			return err
		}
		offset, committed, err := notes.Get(ctx, former)
		if err == nil && committed {
			err = notes.Put(ctx, group, offset)
		}
		if err != nil {
			return err
		}
		return notes.Put(ctx, note.Salt(group), salt)
	})...)
}
