package consumer

import (
	"context"
	"math"
	"sync"

	"github.com/warren/warren/superstream"
)

// windowFactor is how many messages, for each handler, may lie between the
// oldest unfinished one and the newest. It bounds memory, and what is handled
// again after a crash.
const windowFactor = 16

// task is a message in the window, or with none, just a step of the offset.
type task struct {
	index   uint64
	one     []superstream.Delivery
	key     string
	next    *task // the key's next message
	done    bool
	through int64 // handled, once this and all before it are done
	cost    int   // goes back to the feed then
}

// keyed is the lane that runs handlers in parallel, each key in order.
//
// Invariants, under mu: the window holds tasks head to tail, in order of
// offset, and the one at head is not done. A key has at most one task that is
// ready or running, its oldest. No task at or past limit starts.
type keyed struct {
	t       *term
	ready   chan *task // has room for the whole window
	workers sync.WaitGroup

	mu          sync.Mutex
	changed     sync.Cond
	window      []task
	head, tail  uint64
	newest      map[string]*task
	active      int    // ready or running
	started     uint64 // the index after the highest that has started
	limit       uint64
	unsettled   int // messages whose quota is taken
	uncommitted int
}

func newKeyed(t *term) *keyed {
	n := t.r.cfg.Concurrency
	k := &keyed{t: t, ready: make(chan *task, windowFactor*n), window: make([]task, windowFactor*n), newest: map[string]*task{}, limit: math.MaxUint64}
	k.changed.L = &k.mu
	context.AfterFunc(t.intake, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.changed.Broadcast()
	})
	for range n {
		k.workers.Go(k.work)
	}
	return k
}

func (k *keyed) keyOf(d *superstream.Delivery) string {
	if keyOf := k.t.r.cfg.KeyOf; keyOf != nil {
		return keyOf(d)
	}
	key, _ := d.Key()
	return key
}

func (k *keyed) offer(batch []superstream.Delivery, through int64, cost int) error {
	k.mu.Lock()
	k.unsettled += len(batch)
	k.mu.Unlock()
	for i := range batch {
		if !k.add(task{one: batch[i : i+1 : i+1], key: k.keyOf(&batch[i]), through: batch[i].Offset}) {
			return errStopped
		}
	}
	if !k.add(task{done: true, through: through, cost: cost}) {
		return errStopped
	}
	return nil
}

func (k *keyed) at(index uint64) *task { return &k.window[index%uint64(len(k.window))] }

func (k *keyed) add(next task) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if next.done && k.head < k.tail { // The newest task can carry the step.
		last := k.at(k.tail - 1)
		last.through, last.cost = next.through, last.cost+next.cost
		return true
	}
	for k.tail-k.head == uint64(len(k.window)) && k.t.intake.Err() == nil {
		k.changed.Wait()
	}
	if k.t.intake.Err() != nil {
		return false
	}
	added := k.at(k.tail)
	*added = next
	added.index = k.tail
	if k.tail++; added.done {
		k.advance()
		return true
	}
	if before := k.newest[added.key]; before != nil {
		before.next = added
	} else {
		k.enqueue(added)
	}
	k.newest[added.key] = added
	return true
}

func (k *keyed) enqueue(next *task) {
	k.active++
	k.ready <- next
}

func (k *keyed) work() {
	for next := range k.ready {
		k.run(next)
	}
}

func (k *keyed) run(next *task) {
	err := errGoexit
	defer func() {
		if v := recover(); v != nil { // From the policy's Report.
			err = panicError(v)
		} else if err == errGoexit { //nolint:errorlint // The very value, which says that this goroutine is ending.
			k.workers.Go(k.work)
		}
		if err != nil {
			k.t.fail(err)
		}
		k.finish(next, err == nil)
	}()
	if k.begin(next) {
		err = k.t.handleAll(next.one)
	} else {
		err = errStopped
	}
}

// begin reports whether a task may start. Once intake has ended, only those
// start that lie before one that already has: the commit then leaves nothing
// handled behind it, and the next owner repeats nothing.
func (k *keyed) begin(next *task) bool {
	running := k.t.r.c.awaitResume(k.t.intake, k.t.w)
	k.mu.Lock()
	defer k.mu.Unlock()
	if !running {
		k.limit = min(k.limit, k.started)
	}
	if next.index >= k.limit || k.t.ctx.Err() != nil {
		return false
	}
	k.started = max(k.started, next.index+1)
	return true
}

func (k *keyed) finish(finished *task, handled bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.changed.Broadcast()
	if k.active--; !handled {
		k.limit = min(k.limit, finished.index)
		return
	}
	if finished.done = true; finished.next != nil {
		k.enqueue(finished.next)
	} else {
		delete(k.newest, finished.key)
	}
	k.unsettled--
	k.t.r.quota.settle(1, 0)
	k.advance()
}

// advance moves the offset over the finished tasks at the head.
func (k *keyed) advance() {
	for ; k.head < k.tail && k.at(k.head).done; k.head++ {
		first := k.at(k.head)
		k.t.handled.Store(first.through)
		k.t.feed.release(first.cost)
		k.uncommitted += len(first.one)
		*first = task{}
	}
	if every := k.t.r.cfg.CommitEvery; every > 0 && k.uncommitted >= every {
		k.uncommitted = 0
		signal(k.t.commitDue)
	}
}

func (k *keyed) flush() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for k.active > 0 {
		k.changed.Wait()
	}
	if k.head < k.tail {
		return errStopped
	}
	return nil
}

func (k *keyed) close() {
	_ = k.flush() // What is left undone is not committed.
	close(k.ready)
	k.workers.Wait()
	k.t.r.quota.settle(0, k.unsettled)
}
