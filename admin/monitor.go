package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/topology"
)

const (
	// lookWidth is how many partitions are asked at once.
	lookWidth = 32
	// Lists are dearer than offsets, so they are kept for restFactor times as long as they
	// took to get, within these bounds.
	restFactor       = 20
	minRest, maxRest = time.Second, 30 * time.Second
	// relistWidth is how many partitions are asked again for their groups each time.
	relistWidth = 16
)

// MonitorConfig says what a [Monitor] looks at. Its zero value is every group of every stream.
type MonitorConfig struct {
	// Stream limits it to one stream. Without that it needs the management API.
	Stream string
	// Group limits it to one group, which need not exist. Without that or NoGroups it needs
	// the management API, and finds the groups that are running or have stored offsets.
	Group string
	// Journals takes in pipelines' journals, which are otherwise left out unless Stream names one.
	Journals bool
	// NoGroups looks at the partitions only.
	NoGroups bool
	// Owners finds each group's members and each partition's owner. It needs the management
	// API, whose answers can be some seconds old.
	Owners bool
	// Ages finds each group's oldest unread message, for one more chunk from each partition
	// in which the group is behind and has moved.
	Ages bool
}

// Monitor looks at streams and their groups, again and again, and keeps what it can between
// looks. An idle partition then costs one small request, and a busy one also its newest
// chunk. It is safe for concurrent use.
type Monitor struct {
	client *Client
	cfg    MonitorConfig
	latest atomic.Pointer[[]StreamState]

	gate    *semaphore.Weighted // guards the rest
	closed  bool
	due     time.Time // when the lists are asked for again
	streams []topology.Stream
	refused map[string]bool // the partitions that the user may not read, where the broker says so
	roll    roll
	unseen  error // why roll may lack members
	gauges  map[place]*gauge
}

// place is a partition in one stream. Two super streams can share a partition.
type place struct{ stream, partition string }

// Monitor returns a monitor, which the caller must close. It does not touch the broker.
func (c *Client) Monitor(cfg MonitorConfig) (*Monitor, error) {
	if cfg.Group != "" {
		if err := access.CheckName("admin.MonitorConfig.Group", cfg.Group); err != nil {
			return nil, err
		}
	}
	switch {
	case cfg.NoGroups && (cfg.Group != "" || cfg.Owners || cfg.Ages):
		return nil, errs.Invalid("admin.MonitorConfig.NoGroups is set with Group, Owners or Ages: choose one")
	case c.base == "" && (cfg.Stream == "" || cfg.findsGroups() || cfg.Owners):
		return nil, errs.Invalid("%w", ErrNoManagement)
	}
	return &Monitor{client: c, cfg: cfg, gate: semaphore.NewWeighted(1)}, nil
}

func (cfg MonitorConfig) findsGroups() bool { return cfg.Group == "" && !cfg.NoGroups }

// Look returns each stream's present state, in the order of their names. A partition that
// cannot be asked has its own error, and does not fail the look. Nor do groups or members
// that the broker will not list. New streams, partitions
// and running groups show within 30 s, and sooner where there are few.
func (m *Monitor) Look(ctx context.Context) ([]StreamState, error) {
	if err := m.gate.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer m.gate.Release(1)
	states, err := m.look(ctx)
	m.latest.Store(&states)
	return states, err
}

// Latest returns what the last look did, without waiting. Do not change it.
func (m *Monitor) Latest() []StreamState {
	if states := m.latest.Load(); states != nil {
		return *states
	}
	return nil
}

// Close gives up the monitor's connections, once a look that is under way has ended.
func (m *Monitor) Close() {
	_ = m.gate.Acquire(context.Background(), 1) // It fails only with its context.
	defer m.gate.Release(1)
	for _, g := range m.gauges {
		g.release()
	}
	m.closed = true
}

func (m *Monitor) look(ctx context.Context) ([]StreamState, error) {
	if m.closed {
		return nil, errs.Errorf(errs.ErrClosed, "the monitor is closed")
	}
	if began := time.Now(); !began.Before(m.due) {
		if err := m.list(ctx); err != nil {
			return nil, err
		}
		m.due = time.Now().Add(min(max(restFactor*time.Since(began), minRest), maxRest))
	}
	pool := access.Pool(m.client.cluster)
	var reads errgroup.Group
	reads.SetLimit(lookWidth)
	var silent sync.Map // of nodes; each of their partitions would wait for the timeout in its turn
	groups := make([][]string, len(m.streams))
	for i, s := range m.streams {
		groups[i] = m.groupsOf(s)
		for _, p := range s.Partitions {
			g := m.gauges[place{s.Name, p.Name}]
			reads.Go(func() error {
				_, skip := silent.Load(p.Leader)
				switch {
				case m.refused[p.Name]:
					g.fail(errs.Errorf(errs.ErrAccessRefused, "the user may not read stream %q: give it read permission", p.Name))
				case p.Leader == "":
					g.fail(errs.Errorf(errs.ErrUnavailable, "stream %q has no leader: most of its nodes must be up", p.Name))
				case skip && (g.attachment == nil || g.attachment.Context().Err() != nil):
					g.fail(errs.Errorf(errs.ErrUnavailable, "stream %q was not asked, since another partition on %s has not answered", p.Name, p.Leader))
				default:
					g.read(ctx, pool, groups[i], m.cfg.Ages)
					if errs.Retryable(g.err) {
						silent.Store(p.Leader, true)
					}
				}
				return nil
			})
		}
	}
	_ = reads.Wait() // Each gauge has its own error.
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	states := make([]StreamState, len(m.streams))
	for i, s := range m.streams {
		states[i] = m.state(s, groups[i])
		if slices.ContainsFunc(states[i].Partitions, func(p PartitionState) bool { return errs.Retryable(p.Err) }) {
			m.due = time.Time{} // Leaders may have moved.
		}
	}
	return states, nil
}

