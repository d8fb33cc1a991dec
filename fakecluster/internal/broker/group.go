package broker

import (
	"slices"
	"time"

	"github.com/warren/warren/fakecluster/internal/coordinator"
	"github.com/warren/warren/internal/wire"
)

// answerLimit is how long a client has to answer an update, and how often that is checked.
const answerLimit = time.Minute

// update is a notice that the client has yet to answer.
type update struct {
	coordinator.Notice
	correlation uint32
	sent        time.Time
}

func (s *subscription) key() coordinator.Key {
	return coordinator.Key{Stream: s.stream.name, Name: s.group}
}
func (s *subscription) member() coordinator.ID {
	return coordinator.ID{Conn: s.c.id, Subscription: s.id}
}

// call has the coordinator apply a command. The connection does nothing until it has
// the answer, and then calls then before anything else.
func (c *conn) call(apply, then func()) {
	c.calling++
	c.b.command(func() {
		apply()
		c.b.after(c.b.about(hop), func() {
			c.calling--
			c.mailbox = slices.Insert(c.mailbox, 0, then)
			c.run()
		})
	})
}

func (c *conn) join(q *request, sub *subscription, super string) {
	index, accepted := coordinator.Plain, false
	for _, bound := range c.b.exchanges[super] {
		if bound.stream == sub.stream.name && index == coordinator.Plain {
			index = bound.order
		}
	}
	c.grouped = true
	c.call(func() { accepted = c.b.groups.Register(sub.key(), index, sub.member()) }, func() {
		if !accepted {
			c.send(q.answer(wire.PreconditionFailed))
			return
		}
		sub.attach()
		c.send(q.answer(wire.OK))
	})
}

// leave counts each deactivation that is pending as answered.
func (c *conn) leave(sub *subscription, then func()) {
	before := len(c.updates)
	c.updates = slices.DeleteFunc(c.updates, func(u update) bool { return u.Subscription == sub.id && !u.Active })
	pending := before - len(c.updates)
	c.call(func() {
		for range pending {
			c.b.groups.SteppedDown(sub.key())
		}
		c.b.groups.Unregister(sub.key(), sub.member())
	}, then)
}

func (c *conn) stepDown(key coordinator.Key) {
	c.call(func() { c.b.groups.SteppedDown(key) }, func() {})
}

func (b *Broker) notify(n coordinator.Notice) {
	c := b.conn(n.Conn)
	if c != nil && c.node.present() {
		c.post(func() { c.tell(n) })
	}
}

func (c *conn) tell(n coordinator.Notice) {
	sub := c.subscription(n.Subscription)
	if sub == nil || sub.group == "" {
		if !n.Active {
			c.stepDown(n.Group)
		}
		return
	}
	sub.active, sub.reading = n.Active, sub.reading && n.Active
	var active uint8
	if n.Active {
		active = 1
	}
	c.send(wire.Begin(nil, wire.ConsumerUpdate).Uint32(c.correlation).Uint8(sub.id).Uint8(active))
	if c.correlation == 0 {
		c.checkAnswers()
	}
	c.updates = append(c.updates, update{n, c.correlation, time.Now()})
	c.correlation++
}

func (c *conn) checkAnswers() {
	c.b.after(answerLimit, func() {
		switch {
		case c.stage == ended:
		case c.idle() && len(c.updates) > 0 && time.Since(c.updates[0].sent) >= answerLimit:
			c.hangUp()
		default:
			c.checkAnswers()
		}
	})
}

// answered takes a client's answer. What follows depends on the member's latest
// update, whichever one is being answered.
func (c *conn) answered(correlation uint32, from wire.OffsetSpec) {
	i := slices.IndexFunc(c.updates, func(u update) bool { return u.correlation == correlation })
	if i < 0 {
		return
	}
	u := c.updates[i]
	c.updates = slices.Delete(c.updates, i, i+1)
	switch sub := c.subscription(u.Subscription); {
	case sub == nil:
	case sub.active && from.Type == 0:
		sub.start(sub.from)
	case sub.active:
		sub.start(from)
	case !u.Active:
		c.stepDown(u.Group)
	}
}

// loseMembers has the coordinator wait for a connection whose node is lost.
func (b *Broker) loseMembers(n *node, id int) {
	n.lost = append(n.lost, id)
	b.ordered(func() {
		b.groups.Disconnected(id)
		b.after(b.cfg.DisconnectedFor, func() { b.ordered(func() { b.groups.PresumeDown(id) }) })
	})
}

// regainMembers has the coordinator take back those of a node's connections that are left.
// It does not notice that the others are gone, and waits for them as long as before.
func (b *Broker) regainMembers(n *node) {
	for _, id := range n.lost {
		b.ordered(func() {
			if b.conn(id) != nil {
				b.groups.Reconnected(id)
			}
		})
	}
	n.lost = nil
}
