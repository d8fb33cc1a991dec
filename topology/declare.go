package topology

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// ErrMismatch is the error for a [Spec] that differs from what exists under its name.
var ErrMismatch = errors.New("the stream exists with other settings")

// locators are the ways to place leaders. Warren asks for the first. A stream
// that another tool made with another is no mismatch, but the broker compares it.
var locators = []string{"balanced", "", "least-leaders", "client-local", "random"}

// rivalPatience is how long a super stream that lacks partitions is taken to be
// in the making, as when a service's instances start together.
const rivalPatience = 2 * time.Second

// Declare creates what spec describes. If it exists with the same partitions
// and retention, that is fine; otherwise the error matches [ErrMismatch] and
// nothing is changed. Leaders are spread over the cluster's nodes.
func Declare(ctx context.Context, cluster *superstream.Cluster, spec Spec) error {
	bindings, err := spec.Bindings()
	if err != nil {
		return err
	}
	pool, err := open(cluster, spec.Name)
	if err != nil {
		return err
	}
	// The broker would let both kinds have one name, and the super stream would hide the other.
	if s, err := Discover(ctx, cluster, spec.Name); err == nil && s.Plain != spec.Plain {
		kind := map[bool]string{true: "plain", false: "super"}[s.Plain]
		return errs.Errorf(ErrMismatch, "%q exists as a %s stream: declare it as it is, or choose another name", spec.Name, kind)
	} else if err != nil && !errors.Is(err, superstream.ErrNotFound) {
		return err
	}
	var streams, keys []string
	for _, b := range bindings {
		streams, keys = append(streams, b.Stream), append(keys, b.Key)
	}
	return pool.WithControl(ctx, func(c *conn.Conn) error {
		if spec.Plain {
			return ensureStreams(ctx, c, spec, streams)
		}
		err := c.CreateSuperStream(ctx, spec.Name, streams, keys, spec.arguments(locators[0]))
		if conn.HasCode(err, wire.StreamExists) {
			err = compare(ctx, c, spec, streams, keys)
		} else if conn.HasCode(err, wire.PreconditionFailed) {
			err = fmt.Errorf("%w: the broker's log has the reason, such as a limit on queues or partitions", err)
		}
		return err
	})
}

// compare checks an existing super stream, since the broker says only that
// something of its name or a partition's exists.
func compare(ctx context.Context, c *conn.Conn, spec Spec, streams, keys []string) error {
	var have []string
	for since := time.Now(); ; {
		names, err := c.Partitions(ctx, spec.Name)
		if err != nil && !errors.Is(err, superstream.ErrNotFound) {
			return err
		}
		if len(names) > len(have) {
			since = time.Now()
		}
		if have = names; len(have) >= len(streams) || !slices.Equal(have, streams[:len(have)]) || time.Since(since) > rivalPatience {
			break
		}
		if !retry.Sleep(ctx, 50*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	switch {
	case len(have) == 0:
		return errs.Errorf(ErrMismatch, "an exchange named %q, or a queue named like one of its partitions (%s), exists and is not a super stream: delete it or choose another name",
			spec.Name, brief(streams))
	case !slices.Equal(have, streams):
		return errs.Errorf(ErrMismatch, "super stream %q has %d partitions (%s), and not %s: declare it as it is, grow it, or delete it",
			spec.Name, len(have), brief(have), brief(streams))
	}
	for i, key := range keys {
		routed, err := c.Route(ctx, spec.Name, key)
		if err != nil {
			return err
		}
		if !slices.Contains(routed, streams[i]) {
			return errs.Errorf(ErrMismatch, "partition %q of %q is not bound with the key %q", streams[i], spec.Name, key)
		}
	}
	return ensureStreams(ctx, c, spec, streams)
}

func brief(names []string) string {
	if len(names) <= 4 {
		return fmt.Sprintf("%q", names)
	}
	return fmt.Sprintf("%q to %q", names[0], names[len(names)-1])
}

// ensureStreams creates each stream, which for one that exists is the only way
// to have the broker compare its settings.
func ensureStreams(ctx context.Context, c *conn.Conn, spec Spec, streams []string) error {
	for _, stream := range streams {
		var err error
		for _, locator := range locators {
			if err = c.Create(ctx, stream, spec.arguments(locator)); !conn.HasCode(err, wire.PreconditionFailed) {
				break
			}
		}
		if conn.HasCode(err, wire.PreconditionFailed) {
			return errs.Errorf(ErrMismatch, "%q exists with other retention or replica settings than those asked for (%s), or is not a stream: "+
				"declare it as it is, and change retention with a policy", stream, spec.settings())
		}
		if err != nil && !conn.HasCode(err, wire.StreamExists) {
			return err
		}
	}
	return nil
}

// Delete deletes a super stream with its partitions, or a plain stream. Their
// messages and stored offsets are gone for good. If there is neither, the
// error matches [superstream.ErrNotFound]. It refuses NAME-X while that is a
// partition of NAME, since new producers would then hash every key anew.
func Delete(ctx context.Context, cluster *superstream.Cluster, name string) error {
	s, err := Discover(ctx, cluster, name) // An exchange with no streams is not ours to delete.
	if err != nil {
		return err
	}
	pool, _ := open(cluster, name) // Discover has checked both.
	c, err := pool.Control(ctx)
	if err != nil {
		return err
	}
	if !s.Plain {
		return c.DeleteSuperStream(ctx, name)
	}
	for i, r := range name {
		if r != '-' || i == 0 {
			continue
		}
		if partitions, _ := c.Partitions(ctx, name[:i]); slices.Contains(partitions, name) { // An error means no super stream.
			return errs.Invalid("%q is a partition of %q, and deleting it would move keys: delete the whole super stream", name, name[:i])
		}
	}
	return c.Delete(ctx, name)
}
