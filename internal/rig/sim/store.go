package sim

import (
	"context"
	"sync"
	"time"

	"github.com/warren/warren/internal/retry"
)

// storeDelay is how long a request takes to reach the database, and its answer to come back.
const storeDelay = 2 * time.Millisecond

// database has the offsets of a group that keeps them outside the broker.
type database struct {
	mu      sync.Mutex
	offsets map[[2]string]int64
}

// store is one process's way to the database. It implements consumer.Store.
type store struct {
	*database
	process *process
}

func (s store) request(ctx context.Context, do func()) error {
	if err := s.process.proceed(); err != nil {
		return err
	}
	if !retry.Sleep(ctx, storeDelay) {
		return context.Cause(ctx)
	}
	s.mu.Lock()
	do()
	s.mu.Unlock()
	retry.Sleep(ctx, storeDelay)
	return s.process.proceed()
}

func (s store) Load(ctx context.Context, group, partition string) (offset int64, ok bool, err error) {
	err = s.request(ctx, func() { offset, ok = s.offsets[[2]string{group, partition}] })
	return offset, ok, err
}

func (s store) Save(ctx context.Context, group, partition string, offset int64) error {
	return s.request(ctx, func() { s.offsets[[2]string{group, partition}] = offset })
}
