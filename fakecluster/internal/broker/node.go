package broker

import (
	"time"
)

type nodeState uint8

const (
	up        nodeState = iota
	frozen              // the others still wait for it
	abandoned           // it is frozen, and the others have given it up
	down
)

type node struct {
	Address
	index      int
	state      nodeState
	changes    int // of state, by which a timer knows that it is stale
	delay, lag time.Duration
	lost       []int // connections that the coordinator lost with it
	doomed     bool  // it dies when a batch that it writes starts a segment
}

func (n *node) enter(s nodeState) { n.state, n.changes = s, n.changes+1 }

// present reports whether the other nodes count on this one.
func (n *node) present() bool { return n.state <= frozen }

func (b *Broker) connsOf(n *node) []*conn {
	return where(b.conns, func(c *conn) bool { return c.node == n })
}

// Kill ends a node at once.
func (b *Broker) Kill(i int) { b.change(func() { b.kill(b.nodes[i]) }) }

// KillAtRoll has a node die between a segment's snapshot and the batch that follows it.
func (b *Broker) KillAtRoll(i int) { b.change(func() { b.nodes[i].doomed = true }) }

func (b *Broker) kill(n *node) {
	noticed := !n.present()
	n.enter(down)
	if !noticed {
		b.lose(n)
	}
	for _, c := range b.connsOf(n) {
		c.reset()
	}
}

// Start brings a killed node back.
func (b *Broker) Start(i int) {
	b.change(func() {
		if b.nodes[i].doomed = false; b.nodes[i].state == down {
			b.regain(b.nodes[i])
		}
	})
}

// Pause freezes a running node.
func (b *Broker) Pause(i int) {
	b.change(func() {
		n := b.nodes[i]
		if n.state != up {
			return
		}
		n.enter(frozen)
		changes := n.changes
		b.after(b.cfg.GiveUpAfter, func() {
			if n.changes == changes && len(b.nodes) > 1 {
				n.enter(abandoned)
				b.lose(n)
				b.stir()
			}
		})
	})
}

// Resume thaws a frozen node.
func (b *Broker) Resume(i int) {
	b.change(func() {
		switch n := b.nodes[i]; n.state {
		case frozen:
			n.enter(up)
		case abandoned:
			for _, c := range b.connsOf(n) {
				c.backlog = c.socket.toBroker.size()
			}
			b.regain(n)
		case up, down:
		}
	})
}

// Cut resets every connection to a node.
func (b *Broker) Cut(i int) {
	b.change(func() {
		for _, c := range b.connsOf(b.nodes[i]) {
			c.reset()
		}
	})
}

// SetDelay sets the round trip between a node and its clients.
func (b *Broker) SetDelay(i int, d time.Duration) { b.change(func() { b.nodes[i].delay = d }) }

// SetLag sets how much longer a node's replicas take to hear from their leaders.
func (b *Broker) SetLag(i int, d time.Duration) { b.change(func() { b.nodes[i].lag = d }) }

// SetDiskAlarm raises or clears the cluster's alarm.
func (b *Broker) SetDiskAlarm(on bool) { b.change(func() { b.alarm = on }) }

// lose is the other nodes noticing that one is gone.
func (b *Broker) lose(n *node) {
	if b.chair == n {
		b.chair = nil
		b.moveChair()
	}
	for _, c := range b.connsOf(n) {
		if c.grouped {
			b.loseMembers(n, c.id)
		}
	}
	for _, s := range b.streams {
		if s.leader != nil && s.leader.node == n {
			s.restart()
		}
	}
}

func (b *Broker) regain(n *node) {
	n.enter(up)
	b.moveChair()
	b.regainMembers(n)
	for _, s := range b.streams {
		if s.leader == nil {
			s.elect()
		}
	}
}
