package main

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/warren/warren/benchmarks/internal/ledger"
)

// A body under faults is a mark, a number and padding.
const (
	markNumbered = 'n'
	markProbe    = 'p'
	markClosing  = 'z'
	chaosSize    = 100

	// drainTime is how long a client has, after the last fault, to finish.
	drainTime = 30 * time.Second
)

func chaosBody(mark byte, number uint32) []byte {
	body := make([]byte, chaosSize)
	body[0] = mark
	binary.BigEndian.PutUint32(body[1:], number)
	return body
}

func parseChaosBody(body []byte) (mark byte, number uint32) {
	if len(body) != chaosSize {
		return 0, 0
	}
	return body[0], binary.BigEndian.Uint32(body[1:])
}

func init() {
	roles["producer"] = journaled(produceNumbers)
	roles["member"] = journaled(handleNumbers)
}

// journal writes a worker's events to the harness every 50 ms.
type journal struct {
	member uint16
	mu     sync.Mutex
	buf    []byte
}

func (w *journal) add(kind ledger.Kind, partition string, number uint32) {
	e := ledger.Event{Kind: kind, Member: w.member, Number: number, At: time.Now().UnixNano()}
	if partition != "" {
		e.Partition = uint8(partitionIndex(partition))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.buf = e.Append(w.buf)
}

func (w *journal) flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err := os.Stdout.Write(w.buf)
	w.buf = w.buf[:0]
	return err
}

func journaled(work func(context.Context, client, job, *journal) error) func(context.Context, job) error {
	return func(ctx context.Context, j job) error {
		c, err := connect(ctx, j)
		if err != nil {
			return err
		}
		defer c.close()
		w := &journal{member: uint16(j.Member)}
		go func() { // until the process exits
			for w.flush() == nil {
				time.Sleep(50 * time.Millisecond)
			}
		}()
		err = work(ctx, c, j, w)
		return errors.Join(err, w.flush())
	}
}

// inBursts paces a sender as often as the probe sends. Evenly spaced messages
// make a chunk each, and replicating those leaves a small machine no time to
// start a node.
func inBursts(wait time.Duration) { time.Sleep(max(wait, probeInterval)) }

// produceNumbers sends numbered messages until ctx ends, and then flushes.
func produceNumbers(ctx context.Context, c client, j job, w *journal) error {
	s, err := c.producer(ctx, j.Name, sending{recovering: true})
	if err != nil {
		return err
	}
	keys := makeKeys()
	pace(j.Rate, inBursts, func(i int, _ time.Time) bool {
		number := uint32(i + 1)
		err = s.send(ctx, keys[number%ledger.Keys], chaosBody(markNumbered, number), func(partition string, err error) {
			if err != nil {
				w.add(ledger.Failed, "", number)
			} else {
				w.add(ledger.Confirmed, partition, number)
			}
		})
		if err == nil {
			w.add(ledger.Sent, "", number)
		}
		return err == nil && ctx.Err() == nil
	})
	if ctx.Err() == nil {
		return err
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
	defer cancel()
	return s.flush(drain)
}

// handleNumbers is a member of the group until ctx ends.
func handleNumbers(ctx context.Context, c client, j job, w *journal) error {
	o := reading{group: "ledger", recovering: true, assigned: func(partition string) { w.add(ledger.Assigned, partition, 0) }}
	return c.consume(ctx, j.Name, o, func(partition string, body []byte) {
		switch mark, number := parseChaosBody(body); mark {
		case markNumbered:
			w.add(ledger.Handled, partition, number)
		case markClosing:
			w.add(ledger.Closing, partition, 0)
		}
	})
}
