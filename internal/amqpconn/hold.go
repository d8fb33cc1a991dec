package amqpconn

import (
	"cmp"
	"time"
)

const (
	// nodeLoss is the longest that a cluster takes to give up on a node, by default.
	nodeLoss = 75 * time.Second
	// disconnectedTimeout is how long a quorum queue then waits for that node's
	// consumers, by default, from RabbitMQ 4.3.
	disconnectedTimeout = 60 * time.Second
)

// HoldTime is how long a broker may keep the unacknowledged messages of a consumer that has
// lost its connection. It counts that consumer among the queue's for as long.
func HoldTime(heartbeat time.Duration) time.Duration {
	return max(3*cmp.Or(heartbeat, DefaultHeartbeat), nodeLoss+disconnectedTimeout)
}
