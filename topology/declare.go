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

// maxPath is how many bytes a stream's name and its virtual host's may have
// together: with a timestamp, they name a directory on each node.
const maxPath = 255 - len("__1234567890123456789")

// How long a half-made super stream may show no change before its making counts
// as over. Whoever asked for it decides first, so that it can tidy up.
const (
	ownPatience   = 2 * time.Second
	rivalPatience = 10 * time.Second
)

// Declare creates what spec describes. If it exists with the same partitions
// and retention, that is fine; otherwise the error matches [ErrMismatch] and
// nothing is changed. Leaders are spread over the cluster's nodes. Several
// processes may declare the same spec at once.
//
// Declaring a stream that exists needs only read or write permission. The broker compares
// retention only for a user who may configure the stream, so for any other that is not checked.
func Declare(ctx context.Context, cluster *superstream.Cluster, spec Spec) error {
	bindings, err := spec.Bindings()
	if err != nil {
		return err
	}
	pool, err := open(cluster, spec.Name)
	if err != nil {
		return err
	}
	d := declaration{pool: pool, spec: spec}
	for _, b := range bindings {
		if room := maxPath - len(pool.VHost()); len(b.Stream) > room {
			return errs.Invalid("topology.Spec.Name makes a stream name of %d bytes, and the broker cannot store one of more than %d in virtual host %q: shorten it",
				len(b.Stream), room, pool.VHost())
		}
		d.streams, d.keys = append(d.streams, b.Stream), append(d.keys, b.Key)
	}
	// The broker would let both kinds have one name, and the super stream would hide the other.
	existing, err := Discover(ctx, cluster, spec.Name)
	switch {
	case err != nil && !errors.Is(err, superstream.ErrNotFound):
		return err
	case err == nil && existing.Plain != spec.Plain:
		kind := map[bool]string{true: "plain", false: "super"}[existing.Plain]
		return errs.Errorf(ErrMismatch, "%q exists as a %s stream: declare it as it is, or choose another name", spec.Name, kind)
	case spec.Plain:
		exists := err == nil
		return pool.WithControl(ctx, func(c *conn.Conn) error { return d.ensureStreams(ctx, c, exists) })
	case err == nil && slices.Equal(existing.Names(), d.streams):
		return d.compare(ctx, d.streams)
	}
	return d.create(ctx)
}

// declaration is a checked spec, with its partitions' names and binding keys.
type declaration struct {
	pool          *conn.Pool
	spec          Spec
	streams, keys []string
}

// create makes the super stream, or waits for whoever else is making it.
//
// When two requests cross, the broker refuses one and deletes the exchange. The
// other makes all its streams, and then loses its connection over the first
// binding. Its sender clears those streams away, and both try again.
func (d declaration) create(ctx context.Context) error {
	const maxTries = 6
	pause := retry.Backoff{First: 200 * time.Millisecond, Max: time.Second}
	for tries := 1; ; tries++ {
		before, err := d.look(ctx)
		if err != nil {
			return err
		}
		err = d.pool.Aside(ctx, len(d.streams), func(c *conn.Conn) error {
			return c.CreateSuperStream(ctx, d.spec.Name, d.streams, d.keys, d.spec.spellings()[0])
		})
		switch {
		case conn.HasCode(err, wire.StreamExists), conn.HasCode(err, wire.AccessRefused) && before.exchange:
			seen, err := d.awaitRival(ctx, rivalPatience)
			if err != nil {
				return err
			}
			if !seen.nothing() || tries == maxTries {
				return d.compare(ctx, seen.bound)
			}
		case conn.HasCode(err, wire.PreconditionFailed):
			return fmt.Errorf("%w: the broker's log has the reason, such as a limit on queues or partitions", err)
		case !superstream.Retryable(err) || tries == maxTries:
			return err
		case before.nothing() && !conn.HasCode(err, wire.InternalError):
			if err := d.clearOrphans(ctx); err != nil {
				return err
			}
		}
		if !pause.Wait(ctx) {
			return context.Cause(ctx)
		}
	}
}

// clearOrphans deletes the streams of a request that broke off, if it made them
// all and their exchange is gone. It leaves any that has been written to.
func (d declaration) clearOrphans(ctx context.Context) error {
	seen, err := d.awaitRival(ctx, ownPatience)
	if err != nil || seen.exchange || seen.streams < len(d.streams) {
		return err
	}
	return d.pool.WithControl(ctx, func(c *conn.Conn) error {
		for _, stream := range d.streams {
			held, err := d.pool.Seek(ctx, stream, wire.OffsetSpec{Type: wire.OffsetLast})
			if err == nil && held.Chunk.End() <= 0 {
				err = c.Delete(ctx, stream)
			}
			if err != nil && !errors.Is(err, superstream.ErrNotFound) {
				return err
			}
		}
		return nil
	})
}

// progress is how much of a super stream exists. The broker makes the exchange,
// then every stream, and then the bindings in order.
type progress struct {
	exchange bool
	streams  int
	bound    []string
}

func (p progress) nothing() bool { return !p.exchange && p.streams == 0 }

