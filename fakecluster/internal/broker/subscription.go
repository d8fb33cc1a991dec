package broker

import (
	"encoding/binary"
	"strings"

	"github.com/warren/warren/fakecluster/internal/streamlog"
	"github.com/warren/warren/internal/wire"
)

type subscription struct {
	c        *conn
	id       uint8
	stream   *stream
	epoch    int
	replica  *replica
	from     wire.OffsetSpec
	selector streamlog.Selector

	reading bool // it has a place in the log, which a group's standby has not
	next    int64
	credit  int
	floor   int  // half of the first credit: a delivery starts only above it
	midway  bool // a delivery has paused for the socket

	group  string // empty for none
	active bool
}

func (c *conn) subscription(id uint8) *subscription {
	return first(c.subs, func(sub *subscription) bool { return sub.id == id })
}

func selectorOf(properties map[string]string) streamlog.Selector {
	s := streamlog.Selector{All: properties["chunk_selector"] == "all", MatchUnfiltered: properties["match-unfiltered"] == "true"}
	for name, value := range properties {
		if strings.HasPrefix(name, "filter.") {
			s.Filters = append(s.Filters, value)
		}
	}
	return s
}

func (c *conn) subscribe(q *request) {
	id, name, from, credit := q.Uint8(), q.Text(), q.offset(), int(q.Uint16())
	var properties map[string]string
	if !q.exhausted() {
		properties = q.Properties()
	}
	s, code := c.find(name, c.mayRead)
	grouped := properties["single-active-consumer"] == "true"
	switch {
	case q.Err() != nil:
		return
	case code != wire.OK:
	case s.on(c.node) == nil:
		code = wire.StreamUnavailable
	case c.subscription(id) != nil:
		code = wire.SubscriptionExists
	case grouped && properties["name"] == "":
		code = wire.PreconditionFailed
	}
	if code != wire.OK {
		c.send(q.answer(code))
		return
	}
	sub := &subscription{
		c: c, id: id, stream: s, epoch: s.epoch, replica: s.on(c.node),
		from: from, selector: selectorOf(properties), credit: credit, floor: credit / 2,
	}
	if grouped {
		sub.group = properties["name"]
		c.join(q, sub, properties["super-stream"])
		return
	}
	sub.attach()
	c.send(q.answer(wire.OK))
	sub.start(from)
}

func (c *conn) unsubscribe(q *request) {
	sub := c.subscription(q.Uint8())
	if sub == nil {
		c.send(q.answer(wire.SubscriptionNotFound))
		return
	}
	c.remove(sub, func() { c.send(q.answer(wire.OK)) })
}

// remove ends a subscription, and calls then once its group has let it go.
func (c *conn) remove(sub *subscription, then func()) {
	sub.detach()
	c.subs = without(c.subs, sub)
	if sub.group == "" {
		then()
	} else {
		c.leave(sub, then)
	}
}

func (s *subscription) attach() {
	s.c.subs, s.stream.readers = append(s.c.subs, s), append(s.stream.readers, s)
}

func (s *subscription) detach() { s.reading, s.stream.readers = false, without(s.stream.readers, s) }

func (s *subscription) start(from wire.OffsetSpec) {
	s.reading, s.next = true, s.stream.log.Seek(from, s.replica.end)
	s.follow()
}

func (c *conn) credit(id uint8, n int16) {
	refuse := func(code wire.Code) {
		c.send(wire.Begin(nil, wire.Credit|wire.Response).Uint16(uint16(code)).Uint8(id))
	}
	sub := c.subscription(id)
	if sub == nil {
		refuse(wire.SubscriptionNotFound)
		return
	}
	sub.credit += int(n)
	if !sub.reading {
		refuse(wire.PreconditionFailed)
	}
	sub.follow()
}

// follow sends the committed chunks that there is credit for.
func (s *subscription) follow() {
	if !s.reading || s.epoch != s.stream.epoch || !s.c.idle() || s.credit <= s.floor && !s.midway {
		return
	}
	s.midway = false
	for s.credit > 0 && s.next < s.replica.committed {
		chunk := s.stream.log.From(s.next)
		if chunk == nil || chunk.End > s.replica.committed {
			return
		}
		if s.c.congested() {
			s.midway = true
			return
		}
		s.next = chunk.End
		if s.selector.Wants(chunk) {
			s.credit--
			frame := chunk.Append([]byte{0, 0, 0, 0, 0, byte(wire.Deliver), 0, 1, s.id}, s.selector.All)
			binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
			s.c.write(frame)
		}
	}
}
