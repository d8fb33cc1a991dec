package broker

import "time"

const (
	// hop is about how long a message takes from one node or process to another.
	hop = 500 * time.Microsecond
	// commandTime is about how long the coordinator takes over a command.
	commandTime = 2 * time.Millisecond
	// electionTime is about how long it takes to move, or to give a stream a leader.
	electionTime = 150 * time.Millisecond
)

// command has the coordinator apply f, after all earlier commands, once it can.
func (b *Broker) command(f func()) { b.submit(b.about(commandTime), f) }

// ordered is command for news that must not overtake other such news.
func (b *Broker) ordered(f func()) { b.submit(2*commandTime, f) }

func (b *Broker) submit(delay time.Duration, f func()) {
	b.after(delay, func() {
		b.commands = append(b.commands, f)
		b.runCommands()
	})
}

func (b *Broker) runCommands() {
	for len(b.commands) > 0 && b.coordinating() {
		f := b.commands[0]
		b.commands = b.commands[1:]
		f()
	}
}

func (b *Broker) running() []*node {
	return where(b.nodes, func(n *node) bool { return n.state == up })
}

func (b *Broker) coordinating() bool {
	return b.chair != nil && b.chair.state == up && len(b.running()) > len(b.nodes)/2
}

// moveChair finds the coordinator a node, if it has none.
func (b *Broker) moveChair() {
	b.after(b.about(electionTime), func() {
		present := where(b.nodes, (*node).present)
		if b.chair == nil && len(present) > 0 {
			b.chair = present[b.random.IntN(len(present))]
			b.stir()
		}
	})
}
