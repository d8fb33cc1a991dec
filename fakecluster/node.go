package fakecluster

import "time"

// Node is one of a cluster's nodes. A fault takes effect before its method returns,
// and one that does not apply, such as starting a running node, does nothing.
type Node struct {
	cluster *Cluster
	index   int
	addr    string
}

// Addr is the host and port that the node advertises.
func (n *Node) Addr() string { return n.addr }

// Kill ends the node at once. Its connections are reset, and its streams get new
// leaders, which may lack what was not confirmed.
func (n *Node) Kill() { n.cluster.broker.Kill(n.index) }

// KillAtRoll kills the node when a partition that it leads next starts a segment with a batch
// of messages. The broker then has that batch's sequences, and not the batch. Start calls it off.
func (n *Node) KillAtRoll() { n.cluster.broker.KillAtRoll(n.index) }

// Start brings a killed node back with its data.
func (n *Node) Start() { n.cluster.broker.Start(n.index) }

// Pause freezes the node with its connections open. The others go on without it after
// [Config.GiveUpAfter].
func (n *Node) Pause() { n.cluster.broker.Pause(n.index) }

// Resume thaws a paused node.
func (n *Node) Resume() { n.cluster.broker.Resume(n.index) }

// Cut resets every client's connection to the node, and loses what is under way.
func (n *Node) Cut() { n.cluster.broker.Cut(n.index) }

// SetDelay sets the round-trip time between the node and its clients.
func (n *Node) SetDelay(d time.Duration) { n.cluster.broker.SetDelay(n.index, max(d, 0)) }

// SetReplicationLag keeps the node's replicas about d behind their leaders.
func (n *Node) SetReplicationLag(d time.Duration) { n.cluster.broker.SetLag(n.index, max(d, 0)) }
