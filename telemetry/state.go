package telemetry

import (
	"go.opentelemetry.io/otel/metric"

	"github.com/warren/warren/consumer"
)

// observeState reports a pipeline's state with its lag, if it has any.
func (t *Telemetry) observeState(o metric.Observer, s *consumer.PartitionState, labels metric.ObserveOption) {
	if s == nil {
		return
	}
	var restoring int64
	if s.Restoring {
		restoring = 1
	}
	o.ObserveInt64(t.restoring, restoring, labels)
	o.ObserveInt64(t.stateSize, s.Bytes, labels)
	o.ObserveInt64(t.late, s.Late, labels)
}

// withLag lists what is reported from one look at a group.
func (t *Telemetry) withLag() []metric.Observable {
	return []metric.Observable{t.lag, t.overtaken, t.restoring, t.stateSize, t.late}
}
