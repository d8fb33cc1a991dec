package fault

import "time"

// The shape of the super stream under faults, and of its group.
const (
	Partitions = 6
	Members    = 3
)

// DrainTime is how long a client has, after the last fault, to finish.
const DrainTime = 30 * time.Second
