package shovel

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/warren/warren/internal/atomicfile"
	"github.com/warren/warren/queue"
)

// maxShovels is the most shovels that one [Manager] holds.
const maxShovels = 1000

// Errors of a [Manager], for use with [errors.Is]. They are the same values as in
// package queue.
var (
	// ErrNotFound is a shovel that does not exist.
	ErrNotFound = queue.ErrNotFound
	// ErrConflict is a static and a dynamic shovel with one name, or an attempt to
	// change a static one as if it were dynamic.
	ErrConflict = queue.ErrConflict
	// ErrClosed is a manager that was closed.
	ErrClosed = queue.ErrClosed
)

// ManagerConfig configures a [Manager].
type ManagerConfig struct {
	// StateFile, if set, keeps the dynamic shovels across restarts. It holds their
	// passwords, so only its owner can read it. On Unix, a second manager of the
	// file is refused, through a lock on the name with ".lock" added.
	StateFile string
	// Options apply to every shovel.
	Options Options
}

// A Manager runs a set of shovels. Each has a name and, as in the Shovel plugin,
// a virtual host, which here is only a label. It holds at most 1000, and is
// safe for concurrent use.
type Manager struct {
	cfg     ManagerConfig
	running sync.WaitGroup
	unlock  func() // releases the state file

	mu      sync.Mutex
	entries map[id]*entry
	// last is, for each name, the end of the newest shovel that has had it and is
	// not yet gone. A shovel starts only after its predecessor has ended.
	last   map[id]chan struct{}
	closed bool
}

type id struct{ vhost, name string }

type entry struct {
	static bool
	value  json.RawMessage
	shovel *Shovel // nil for a stored definition that is not valid
	track  *tracker
	// finished is a dynamic shovel that has drained its source. It is no longer in
	// the state file. Guarded by the manager's lock.
	finished bool
	stop     context.CancelCauseFunc
	gone     chan struct{}
}

var (
	errDeleted       = errors.New("deleted")
	errManagerClosed = fmt.Errorf("the manager is %w", ErrClosed)
)