// list finds the streams, their partitions and their groups.
func (m *Monitor) list(ctx context.Context) (err error) {
	m.streams, err = m.listStreams(ctx)
	if err != nil {
		return err
	}
	kept := map[place]*gauge{}
	for _, s := range m.streams {
		for _, p := range s.Partitions {
			at := place{s.Name, p.Name}
			kept[at] = m.gauges[at]
			delete(m.gauges, at)
			if kept[at] == nil {
				kept[at] = &gauge{name: p.Name}
			}
		}
	}
	for _, gone := range m.gauges {
		gone.release()
	}
	m.gauges = kept
	if m.cfg.Owners || m.cfg.findsGroups() {
		err = m.listMembers(ctx)
	}
	if err != nil || !m.cfg.findsGroups() {
		return err
	}
	return m.listStored(ctx)
}

// listMembers goes without those that the broker will not show.
func (m *Monitor) listMembers(ctx context.Context) (err error) {
	m.roll, err = m.client.roll(ctx)
	switch {
	case errors.Is(err, errs.ErrUnsupported):
		m.unseen, err = err, nil
	case err == nil && m.cfg.Owners:
		m.unseen = m.client.checkSight(ctx)
	default:
		m.unseen = nil
	}
	return err
}

func (m *Monitor) listStreams(ctx context.Context) ([]topology.Stream, error) {
	if m.cfg.Stream != "" {
		s, err := topology.Discover(ctx, m.client.cluster, m.cfg.Stream)
		return []topology.Stream{onceEach(s)}, err
	}
	listed, err := m.client.Streams(ctx)
	if err != nil {
		return nil, err
	}
	listed = slices.DeleteFunc(listed, func(s Stream) bool { return s.Journal && !m.cfg.Journals })
	var names []string
	for _, s := range listed {
		for _, p := range s.Partitions {
			names = append(names, p.Name)
		}
	}
	placements, err := access.Pool(m.client.cluster).Placements(ctx, names)
	streams := make([]topology.Stream, len(listed))
	m.refused = map[string]bool{}
	for i, s := range listed {
		found := topology.Stream{Name: s.Name, Plain: s.Plain}
		for _, p := range s.Partitions {
			found.Partitions = append(found.Partitions, topology.Partition{Name: p.Name, Leader: placements[p.Name].Leader})
			m.refused[p.Name] = placements[p.Name].Code == wire.AccessRefused
		}
		streams[i] = onceEach(found)
	}
	return streams, err
}

// onceEach drops the second entry of a partition that is bound twice.
func onceEach(s topology.Stream) topology.Stream {
	seen := map[string]bool{}
	s.Partitions = slices.DeleteFunc(s.Partitions, func(p topology.Partition) bool {
		again := seen[p.Name]
		seen[p.Name] = true
		return again
	})
	return s
}

// listStored asks which groups have offsets. That takes a request for each partition, so
// it asks all that it never has, and a few of those that have changed since.
func (m *Monitor) listStored(ctx context.Context) error {
	all := slices.SortedFunc(maps.Values(m.gauges), func(a, b *gauge) int { return a.listedAt.Compare(b.listedAt) })
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(requestWidth)
	again := 0
	for _, g := range all {
		if errors.Is(m.unseen, errs.ErrUnsupported) { // One setting turns both lists off.
			g.unlisted = m.unseen
			continue
		}
		if !g.listedAt.IsZero() {
			if g.stats == g.listedOn && g.unlisted == nil || again == relistWidth {
				continue
			}
			again++
		}
		requests.Go(func() error {
			stored, err := m.client.storedGroups(ctx, g.name)
			switch g.unlisted = err; {
			case err == nil:
				g.stored, g.listedAt, g.listedOn = stored, time.Now(), g.stats
			case errors.Is(err, errs.ErrAccessRefused): // The same account has just listed the members.
				g.unlisted = errs.Errorf(errs.ErrAccessRefused, "the management API's user may not read it: give it read permission")
			case errors.Is(err, errs.ErrUnsupported):
			case errors.Is(err, errs.ErrUnavailable) || errors.Is(err, errs.ErrNotFound): // It has no leader, or has gone.
			default:
				return err
			}
			return nil
		})
	}
	return requests.Wait()
}

func (m *Monitor) groupsOf(s topology.Stream) []string {
	if m.cfg.Group != "" {
		return []string{m.cfg.Group}
	}
	groups := map[string]bool{}
	for _, p := range s.Partitions {
		for _, name := range m.gauges[place{s.Name, p.Name}].stored {
			groups[name] = true
		}
		for name := range m.roll[p.Name] {
			groups[name] = true
		}
	}
	return slices.Sorted(maps.Keys(groups))
}

func (m *Monitor) state(s topology.Stream, groups []string) StreamState {
	state := StreamState{Name: s.Name, Plain: s.Plain, Groups: make([]GroupState, len(groups))}
	if m.cfg.Owners {
		state.MembersErr = m.unseen
	}
	for _, p := range s.Partitions {
		g := m.gauges[place{s.Name, p.Name}]
		if g.unlisted != nil && state.GroupsErr == nil {
			state.GroupsErr = fmt.Errorf("cannot list the groups of partition %q: %w", p.Name, g.unlisted)
		}
		state.Partitions = append(state.Partitions, g.state())
		for i, name := range groups {
			group, progress := &state.Groups[i], g.progress(name)
			if m.cfg.Owners {
				in := m.roll[p.Name][name]
				group.Members, progress.Owner = max(group.Members, in.members), in.owner
			}
			group.Name, group.Partitions = name, append(group.Partitions, progress)
		}
	}
	return state
}
