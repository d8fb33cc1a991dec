// Package coordinator chooses the active member of each single-active-consumer
// group as RabbitMQ 4.2 does, with its flaws. Commands go in and notices come out.
package coordinator

import "slices"

// Plain is the index of a stream that is not read as a partition.
const Plain = -1

// Key names a group.
type Key struct{ Stream, Name string }

// ID names a subscription.
type ID struct {
	Conn         int
	Subscription uint8
}

// Notice tells a member that it is active, or must step down.
type Notice struct {
	ID
	Group  Key
	Active bool
}

type reach uint8

const (
	connected    reach = iota
	disconnected       // its node is lost, and is being waited for
	presumedDown       // that wait is over
)

type role uint8

const (
	waiting role = iota
	active
	deactivating
)

type member struct {
	ID
	reach reach
	role  role
}

func (m *member) is(reach reach, role role) bool { return m.reach == reach && m.role == role }
func (m *member) inCharge() bool                 { return m.reach != presumedDown && m.role != waiting }
func (m *member) awaited() bool                  { return m.is(disconnected, active) }

type group struct {
	key     Key
	index   int
	members []*member // in order of joining
	notify  func(Notice)
}

// Coordinator holds all groups. It is not safe for concurrent use.
type Coordinator struct {
	groups []*group
	notify func(Notice)
}

// New returns a coordinator that gives its notices to notify, which must not call it back.
func New(notify func(Notice)) *Coordinator { return &Coordinator{notify: notify} }

func (c *Coordinator) group(key Key) *group {
	for _, g := range c.groups {
		if g.key == key {
			return g
		}
	}
	return nil
}

// Register adds a member, unless the group has another partition index.
func (c *Coordinator) Register(key Key, index int, id ID) bool {
	g := c.group(key)
	if g == nil {
		g = &group{key: key, index: index, notify: c.notify}
		c.groups = append(c.groups, g)
	}
	if g.index != index {
		return false
	}
	m := &member{ID: id}
	g.members = append(g.members, m)
	if index != Plain {
		g.rebalance()
	} else if g.find((*member).inCharge) == nil {
		g.assign(m, active)
	}
	return true
}

// Unregister removes a member.
func (c *Coordinator) Unregister(key Key, id ID) {
	c.remove(func(g *group, m *member) bool { return g.key == key && m.ID == id })
}

// Closed removes a connection's members.
func (c *Coordinator) Closed(conn int) {
	c.remove(func(_ *group, m *member) bool { return m.Conn == conn })
}

func (c *Coordinator) remove(gone func(*group, *member) bool) {
	for _, g := range c.groups {
		before, wasInCharge := len(g.members), false
		g.members = slices.DeleteFunc(g.members, func(m *member) bool {
			wasInCharge = wasInCharge || gone(g, m) && m.inCharge()
			return gone(g, m)
		})
		if wasInCharge || len(g.members) < before && g.index != Plain && g.find((*member).inCharge) != nil {
			g.rebalance()
		}
	}
	c.groups = slices.DeleteFunc(c.groups, func(g *group) bool { return len(g.members) == 0 })
}

// SteppedDown follows a member's answer to a deactivation, whoever is in charge by
// now. If the choice falls on the member in charge, that member is not told, even if
// it has just stepped down. If it falls on another, the one in charge is not told either.
func (c *Coordinator) SteppedDown(key Key) {
	g := c.group(key)
	if g == nil {
		return
	}
	former := g.find((*member).inCharge)
	for _, m := range g.members {
		if m.reach == connected {
			m.role = waiting
		}
	}
	switch next := g.choose(); {
	case next == nil || next.reach != connected:
	case next == former:
		next.role = active
	default:
		g.assign(next, active)
	}
}

// Disconnected says that a connection's node is lost. An active member keeps its place.
func (c *Coordinator) Disconnected(conn int) {
	c.update(conn, func(m *member) (rebalance bool) {
		rebalance = m.role == deactivating
		m.reach = disconnected
		if rebalance {
			m.role = waiting
		}
		return rebalance
	})
}

// PresumeDown ends the wait for a connection that is still disconnected.
func (c *Coordinator) PresumeDown(conn int) {
	c.update(conn, func(m *member) bool {
		if m.reach != disconnected {
			return false
		}
		m.reach = presumedDown
		return true
	})
}

// Reconnected says that a connection has outlived the loss of its node. If one of its
// members was active and has been replaced, both it and its successor step down.
func (c *Coordinator) Reconnected(conn int) {
	for _, g := range c.groups {
		replaced := func(m *member) bool { return m.Conn == conn && m.is(presumedDown, active) }
		if g.find(replaced) == nil {
			g.update(conn, func(m *member) bool { m.reach = connected; return true })
			continue
		}
		awaited := g.find((*member).awaited) != nil
		for _, m := range g.members {
			switch {
			case replaced(m), !awaited && m.is(connected, active):
				m.reach = connected
				g.assign(m, waiting)
			case !awaited && m.Conn == conn:
				m.reach, m.role = connected, waiting
			}
		}
	}
}

func (c *Coordinator) update(conn int, change func(*member) (rebalance bool)) {
	for _, g := range c.groups {
		g.update(conn, change)
	}
}

func (g *group) update(conn int, change func(*member) bool) {
	rebalance := false
	for _, m := range g.members {
		if m.Conn == conn {
			rebalance = change(m) || rebalance
		}
	}
	if rebalance {
		g.rebalance()
	}
}

func (g *group) find(match func(*member) bool) *member {
	i := slices.IndexFunc(g.members, match)
	if i < 0 {
		return nil
	}
	return g.members[i]
}

// choose gives the member that should be active, if any.
func (g *group) choose() *member {
	awaited := g.find((*member).awaited)
	if awaited != nil {
		return awaited
	}
	eligible := slices.DeleteFunc(slices.Clone(g.members), func(m *member) bool { return m.reach != connected })
	if len(eligible) == 0 {
		return nil
	}
	return eligible[max(g.index, 0)%len(eligible)]
}

func (g *group) rebalance() {
	switch current, next := g.find((*member).inCharge), g.choose(); {
	case next == nil || next == current:
	case current == nil:
		g.assign(next, active)
	case g.index != Plain:
		g.assign(current, deactivating)
	}
}

func (g *group) assign(m *member, r role) {
	m.role = r
	g.notify(Notice{ID: m.ID, Group: g.key, Active: r == active})
}
