package sim

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// Keys is how many keys the input has. Message n has key n modulo Keys.
const Keys = 13

// Number reads which of the input's messages a delivery is, or gives -1.
func Number(d *superstream.Delivery) int {
	n, err := strconv.Atoi(string(d.Body))
	if err != nil {
		return -1
	}
	return n
}

// Input is a producer that sends numbered messages, from 0, through a whole run.
type Input struct {
	world *World
	stop  context.CancelFunc
	done  chan struct{}

	mu        sync.Mutex
	confirmed []time.Duration // by number
}

// StartInput returns once the producer has reached the stream.
func StartInput(ctx context.Context, w *World, cfg producer.Config) (*Input, error) {
	process := w.Process("producer")
	cluster, err := process.Connect(ctx, superstream.Hooks{})
	if err != nil {
		return nil, err
	}
	p, err := producer.New(ctx, cluster, cfg)
	if err != nil {
		cluster.Close()
		return nil, err
	}
	sending, stop := context.WithCancel(ctx)
	in := &Input{world: w, stop: stop, done: make(chan struct{})}
	bursts := make(chan struct{}, 1)
	w.burst = func() {
		select {
		case bursts <- struct{}{}:
		default:
		}
	}
	w.Go(ctx, process, func(ctx context.Context, _ *Process) error {
		defer close(in.done)
		defer cluster.Close()
		random := w.Random(0)
		for {
			select {
			case <-sending.Done():
				return p.Close(ctx)
			case <-bursts:
			case <-time.After(time.Duration(random.Int64N(int64(800 * time.Millisecond)))):
			}
			for range 1 + random.IntN(3) {
				in.send(ctx, p)
			}
		}
	})
	return in, nil
}

func (in *Input) send(ctx context.Context, p *producer.Producer) {
	in.mu.Lock()
	n := len(in.confirmed)
	in.confirmed = append(in.confirmed, 0)
	in.mu.Unlock()
	msg := superstream.Message{Key: "k" + strconv.Itoa(n%Keys), Body: []byte(strconv.Itoa(n))}
	err := p.SendAsync(ctx, msg, func(r producer.Result) {
		if r.Err != nil {
			in.world.Failf("message %d was not confirmed: %v", n, r.Err)
		}
		in.mu.Lock()
		defer in.mu.Unlock()
		in.confirmed[n] = in.world.Now()
	})
	if err != nil {
		in.world.Failf("message %d was refused: %v", n, err)
	}
}

// Finish ends the input, and gives the time at which each message was confirmed.
func (in *Input) Finish() []time.Duration {
	in.stop()
	<-in.done
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.confirmed
}

// CheckStored fails the run unless a stream has each of count numbered messages once.
// Within a partition, each key's must be in order.
func CheckStored(ctx context.Context, w *World, stream string, count int) {
	cluster, err := w.Process("auditor").Connect(ctx, superstream.Hooks{})
	if err != nil {
		w.Failf("audit %s: %v", stream, err)
		return
	}
	defer cluster.Close()
	c, err := consumer.New(cluster, consumer.Config{Stream: stream, StopAtEnd: true})
	if err != nil {
		w.Failf("audit %s: %v", stream, err)
		return
	}
	type run struct {
		partition string
		key       int
	}
	seen, latest := make([]bool, count), map[run]int{}
	for d, err := range c.Messages(ctx) {
		if err != nil {
			w.Failf("audit %s: %v", stream, err)
			return
		}
		n := Number(d)
		of := run{d.Partition, n % Keys}
		switch {
		case n < 0 || n >= count:
			w.Failf("stored: %s has %q, which nobody sent", d.Partition, d.Body)
			continue
		case seen[n]:
			w.Failf("stored twice: message %d in %s", n, d.Partition)
		case n < latest[of]:
			w.Failf("stored out of order: message %d after %d in %s", n, latest[of], d.Partition)
		}
		seen[n], latest[of] = true, n
	}
	for n, ok := range seen {
		if !ok {
			w.Failf("lost: message %d is not in %s", n, stream)
		}
	}
}
