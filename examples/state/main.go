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
	c, err := consumer.New(cluster, consumer.Config{Stream: stream, Group: "totals", StopAtEnd: true})
	if err != nil {
		return err
	}
	return c.RunProcessor(ctx, func(ctx context.Context, e superstream.PartitionEvent) (consumer.Processor, error) {
		s, err := db.load(ctx, e.Partition)
		return &adder{state: s, partition: e.Partition, db: db}, err
	})
}

// adder has one partition's state for as long as the member has the partition.
type adder struct {
	state
	partition string
	db        *snapshots
}

func (a *adder) Handle(_ context.Context, d *superstream.Delivery) error {
	amount, err := strconv.Atoi(string(d.Body))
	if err != nil {
		return consumer.BadMessage(err)
	}
	if key, _ := d.Key(); d.Offset >= a.next { // The snapshot may be ahead of the commit.
		a.totals[key] += amount
		a.next = d.Offset + 1
	}
	return nil
}

func (a *adder) Flush(ctx context.Context, _ int64) error {
	return a.db.save(ctx, a.partition, a.clone())
}

func (*adder) Close(context.Context) {}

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
