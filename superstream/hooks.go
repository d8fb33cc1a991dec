package superstream

import (
	"time"

	"github.com/warren/warren/internal/conn"
)

// Hooks watch a cluster handle and all of its producers and consumers, for
// metrics and logs. Each is optional, and costs nothing when nil. They are
// called from several goroutines, never a connection's own; they should
// return quickly, and must not close the handle.
type Hooks struct {
	// Connected is called when a connection has logged in, and Disconnected
	// when it has ended.
	Connected    func(ConnectionEvent)
	Disconnected func(ConnectionEvent)
	// Recovering is called when a partition's producer or consumer has lost its
	// link to the broker and starts to make a new one.
	Recovering func(RecoveryEvent)

	// Confirmed is called for each run of messages that the broker has stored.
	Confirmed func(ConfirmEvent)

	// Assigned is called when a consumer takes a partition, Revoked when it has
	// handed one back in good order, and Lost when it could not.
	Assigned func(PartitionEvent)
	Revoked  func(PartitionEvent)
	Lost     func(PartitionEvent)
	// Committed is called when a group's offset has been stored.
	Committed func(PartitionEvent)
	// Handled is called for each run of messages that a consumer has given its handler.
	Handled func(HandledEvent)
	// Retrying is called when a consumer's handler has failed and will be called again.
	Retrying func(RetryEvent)
}

// ConnectionEvent describes a connection.
type ConnectionEvent struct {
	// Address is the host and port that were dialled.
	Address string
	// Role is "control", "producer" or "consumer".
	Role string
	// Err is why the connection ended, or nil if Warren closed it.
	Err error
}

// RecoveryEvent describes a lost link to a partition.
type RecoveryEvent struct {
	Partition string
	// Role is "producer" or "consumer".
	Role string
	// Err is why the link was lost.
	Err error
}

// ConfirmEvent describes messages that were confirmed together.
type ConfirmEvent struct {
	Stream, Partition string
	Messages          int
	// Latency runs from when the oldest of them first left for the broker.
	Latency time.Duration
}

// PartitionEvent describes a consumer's hold on a partition.
type PartitionEvent struct {
	// Group is empty for a consumer without one.
	Stream, Partition, Group string
	// Offset is the last one that is handled or committed, or -1 for none.
	Offset int64
}

// HandledEvent describes messages that went to a handler one after another.
type HandledEvent struct {
	// Group is empty for a consumer without one.
	Stream, Partition, Group string
	Messages                 int
	// Duration is how long the partition was taken up with them. With Concurrency or
	// a deferred handler, some may still be unfinished.
	Duration time.Duration
}

// RetryEvent describes a message or batch that a handler is to get again.
type RetryEvent struct {
	// Offset is the message's, or the first of a batch.
	PartitionEvent
	// Attempts counts the handler's calls so far, and Err is what the last returned.
	Attempts int
	Err      error
}

// wire has the pool call the hooks that are about connections.
func (h Hooks) wire(s *conn.Config) {
	s.Connected = func(addr string, role conn.Role) {
		if h.Connected != nil {
			h.Connected(ConnectionEvent{Address: addr, Role: role.Party()})
		}
	}
	s.Disconnected = func(addr string, role conn.Role, err error) {
		if h.Disconnected != nil {
			h.Disconnected(ConnectionEvent{Address: addr, Role: role.Party(), Err: err})
		}
	}
	s.Recovering = func(stream string, role conn.Role, err error) {
		if h.Recovering != nil {
			h.Recovering(RecoveryEvent{Partition: stream, Role: role.Party(), Err: err})
		}
	}
}
