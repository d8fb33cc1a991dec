package rig

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/warren/warren/benchmarks/internal/raw"
)

// stored describes a super stream's content, as the raw client found it.
type stored struct {
	Counts []int64 // messages in each partition
	Ends   []int64 // each partition's last offset
}

func (s stored) Total() (n int64) {
	for _, count := range s.Counts {
		n += count
	}
	return n
}

// WithSeed calls f with a raw connection to the job's first URL.
func (j Job) WithSeed(ctx context.Context, f func(*raw.Conn) error) error {
	target, err := j.Target()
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

// Links connects the raw client to the leaders of the job's super stream.
func (j Job) Links(ctx context.Context, partitions int) (*raw.Links, error) {
	target, err := j.Target()
	if err != nil {
		return nil, err
	}
	return target.Connect(ctx, raw.Partitions(j.Name, partitions))
}

// CreateStream makes the super stream s.Name, to be deleted with the stage.
func (s *Stage) CreateStream(ctx context.Context, partitions int, arguments ...string) error {
	// Were this interrupted, the stream might exist and never be deleted.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), RunTimeout)
	defer cancel()
	if err := s.WithSeed(ctx, func(c *raw.Conn) error { return c.Create(s.Name, partitions, arguments...) }); err != nil {
		return fmt.Errorf("create %s: %w", s.Name, err)
	}
	j := s.Job
	s.Cleanup(func(ctx context.Context) error {
		if err := j.WithSeed(ctx, func(c *raw.Conn) error { return c.Delete(j.Name) }); err != nil {
			return fmt.Errorf("delete %s: %w", j.Name, err)
		}
		return nil
	})
	return nil
}

// ReadAll calls f with every chunk of the job's super stream.
func (j Job) ReadAll(ctx context.Context, partitions int, f func(partition int, c raw.Chunk) error) (ends []int64, err error) {
	probes, err := j.Links(ctx, partitions)
	if err != nil {
		return nil, err
	}
	ends, err = probes.Ends()
	probes.Close()
	if err != nil {
		return nil, err
	}
	links, err := j.Links(ctx, partitions)
	if err != nil {
		return nil, err
	}
	defer links.Close()
	return ends, links.Read(ends, f)
}

// Survey counts the stage's super stream into Stored and Note, and fails unless it
// has want messages.
func (s *Stage) Survey(ctx context.Context, partitions int, want int64) error {
	counts := make([]int64, partitions)
	var chunks, size atomic.Int64
	ends, err := s.ReadAll(ctx, partitions, func(partition int, c raw.Chunk) error {
		counts[partition] += int64(c.Records)
		chunks.Add(1)
		size.Add(int64(len(c.Data)))
		return nil
	})
	s.Stored = stored{counts, ends}
	total, n := s.Stored.Total(), float64(chunks.Load())
	s.Note = fmt.Sprintf("%d messages stored in chunks of %.0f (%.0f kB) on average", total, float64(total)/n, float64(size.Load())/n/1e3)
	if err == nil && total != want {
		err = fmt.Errorf("%d messages were confirmed, but %d are stored", want, total)
	}
	return err
}

// Offsets is how many offsets the job's super stream has used, over all partitions.
func (j Job) Offsets(ctx context.Context, partitions int) (n int64, err error) {
	links, err := j.Links(ctx, partitions)
	if err != nil {
		return 0, err
	}
	defer links.Close()
	ends, err := links.Ends()
	for _, end := range ends {
		n += end + 1
	}
	return n, err
}
