package producer

// PartitionStatus is a producer's state on one partition.
type PartitionStatus struct {
	Partition string
	// Buffered counts the messages that have no result yet, and BufferedBytes
	// what they take of [Config.BufferBytes].
	Buffered, BufferedBytes int
	// Sequence is the highest number given to a message, or found stored under
	// the producer's Name when it started.
	Sequence uint64
	// Connected is false while the partition is recovering or has failed, and
	// Err then says why. A partition that was added is connected and has an Err
	// while the producer lacks the permission to move keys to it.
	Connected bool
	Err       error
}

// Status describes each partition, in the broker's order. It is empty until a lazy
// producer has found its stream.
func (p *Producer) Status() []PartitionStatus {
	partitions := p.engine.Status()
	status := make([]PartitionStatus, len(partitions))
	for i, s := range partitions {
		status[i] = PartitionStatus(s)
	}
	return status
}

// Ready is for a readiness probe. It returns nil if every partition is connected, and
// otherwise says why one is not. It does not touch the broker.
func (p *Producer) Ready() error { return p.engine.Ready() }

// Done returns a channel that is closed when the producer or its cluster handle has been
// closed, or when it has failed for good in any partition. An outage is not a failure.
func (p *Producer) Done() <-chan struct{} { return p.engine.Done() }

// Err is nil until Done's channel is closed, and then says why. After Close it matches
// [superstream.ErrClosed], unless the producer had failed before.
func (p *Producer) Err() error { return p.engine.Err() }