func (d declaration) look(ctx context.Context) (p progress, err error) {
	p.bound, err = bound(ctx, d.pool, d.spec.Name)
	if err != nil && !errors.Is(err, superstream.ErrNotFound) {
		return p, err
	}
	p.exchange = err == nil
	placements, err := place(ctx, d.pool, d.streams)
	for _, at := range placements {
		if at.Code != wire.StreamNotFound {
			p.streams++
		}
	}
	return p, err
}

// awaitRival waits for as long as the super stream is being made or undone.
func (d declaration) awaitRival(ctx context.Context, stall time.Duration) (progress, error) {
	pause := retry.Backoff{First: 50 * time.Millisecond, Max: 500 * time.Millisecond}
	var last progress
	for changed := time.Now(); ; {
		now, err := d.look(ctx)
		if now.streams != last.streams || len(now.bound) != len(last.bound) {
			changed, last = time.Now(), now
		}
		patience := stall
		if len(now.bound) > 0 && len(now.bound) == now.streams { // It looks whole, though smaller.
			patience = time.Second
		}
		unfinished := len(now.bound) < len(d.streams) && slices.Equal(now.bound, d.streams[:len(now.bound)])
		if err != nil || now.nothing() || !unfinished || time.Since(changed) > patience {
			return now, err
		}
		if !pause.Wait(ctx) {
			return now, context.Cause(ctx)
		}
	}
}

// compare checks an existing super stream, which has the given partitions.
func (d declaration) compare(ctx context.Context, have []string) error {
	name := d.spec.Name
	switch {
	case len(have) == 0:
		return errs.Errorf(ErrMismatch, "an exchange named %q, or a queue named like one of its partitions (%s), exists and is not a super stream: delete it or choose another name",
			name, brief(d.streams))
	case !slices.Equal(have, d.streams):
		return errs.Errorf(ErrMismatch, "super stream %q has %d partitions (%s), and not %s: declare it as it is, grow it, or delete it",
			name, len(have), brief(have), brief(d.streams))
	}
	return d.pool.WithControl(ctx, func(c *conn.Conn) error {
		for i, key := range d.keys {
			routed, err := c.Route(ctx, name, key)
			if conn.HasCode(err, wire.AccessRefused) { // A reader may not ask, and has only the names.
				break
			}
			if err != nil {
				return err
			}
			if !slices.Contains(routed, d.streams[i]) {
				return errs.Errorf(ErrMismatch, "partition %q of %q is not bound with the key %q", d.streams[i], name, key)
			}
		}
		return d.ensureStreams(ctx, c, true)
	})
}

func brief(names []string) string {
	if len(names) <= 4 {
		return fmt.Sprintf("%q", names)
	}
	return fmt.Sprintf("%q to %q", names[0], names[len(names)-1])
}

// ensureStreams creates each stream, which for one that exists is the only way
// to have the broker compare its settings.
func (d declaration) ensureStreams(ctx context.Context, c *conn.Conn, exist bool) error {
	spellings := d.spec.spellings()
	for _, stream := range d.streams {
		var err error
		for i, arguments := range spellings {
			err = c.Create(ctx, stream, arguments)
			if !conn.HasCode(err, wire.PreconditionFailed) {
				spellings[0], spellings[i] = arguments, spellings[0] // The next is likely to be alike.
				break
			}
		}
		if conn.HasCode(err, wire.PreconditionFailed) {
			return errs.Errorf(ErrMismatch, "%q exists with other retention or replica settings than those asked for (%s), or is not a stream: "+
				"declare it as it is (rabbitmqctl list_queues name arguments shows how), and change retention with a policy", stream, d.spec.settings())
		}
		if exist && conn.HasCode(err, wire.AccessRefused) {
			d.pool.Log().Info("the stream exists, and its retention is not compared without configure permission", "stream", stream)
			return nil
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
//
// The broker deletes every stream that is bound to the super stream's exchange. If one of
// them is [Doubtful], the error matches [ErrDoubtful] and nothing is deleted.
func Delete(ctx context.Context, cluster *superstream.Cluster, name string) error {
	s, err := Discover(ctx, cluster, name) // An exchange with no streams is not ours to delete.
	if err != nil {
		return err
	}
	doubtful, err := Doubtful(ctx, cluster, s)
	if err != nil {
		return err
	}
	if len(doubtful) > 0 {
		return errs.Errorf(ErrDoubtful, "deleting %q would also delete %s, which is bound to its exchange and may not be a partition: unbind that first", name, brief(doubtful))
	}
	return remove(ctx, cluster, s)
}

// ForceDelete is [Delete] that deletes the [Doubtful] streams too.
func ForceDelete(ctx context.Context, cluster *superstream.Cluster, name string) error {
	s, err := Discover(ctx, cluster, name)
	if err != nil {
		return err
	}
	return remove(ctx, cluster, s)
}

func remove(ctx context.Context, cluster *superstream.Cluster, s Stream) error {
	name := s.Name
	pool, _ := open(cluster, name) // Discover has checked both.
	if !s.Plain {
		return pool.Aside(ctx, len(s.Partitions), func(c *conn.Conn) error { return c.DeleteSuperStream(ctx, name) })
	}
	c, err := pool.Control(ctx)
	if err != nil {
		return err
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