// NewManager starts the shovels in the state file, if there is one. A stored
// definition that is not valid is shown as terminated, and the others start.
func NewManager(cfg ManagerConfig) (*Manager, error) {
	cfg.Options = cfg.Options.withDefaults()
	m := &Manager{cfg: cfg, entries: map[id]*entry{}, last: map[id]chan struct{}{}, unlock: func() {}}
	if cfg.StateFile == "" {
		return m, nil
	}
	unlock, err := atomicfile.Lock(cfg.StateFile)
	if err != nil {
		return nil, fmt.Errorf("the state file %s: %w", cfg.StateFile, err)
	}
	m.unlock = unlock
	stored, err := readState(cfg.StateFile)
	if err == nil { // This shows now that the file can be written, and makes it private.
		err = writeState(cfg.StateFile, append([]storedShovel{}, stored...))
	}
	if err != nil {
		unlock()
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range stored {
		key := id{cmp.Or(s.VHost, "/"), s.Name}
		def, err := ParseDefinition(s.Value)
		var e *entry
		if err == nil {
			e, err = m.newEntry(key, def, false)
		}
		if err != nil {
			e = &entry{value: s.Value, track: newTracker(Status{Name: key.name, VHost: key.vhost, Type: "dynamic"}, cfg.Options)}
			e.track.status.State = Terminated // Without OnState, which must not run under the lock.
			e.track.note(fmt.Errorf("the stored definition: %w", err))
			e.track.log.Error("the stored definition is not valid", "error", err)
		}
		m.install(key, e)
	}
	return m, nil
}

func (m *Manager) newEntry(key id, def Definition, static bool) (*entry, error) {
	shovel, err := newShovel(key, static, def, m.cfg.Options)
	if err != nil {
		return nil, err
	}
	value, err := json.Marshal(def)
	return &entry{static: static, value: value, shovel: shovel, track: shovel.track}, invalid(err)
}

// install replaces a name's shovel with e. It needs the lock.
func (m *Manager) install(key id, e *entry) {
	if old := m.entries[key]; old != nil {
		old.stop(nil)
	}
	ctx, stop := context.WithCancelCause(context.Background())
	previous := m.last[key]
	e.stop, e.gone = stop, make(chan struct{})
	m.entries[key], m.last[key] = e, e.gone
	m.running.Go(func() {
		if previous != nil {
			<-previous
		}
		if e.shovel != nil && e.shovel.Run(ctx) == nil && ctx.Err() == nil && !e.static {
			m.finish(e)
		}
		<-ctx.Done()
		if e.shovel != nil && errors.Is(context.Cause(ctx), errDeleted) {
			e.shovel.cleanUp()
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		close(e.gone)
		if m.last[key] == e.gone {
			delete(m.last, key)
		}
	})
}

func (m *Manager) finish(e *entry) {
	e.shovel.cleanUp()
	m.mu.Lock()
	defer m.mu.Unlock()
	e.finished = true
	if err := m.save(m.entries); err != nil {
		e.track.note(err)
		e.track.log.Error("a finished shovel stays in the state file", "error", err)
	}
}

func sortedIDs(entries map[id]*entry) []id {
	return slices.SortedFunc(maps.Keys(entries), func(a, b id) int {
		return cmp.Or(cmp.Compare(a.vhost, b.vhost), cmp.Compare(a.name, b.name))
	})
}

func (m *Manager) save(entries map[id]*entry) error {
	if m.cfg.StateFile == "" {
		return nil
	}
	stored := []storedShovel{}
	for _, key := range sortedIDs(entries) {
		if e := entries[key]; !e.static && !e.finished {
			stored = append(stored, storedShovel{key.vhost, key.name, e.value})
		}
	}
	return writeState(m.cfg.StateFile, stored)
}

// Put stores and starts a dynamic shovel, and reports whether it is new. One of
// the same name stops first. If ctx ends during that wait, the change still
// takes effect.
//
// A shovel that has drained its source leaves the state file, and shows as
// stopped until it is deleted or the manager closes.
func (m *Manager) Put(ctx context.Context, vhost, name string, def Definition) (created bool, err error) {
	key := id{cmp.Or(vhost, "/"), name}
	e, err := m.newEntry(key, def, false)
	if err != nil {
		return false, err
	}
	old, err := m.change(key, e)
	if err != nil {
		return false, err
	}
	return old == nil, waitGone(ctx, old)
}

// Delete stops and forgets a dynamic shovel, and deletes the queue that it kept
// for an exchange source. If ctx ends first, the change still takes effect.
func (m *Manager) Delete(ctx context.Context, vhost, name string) error {
	old, err := m.change(id{cmp.Or(vhost, "/"), name}, nil)
	if err != nil {
		return err
	}
	return waitGone(ctx, old)
}

// change puts e, or deletes if it is nil. Nothing changes unless it was saved.
func (m *Manager) change(key id, e *entry) (old *entry, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old = m.entries[key]
	switch {
	case m.closed:
		return nil, errManagerClosed
	case old != nil && old.static:
		return nil, fmt.Errorf("%w: the shovel %q is static, so change it where it is defined", ErrConflict, key.name)
	case old == nil && e == nil:
		return nil, fmt.Errorf("the shovel %q was %w", key.name, ErrNotFound)
	case old == nil && len(m.entries) >= maxShovels:
		return nil, invalid(fmt.Errorf("there are %d shovels already, which is the limit", maxShovels))
	}
	next := maps.Clone(m.entries)
	next[key] = e
	if e == nil {
		delete(next, key)
	}
	if err := m.save(next); err != nil {
		return nil, err
	}
	if e != nil {
		m.install(key, e)
	} else {
		delete(m.entries, key)
		old.stop(errDeleted)
	}
	return old, nil
}

func waitGone(ctx context.Context, entries ...*entry) error {
	for _, e := range entries {
		if e == nil {
			continue
		}
		select {
		case <-e.gone:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// SetStatic makes defs the static shovels, which live in the virtual host "/"
// and are not stored. Those that are new, changed or terminated are started, and
// those that are missing are deleted. If any is not valid, nothing changes.
func (m *Manager) SetStatic(ctx context.Context, defs map[string]Definition) error {
	wanted := map[id]*entry{}
	for _, name := range slices.Sorted(maps.Keys(defs)) {
		key := id{"/", name}
		var err error
		wanted[key], err = m.newEntry(key, defs[name], true)
		if err != nil {
			return fmt.Errorf("shovel %q: %w", name, err)
		}
	}
	leaving, err := m.replaceStatic(wanted)
	if err != nil {
		return err
	}
	return waitGone(ctx, leaving...)
}

func (m *Manager) replaceStatic(wanted map[id]*entry) (leaving []*entry, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, errManagerClosed
	}
	total := len(wanted)
	for key, old := range m.entries {
		if !old.static && wanted[key] != nil {
			return nil, fmt.Errorf("%w: there is a dynamic shovel named %q, so delete it or use another name", ErrConflict, key.name)
		} else if !old.static {
			total++
		}
	}
	if total > maxShovels {
		return nil, invalid(fmt.Errorf("that makes %d shovels, over the limit of %d", total, maxShovels))
	}
	for key, old := range m.entries {
		if old.static && wanted[key] == nil {
			delete(m.entries, key)
			old.stop(errDeleted)
			leaving = append(leaving, old)
		}
	}
	for key, e := range wanted {
		if old := m.entries[key]; old == nil || string(old.value) != string(e.value) || old.track.snapshot().State == Terminated {
			m.install(key, e)
			leaving = append(leaving, old)
		}
	}
	return leaving, nil
}

// Get returns a shovel's definition, passwords included.
func (m *Manager) Get(vhost, name string) (Definition, error) {
	m.mu.Lock()
	e := m.entries[id{cmp.Or(vhost, "/"), name}]
	m.mu.Unlock()
	if e == nil {
		return Definition{}, fmt.Errorf("the shovel %q was %w", name, ErrNotFound)
	}
	return ParseDefinition(e.value)
}

// Status returns every shovel's status, in order of virtual host and name.
func (m *Manager) Status() []Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := []Status{}
	for _, key := range sortedIDs(m.entries) {
		all = append(all, m.entries[key].track.snapshot())
	}
	return all
}

// Close stops every shovel and waits, which takes little more than the drain
// timeout at most. The state file stays as it is.
func (m *Manager) Close() {
	m.mu.Lock()
	m.closed = true
	for _, e := range m.entries {
		e.stop(nil)
	}
	m.mu.Unlock()
	m.running.Wait()
	m.unlock()
}
