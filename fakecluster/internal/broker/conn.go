package broker

import (
	"encoding/binary"
	"io"
	"time"

	"github.com/warren/warren/internal/wire"
)

const (
	// maxFrame bounds what is read. Like the real broker, this one lets frames pass
	// the maximum that it offers.
	maxFrame = 128 << 20
	// allowance is how many entries may be unconfirmed before reading stops.
	allowance = 50_000
	// missedBeats is how many heartbeats a client may miss.
	missedBeats = 2
)

// conn is the broker's end of a connection. It does one thing at a time: while it
// waits for the coordinator or a frozen node, all else waits behind that.
type conn struct {
	b      *Broker
	id     int
	node   *node
	socket *socket

	account *Account // nil if the user may do everything
	stage   stage
	needs   int  // the size of the frame that is being read
	hungUp  bool // the client has closed its end
	running bool
	calling int      // commands that the coordinator has yet to answer
	mailbox []func() // news from the rest of the cluster
	silence int      // heartbeats that the client has missed

	publishers  map[uint8]*publisher
	unconfirmed int
	subs        []*subscription
	watched     map[*stream]bool // streams whose leaders it has asked

	// After a thaw, the frames that had piled up still go to the leaders of before.
	backlog int
	deposed map[*stream]bool

	grouped     bool // it has joined a group
	updates     []update
	correlation uint32
}

type stage uint8

const (
	greeting stage = iota
	loggedIn
	open
	ended
)

func (b *Broker) accept(n *node) *conn {
	b.accepted++
	c := &conn{b: b, id: b.accepted, node: n, publishers: map[uint8]*publisher{}, watched: map[*stream]bool{}, deposed: map[*stream]bool{}}
	c.socket = &socket{c: c}
	c.socket.changed.L = &b.mu
	b.conns = append(b.conns, c)
	return c
}

func (b *Broker) conn(id int) *conn { return first(b.conns, func(c *conn) bool { return c.id == id }) }

func (c *conn) send(f wire.Frame) {
	frame, _ := f.Finish() // Its names came in frames, so they fit.
	c.write(frame)
}

func (c *conn) write(frame []byte) {
	if c.stage != ended && !c.socket.closed {
		c.socket.carry(&c.socket.toClient, frame, c.socket.changed.Broadcast)
	}
}

func (c *conn) congested() bool { return c.socket.toClient.size() >= socketBuffer && !c.socket.closed }

// idle reports whether the connection's process can take up something new.
func (c *conn) idle() bool { return c.stage != ended && c.node.state == up && c.calling == 0 }

// blocked reports whether the broker has stopped reading the connection.
func (c *conn) blocked() bool {
	return c.b.alarm && len(c.publishers) > 0 || c.unconfirmed >= allowance
}

func (c *conn) received() {
	c.silence = 0
	c.run()
}

// post gives the connection news, a moment from now and in order.
func (c *conn) post(news func()) {
	c.mailbox = append(c.mailbox, news)
	c.b.after(hop, c.run)
}

// run does all that the connection can do now.
func (c *conn) run() {
	if c.running {
		return
	}
	c.running = true
	for c.idle() && c.step() {
	}
	for _, sub := range c.subs {
		sub.follow()
	}
	c.running = false
}

func (c *conn) step() (progress bool) {
	if len(c.mailbox) > 0 {
		news := c.mailbox[0]
		c.mailbox = c.mailbox[1:]
		news()
		return true
	}
	in := &c.socket.toBroker.arrived
	c.needs = 4
	if in.Len() >= 4 {
		c.needs += int(min(binary.BigEndian.Uint32(in.Bytes()), maxFrame))
	}
	switch starved := in.Len() < c.needs || c.blocked(); {
	case c.needs > maxFrame, starved && c.hungUp:
		c.hangUp()
		return false
	case starved || c.congested():
		return false
	}
	switch c.handle(in.Bytes()[4:c.needs]) {
	case later:
		return false
	case malformed:
		c.hangUp()
	case done:
	}
	if c.socket.toBroker.size() >= socketBuffer {
		c.socket.changed.Broadcast()
	}
	in.Next(c.needs)
	c.backlog = max(c.backlog-c.needs, 0)
	return true
}

// hangUp closes the connection after what it has sent.
func (c *conn) hangUp() {
	c.forget()
	c.socket.carry(&c.socket.toClient, nil, func() { c.socket.end(io.EOF) })
}

// reset closes the connection, and loses what is under way.
func (c *conn) reset() {
	c.forget()
	c.socket.end(errReset)
}

func (c *conn) forget() {
	if c.stage == ended {
		return
	}
	b := c.b
	c.stage = ended
	b.conns = without(b.conns, c)
	for _, sub := range c.subs {
		sub.detach()
	}
	c.subs, c.mailbox = nil, nil
	if c.grouped && c.node.present() {
		b.ordered(func() { b.groups.Closed(c.id) })
	}
}

// evict has the connection drop what it has on a stream whose replicas have stopped.
func (c *conn) evict(s *stream) {
	if c.node.state == abandoned && c.watched[s] {
		c.deposed[s] = true
	}
	c.post(func() {
		affected := c.watched[s]
		delete(c.watched, s)
		for id, p := range c.publishers {
			if p.stream == s {
				affected = true
				delete(c.publishers, id)
			}
		}
		for _, sub := range c.subs {
			if sub.stream == s {
				affected = true
				c.remove(sub, func() {})
			}
		}
		if affected {
			c.send(wire.Begin(nil, wire.MetadataUpdate).Uint16(uint16(wire.StreamUnavailable)).Text(s.name))
		}
	})
}

// beat sends heartbeats, and drops a client that sends nothing.
func (c *conn) beat(every time.Duration) {
	c.b.after(every, func() {
		switch {
		case c.stage == ended:
			return
		case !c.idle():
		case c.silence >= missedBeats && !c.blocked():
			c.hangUp()
		default:
			c.silence++
			c.send(wire.Begin(nil, wire.Heartbeat))
		}
		c.beat(every)
	})
}
