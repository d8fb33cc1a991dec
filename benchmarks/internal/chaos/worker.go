package chaos

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/benchmarks/internal/fault"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/internal/rig/workload"
	"github.com/warren/warren/superstream"
)

func init() {
	rig.Roles["producer"] = recorded(sendNumbers)
	rig.Roles["reader"] = recorded(readNumbers)
	rig.Roles["member"] = recorded(handleNumbers)
}

// recorder writes a worker's events to the harness.
type recorder struct {
	mu  sync.Mutex
	buf []byte
}

func (r *recorder) add(e ledger.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.buf = e.Append(r.buf)
}

func (r *recorder) flush() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, err := os.Stdout.Write(r.buf)
	r.buf = r.buf[:0]
	return err
}

// recorded makes a role whose events are written every 50 ms, or at once if it may be killed.
func recorded(work func(context.Context, rig.Job, workload.Workload, *workload.Process) error) func(context.Context, rig.Job) error {
	return func(ctx context.Context, j rig.Job) error {
		w, err := workload.New(j.Workload)
		if err != nil {
			return err
		}
		var r recorder
		p := &workload.Process{Member: j.Member, Record: r.add}
		if p.Config, err = j.Config(); err != nil {
			return err
		}
		if j.Role == "member" || j.Role == "producer" && w.Senders[j.Member].Replays {
			p.Record = func(e ledger.Event) {
				r.add(e)
				_ = r.flush() // If the harness is gone, ctx ends.
			}
		} else {
			go func() { // until the process exits
				for r.flush() == nil {
					time.Sleep(50 * time.Millisecond)
				}
			}()
		}
		return errors.Join(work(ctx, j, w, p), r.flush())
	}
}

// sendNumbers sends until ctx ends, and then flushes.
func sendNumbers(ctx context.Context, j rig.Job, w workload.Workload, p *workload.Process) error {
	draining, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	context.AfterFunc(ctx, func() { time.AfterFunc(fault.DrainTime, cancel) })
	if j.Contender == rig.NameWarren {
		return w.Senders[j.Member].Run(draining, ctx, p)
	}
	c, err := rig.Connect(ctx, j)
	if err != nil {
		return err
	}
	defer c.Close()
	s, err := c.Producer(ctx, j.Name, rig.Sending{Recovering: true})
	if err != nil {
		return err
	}
	err = w.Senders[j.Member].Feed(ctx, p, func(msg superstream.Message, done func(string, error)) error {
		return s.Send(ctx, msg.Key, msg.Body, done)
	})
	if ctx.Err() == nil {
		return err
	}
	return s.Flush(draining)
}

// handleNumbers is a member of the group until ctx ends.
func handleNumbers(ctx context.Context, j rig.Job, w workload.Workload, p *workload.Process) error {
	if j.Contender != rig.NameWarren {
		o := rig.Reading{Group: "ledger", Assigned: func(partition string) { p.Note(partition, ledger.Event{Kind: ledger.Assigned}) }}
		return consume(ctx, j, o, func(partition string, body []byte) { p.NoteCall(partition, body, ledger.Event{Kind: ledger.Handled}) })
	}
	if w.InStore {
		offsets, closePool, err := openOffsets(ctx, j.Database)
		if err != nil {
			return err
		}
		defer closePool()
		p.Store = offsets
	}
	return w.Member(ctx, p)
}

// readNumbers is a reader without a group, by which a group's pauses are judged. It
// notes a partition at most once in 10 ms.
func readNumbers(ctx context.Context, j rig.Job, _ workload.Workload, p *workload.Process) error {
	var noted [256]time.Time
	return consume(ctx, j, rig.Reading{}, func(partition string, body []byte) {
		last := &noted[workload.Index(partition)]
		if mark, _ := workload.Parse(body); mark == workload.Numbered && time.Since(*last) > 10*time.Millisecond {
			*last = time.Now()
			p.Note(partition, ledger.Event{Kind: ledger.Read})
		}
	})
}

func consume(ctx context.Context, j rig.Job, o rig.Reading, handle func(partition string, body []byte)) error {
	c, err := rig.Connect(ctx, j)
	if err != nil {
		return err
	}
	defer c.Close()
	o.Recovering = true
	return c.Consume(ctx, j.Name, o, handle)
}

// A process is a worker, as the harness sees it.
type process struct {
	*rig.Worker
	kill context.CancelFunc
	done chan struct{}
	// doomed says that its death is a fault, and no failure of its own.
	doomed atomic.Bool
}

// startProcess starts a worker. If that ends badly, failed is told before done is closed.
func startProcess(ctx context.Context, j rig.Job, stdout io.Writer, failed func(err error, killed bool)) (*process, error) {
	ctx, kill := context.WithCancel(ctx)
	w, err := rig.StartWorker(ctx, j, stdout)
	if err != nil {
		kill()
		return nil, err
	}
	p := &process{Worker: w, kill: kill, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		if err := w.Wait(); err != nil && !p.doomed.Load() {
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

// murder is kill -9.
func (p *process) murder() {
	select {
	case <-p.done:
	default:
		p.doomed.Store(true)
		p.kill()
		<-p.done
	}
}
