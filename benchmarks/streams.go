package main

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/warren/warren/benchmarks/internal/raw"
	"github.com/warren/warren/benchmarks/internal/report"
)

// stored describes a super stream's content, as the raw client found it.
type stored struct {
	Counts []int64 // messages in each partition
	Ends   []int64 // each partition's last offset
	Chunks int64
	Bytes  int64
}

func (s stored) total() (n int64) {
	for _, count := range s.Counts {
		n += count
	}
	return n
}

func (s stored) String() string {
	return fmt.Sprintf("%d messages stored in chunks of %.0f (%.0f kB) on average", s.total(),
		float64(s.total())/float64(s.Chunks), float64(s.Bytes)/float64(s.Chunks)/1e3)
}

func (j job) withSeed(ctx context.Context, f func(*raw.Conn) error) error {
	target, err := j.target()
	if err != nil {
		return err
	}
	c, err := target.Dial(ctx, "")
	if err != nil {
		return err
	}
	defer c.Close()
	return f(c)
}

// links connects the raw client to the leaders of the job's super stream.
func (j job) links(ctx context.Context, partitions int) (*raw.Links, error) {
	target, err := j.target()
	if err != nil {
		return nil, err
	}
	return target.Connect(ctx, raw.Partitions(j.Name, partitions))
}

// createStream makes the super stream s.Name, to be deleted with the stage.
func (s *stage) createStream(ctx context.Context, partitions int, arguments ...string) error {
	// Were this interrupted, the stream might exist and never be deleted.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), runTimeout)
	defer cancel()
	if err := s.withSeed(ctx, func(c *raw.Conn) error { return c.Create(s.Name, partitions, arguments...) }); err != nil {
		return fmt.Errorf("create %s: %w", s.Name, err)
	}
	j := s.job
	s.cleanup(func(ctx context.Context) error {
		if err := j.withSeed(ctx, func(c *raw.Conn) error { return c.Delete(j.Name) }); err != nil {
			return fmt.Errorf("delete %s: %w", j.Name, err)
		}
		return nil
	})
	return nil
}

// readAll calls f with every chunk of the job's super stream.
func (j job) readAll(ctx context.Context, partitions int, f func(partition int, c raw.Chunk) error) (ends []int64, err error) {
	probes, err := j.links(ctx, partitions)
	if err != nil {
		return nil, err
	}
	ends, err = probes.Ends()
	probes.Close()
	if err != nil {
		return nil, err
	}
	links, err := j.links(ctx, partitions)
	if err != nil {
		return nil, err
	}
	defer links.Close()
	return ends, links.Read(ends, f)
}

// survey counts the job's super stream, and fails unless it has want messages.
func (j job) survey(ctx context.Context, partitions int, want int64) (s stored, err error) {
	s.Counts = make([]int64, partitions)
	var chunks, size atomic.Int64
	s.Ends, err = j.readAll(ctx, partitions, func(partition int, c raw.Chunk) error {
		s.Counts[partition] += int64(c.Records)
		chunks.Add(1)
		size.Add(int64(len(c.Data)))
		return nil
	})
	s.Chunks, s.Bytes = chunks.Load(), size.Load()
	if err == nil && s.total() != want {
		err = fmt.Errorf("%d messages were confirmed, but %d are stored", want, s.total())
	}
	return s, err
}

// publishesTo gives each run of s a new super stream, and checks afterwards
// that it holds exactly the messages that were counted.
func publishesTo(partitions int, s *scenario) *scenario {
	s.before = func(ctx context.Context, run *stage) error {
		run.rename()
		return run.createStream(ctx, partitions)
	}
	s.after = func(ctx context.Context, run *stage, sample report.Sample) error {
		_, err := run.survey(ctx, partitions, sample.Messages)
		return err
	}
	return s
}
