package chaos

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/warren/warren/benchmarks/internal/fault"
	"github.com/warren/warren/benchmarks/internal/ledger"
	"github.com/warren/warren/benchmarks/internal/rig"
)

func init() {
	rig.Roles["producer"] = journaled(produceNumbers)
	rig.Roles["reader"] = journaled(readNumbers)
	rig.Roles["member"] = journaled(handleNumbers)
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
		e.Partition = uint8(rig.PartitionIndex(partition))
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

func journaled(work func(context.Context, rig.Client, rig.Job, *journal) error) func(context.Context, rig.Job) error {
	return func(ctx context.Context, j rig.Job) error {
		c, err := rig.Connect(ctx, j)
		if err != nil {
			return err
		}
		defer c.Close()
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

// produceNumbers sends numbered messages until ctx ends, and then flushes.
func produceNumbers(ctx context.Context, c rig.Client, j rig.Job, w *journal) error {
	s, err := c.Producer(ctx, j.Name, rig.Sending{Recovering: true})
	if err != nil {
		return err
	}
	keys := rig.MakeKeys()
	rig.Pace(j.Rate, fault.InBursts, func(i int, _ time.Time) bool {
		number := uint32(i + 1)
		err = s.Send(ctx, keys[number%ledger.Keys], fault.NumberedBody(fault.MarkNumbered, number), func(partition string, err error) {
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
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), fault.DrainTime)
	defer cancel()
	return s.Flush(drain)
}

// handleNumbers is a member of the group until ctx ends.
func handleNumbers(ctx context.Context, c rig.Client, j rig.Job, w *journal) error {
	o := rig.Reading{Group: "ledger", Recovering: true, Assigned: func(partition string) { w.add(ledger.Assigned, partition, 0) }}
	return c.Consume(ctx, j.Name, o, func(partition string, body []byte) {
		switch mark, number := fault.ParseNumberedBody(body); mark {
		case fault.MarkNumbered:
			w.add(ledger.Handled, partition, number)
		case fault.MarkClosing:
			w.add(ledger.Closing, partition, 0)
		}
	})
}

// readNumbers is a reader without a group, by which a group's pauses are judged. It
// notes a partition at most once in 10 ms.
func readNumbers(ctx context.Context, c rig.Client, j rig.Job, w *journal) error {
	var noted [fault.Partitions]time.Time
	return c.Consume(ctx, j.Name, rig.Reading{Recovering: true}, func(partition string, body []byte) {
		last := &noted[rig.PartitionIndex(partition)]
		if mark, _ := fault.ParseNumberedBody(body); mark == fault.MarkNumbered && time.Since(*last) > 10*time.Millisecond {
			*last = time.Now()
			w.add(ledger.Read, partition, 0)
		}
	})
}

// A process is a worker, as the harness sees it.
type process struct {
	*rig.Worker
	kill context.CancelFunc
	done chan struct{}
}

// startProcess starts a worker. If that ends badly, failed is told before done is closed.
func startProcess(ctx context.Context, j rig.Job, stdout io.Writer, failed func(err error, killed bool)) (*process, error) {
	ctx, kill := context.WithCancel(ctx)
	w, err := rig.StartWorker(ctx, j, stdout)
	if err != nil {
		kill()
		return nil, err
	}
	p := &process{w, kill, make(chan struct{})}
	go func() {
		defer close(p.done)
		if err := w.Wait(); err != nil {
			failed(err, ctx.Err() != nil)
		}
	}()
	return p, nil
}

// finish asks the process to end, and kills it if that takes too long.
func (p *process) finish(within time.Duration) {
	_ = p.Stdin.Close()
	defer time.AfterFunc(within, p.kill).Stop()
	<-p.done
}
