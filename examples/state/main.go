// State keeps running totals in memory for each partition, and has them follow the
// partition from one member of a group to the next.
//
//	go run ./examples/state
//
// It starts a throwaway broker unless WARREN_URL names one.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// state is one partition's totals by key. They include every message before next.
type state struct {
	totals map[string]int
	next   int64
}

func (s state) clone() state {
	totals := map[string]int{}
	maps.Copy(totals, s.totals)
	return state{totals, s.next}
}

// snapshots stands in for a database or an object store that all members can reach.
type snapshots struct {
	mu    sync.Mutex
	saved map[string]state
}

func (db *snapshots) load(_ context.Context, partition string) (state, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.saved[partition].clone(), nil
}

// save keeps the newer snapshot, since a former owner may write late.
func (db *snapshots) save(_ context.Context, partition string, s state) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if s.next > db.saved[partition].next {
		db.saved[partition] = s
	}
	return nil
}

func main() { demo.Scratch(run) }

func run(ctx context.Context, cluster *superstream.Cluster, stream string) error {
	db := &snapshots{saved: map[string]state{}}
	for range 2 { // The second member starts with nothing in memory.
		if err := sell(ctx, cluster, stream, 300); err != nil {
			return err
		}
		if err := member(ctx, cluster, stream, db); err != nil {
			return err
		}
	}
	sum := 0
	for _, s := range db.saved {
		for _, total := range s.totals {
			sum += total
		}
	}
	fmt.Println("600 sales of 5 add up to", sum)
	return nil
}

func member(ctx context.Context, cluster *superstream.Cluster, stream string, db *snapshots) error {
	var mu sync.Mutex
	states := map[string]*state{}
	c, err := consumer.New(cluster, consumer.Config{
		Stream: stream, Group: "totals", StopAtEnd: true,
		OnAssigned: func(ctx context.Context, e superstream.PartitionEvent) error {
			s, err := db.load(ctx, e.Partition)
			mu.Lock()
			defer mu.Unlock()
			states[e.Partition] = &s
			return err
		},
		BeforeCommit: func(ctx context.Context, partition string, _ int64) error {
			mu.Lock()
			s := states[partition].clone()
			mu.Unlock()
			return db.save(ctx, partition, s)
		},
	})
	if err != nil {
		return err
	}
	return c.Run(ctx, func(_ context.Context, d *superstream.Delivery) error {
		amount, err := strconv.Atoi(string(d.Body))
		if err != nil {
			return consumer.BadMessage(err)
		}
		key, _ := d.Key()
		mu.Lock()
		defer mu.Unlock()
		if s := states[d.Partition]; d.Offset >= s.next { // The snapshot may be ahead of the commit.
			s.totals[key] += amount
			s.next = d.Offset + 1
		}
		return nil
	})
}

func sell(ctx context.Context, cluster *superstream.Cluster, stream string, sales int) error {
	p, err := producer.New(ctx, cluster, producer.Config{Stream: stream})
	if err != nil {
		return err
	}
	for n := 0; n < sales && err == nil; n++ {
		err = p.Send(ctx, superstream.Message{Key: fmt.Sprint("shop-", n%20), Body: []byte("5")})
	}
	return errors.Join(err, p.Close(ctx))
}
