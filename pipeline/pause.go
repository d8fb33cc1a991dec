package pipeline

import (
	"cmp"
	"slices"
	"sync"

	"github.com/warren/warren/consumer"
)

// pauses is what the user has paused, for a consumer or a shard that comes later.
type pauses struct {
	mu  sync.Mutex
	all bool            // holds for the partitions that are not in of
	of  map[string]bool // by partition
}

// Pause is [consumer.Consumer.Pause] for the source. It also holds the partitions' other sources and their timers.
func (p *Pipeline) Pause(partitions ...string) error { return p.setPaused(true, partitions) }

// Resume is [consumer.Consumer.Resume] for the source.
func (p *Pipeline) Resume(partitions ...string) error { return p.setPaused(false, partitions) }

// Unpark is [consumer.Consumer.Unpark] for a partition of any source.
func (p *Pipeline) Unpark(partition string, offset int64, action consumer.Action) error {
	for _, s := range p.shards() {
		for _, reader := range s.merge.readers() {
			if slices.ContainsFunc(reader.Status(), func(s consumer.PartitionStatus) bool { return s.Partition == partition && s.Parked }) {
				return reader.Unpark(partition, offset, action)
			}
		}
	}
	return p.consumer.Load().Unpark(partition, offset, action)
}

func setPaused(c *consumer.Consumer, paused bool, partitions ...string) error {
	if paused {
		return c.Pause(partitions...)
	}
	return c.Resume(partitions...)
}

func (p *Pipeline) setPaused(paused bool, partitions []string) error {
	p.pauses.mu.Lock()
	defer p.pauses.mu.Unlock()
	if err := setPaused(p.consumer.Load(), paused, partitions...); err != nil {
		return err
	}
	if len(partitions) == 0 {
		p.pauses.all = paused
		clear(p.pauses.of)
	}
	for _, name := range partitions {
		p.pauses.of[name] = paused
	}
	for _, s := range p.shards() {
		if len(partitions) == 0 || slices.Contains(partitions, s.partition) {
			s.merge.setPaused(paused)
		}
	}
	return nil
}

// followPauses comes once a shard is among the run's stages.
func (s *shard) followPauses() {
	s.pauses.mu.Lock()
	defer s.pauses.mu.Unlock()
	paused, named := s.pauses.of[s.partition]
	s.merge.setPaused(paused || !named && s.pauses.all)
}

// replaceConsumer comes before a run starts its consumer.
func (p *Pipeline) replaceConsumer(cfg consumer.Config) error {
	c, err := consumer.New(p.cluster, cfg)
	if err != nil {
		return err
	}
	p.pauses.mu.Lock()
	defer p.pauses.mu.Unlock()
	err = setPaused(c, p.pauses.all)
	for name, paused := range p.pauses.of {
		err = cmp.Or(err, setPaused(c, paused, name))
	}
	p.consumer.Store(c)
	return err
}
