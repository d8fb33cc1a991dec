package consumer

import (
	"context"
	"sync"
	"time"

	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
)

const (
	// maxCredit is the most chunks that are asked for ahead, however small.
	maxCredit = 256
	// itemCost is what a chunk counts against the buffer beyond its bytes.
	itemCost = 128
)

// resumePoint is where a feed goes on.
type resumePoint struct {
	next      int64      // the first offset that is wanted
	notBefore int64      // chunks stored before this time are not wanted
	reportGap bool       // otherwise whatever comes first will do
	mustExist bool       // the offset before next has been in the stream
	mark      wire.Chunk // the last chunk received, by which the stream is recognised
}

// item is a chunk of messages, or else a run of offsets that has none to hand over.
type item struct {
	chunk wire.Chunk
	buf   *bufpool.Buffer
	gap   bool // retention has removed the offsets
}

func (it *item) cost() int {
	if it.buf == nil {
		return 0
	}
	return cap(it.buf.B) + itemCost
}

// feed is the queue of chunks between a subscription and the handler. It asks
// for the broker's own entries too, so that offsets come without holes and a
// jump can only be a gap.
//
// Invariants, under mu: the queue is in order of offset and ends before next.
// A chunk is taken in only while bytes is under the partition's share.
type feed struct {
	t       *term
	pooled  bool
	arrived chan struct{} // the queue may have an item
	needy   chan struct{} // tend has work
	checked chan struct{} // verify has passed

	mu sync.Mutex
	resumePoint
	queue []item
	head  int
	bytes int // queued, or with the handler
	err   error

	flow *flow // of the current subscription; nil without one
}

// flow is the credit of one subscription.
type flow struct {
	sub               *conn.Subscription
	granted, received int
	chunkSize         int // a recent maximum
}

func newFeed(t *term, from resumePoint) *feed {
	cfg := t.r.cfg
	return &feed{
		t: t, resumePoint: from, pooled: cfg.ReuseBuffers && cfg.Concurrency <= 1,
		arrived: make(chan struct{}, 1), needy: make(chan struct{}, 1), checked: make(chan struct{}, 1),
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// subscribe starts the flow of chunks, once it has checked that the stream is
// still the one that was being read.
func (f *feed) subscribe(ctx context.Context, lease *conn.Lease) error {
	f.unsubscribe()
	ctx, cancel := lease.Bind(ctx)
	defer cancel()
	from, err := f.verify(ctx, lease)
	if err != nil {
		return err
	}
	fl := new(flow)
	properties := f.t.r.filter.properties()
	properties["chunk_selector"] = "all"
	sub, err := lease.Subscribe(ctx, wire.OffsetSpec{Type: wire.OffsetAt, Value: from}, properties, conn.Sink{
		Want:   func(c wire.Chunk) bool { return f.want(fl, c) },
		Chunk:  func(c wire.Chunk, buf *bufpool.Buffer) { f.receive(fl, c, buf) },
		Pooled: f.pooled,
	})
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	fl.sub, f.flow = sub, fl
	f.grant()
	return nil
}

// verify returns the offset to subscribe at. The broker would take one that is
// past the end to mean the next message, and never say so.
func (f *feed) verify(ctx context.Context, lease *conn.Lease) (from int64, err error) {
	stats, err := lease.Stats(ctx, f.t.w.name)
	if err != nil {
		return 0, err
	}
	f.mu.Lock()
	at := f.resumePoint
	f.mu.Unlock()
	if needed, ok := at.needs(); ok && needed > stats.Last {
		if err := f.askLeader(ctx, needed); err != nil {
			return 0, err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	signal(f.checked)
	f.jumpTo(stats.First)
	if at.mark.Records > 0 && at.mark.End() == f.next {
		return at.mark.First, nil
	}
	return f.next, nil
}

// needs is an offset that the stream must have, if it is still the same one.
func (at resumePoint) needs() (offset int64, ok bool) {
	if at.mark.Records > 0 {
		return at.mark.First, true
	}
	return at.next - 1, at.mustExist
}

// askLeader fails if the stream lacks an offset. A replica's word is not enough,
// since it may be catching up; and so may a leader that has just been deposed.
func (f *feed) askLeader(ctx context.Context, offset int64) error {
	for looks := 1; ; looks++ {
		b, err := f.t.r.pool.Seek(ctx, f.t.w.name, wire.OffsetSpec{Type: wire.OffsetLast})
		switch {
		case err != nil || offset <= max(b.LastChunk, b.Chunk.End()-1):
			return err
		case looks == 3:
			return outOfRange(f.t.w.name, offset)
		case !retry.Sleep(ctx, time.Second):
			return context.Cause(ctx)
		}
	}
}

// awaitVerified keeps a run that has nothing to read from passing over a
// stored offset that is wrong.
func (f *feed) awaitVerified(ctx context.Context) error {
	select {
	case <-f.checked:
		return nil
	case <-ctx.Done():
		return errStopped
	}
}

// jumpTo passes over offsets that the stream no longer has.
func (f *feed) jumpTo(offset int64) {
	if offset > f.next {
		f.push(item{chunk: wire.Chunk{First: f.next, Records: offset - f.next}, gap: f.reportGap})
	}
}

func (f *feed) push(it item) {
	f.bytes += it.cost()
	f.next, f.reportGap = it.chunk.End(), true
	if n := len(f.queue); n > f.head && it.buf == nil && f.queue[n-1].buf == nil && f.queue[n-1].gap == it.gap {
		f.queue[n-1].chunk.Records = it.chunk.End() - f.queue[n-1].chunk.First
		return
	}
	if f.head > 0 && len(f.queue) == cap(f.queue) {
		n := copy(f.queue, f.queue[f.head:])
		clear(f.queue[n:])
		f.queue, f.head = f.queue[:n], 0
	}
	f.queue = append(f.queue, it)
	signal(f.arrived)
}

// want sees each chunk's header, on the connection's goroutine.
func (f *feed) want(fl *flow, c wire.Chunk) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.flow != fl {
		return false
	}
	if m := f.mark; m.Records > 0 && c.First <= m.First && m.First < c.End() && (c.First != m.First || c.Timestamp != m.Timestamp) {
		f.err = outOfRange(f.t.w.name, m.First)
		f.halt()
		return false
	}
	if f.t.r.filter == nil {
		f.jumpTo(c.First)
	}
	switch {
	case c.End() <= f.next:
	case !c.User:
		f.next, f.mark = c.End(), c
	case c.Timestamp < f.notBefore:
		f.push(item{chunk: c})
	case f.bytes >= int(f.t.r.share.Load()):
		// Chunks grew after credit was given for small ones. Credit cannot be taken
		// back, so the subscription is, until there is room.
		f.halt()
		return false
	default:
		return true
	}
	fl.received++
	f.grant()
	return false
}

func (f *feed) receive(fl *flow, c wire.Chunk, buf *bufpool.Buffer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.flow != fl {
		return
	}
	it := item{chunk: c, buf: buf}
	f.push(it)
	f.mark, f.notBefore = c, 0
	fl.received++
	fl.chunkSize = max(it.cost(), fl.chunkSize-fl.chunkSize/16)
	f.grant()
}

// grant gives credit: for one chunk while there is any room, and for more as
// far as they are likely to fit in half the share. It starts slowly, to learn
// their size, and grants in lumps, to save frames.
func (f *feed) grant() {
	fl, share := f.flow, int(f.t.r.share.Load())
	if fl == nil || f.bytes >= share {
		return
	}
	target := max(1, min((share/2-f.bytes)/max(fl.chunkSize, itemCost), fl.received+1, maxCredit))
	if n := target - (fl.granted - fl.received); n > 0 && n >= target/4 {
		fl.granted += n
		fl.sub.Credit(n)
	}
}

// halt ends the subscription. The lock is held.
func (f *feed) halt() {
	if f.flow != nil {
		f.flow.sub.Close()
		f.flow = nil
	}
	signal(f.needy)
}

func (f *feed) unsubscribe() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.halt()
}

// tend keeps the feed subscribed until ctx or the lease ends, and says why.
func (f *feed) tend(ctx context.Context, lease *conn.Lease) error {
	defer f.unsubscribe()
	probe := probe{f: f, lease: lease, next: -1}
	probes := time.NewTimer(probe.interval())
	defer probes.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-lease.Context().Done():
			return context.Cause(lease.Context())
		case <-probes.C:
			err = probe.run(ctx)
			probes.Reset(probe.interval())
		case <-f.needy:
			f.mu.Lock()
			starved := f.flow == nil && f.bytes <= int(f.t.r.share.Load())/2
			err = f.err
			f.mu.Unlock()
			if err == nil && starved {
				err = f.subscribe(ctx, lease)
			}
		}
		if err != nil {
			return err
		}
	}
}

// pop takes the next item, whose cost must later be released.
func (f *feed) pop() (it item, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.head == len(f.queue) {
		return it, false
	}
	it, f.queue[f.head] = f.queue[f.head], item{}
	f.head++
	return it, true
}

func (f *feed) release(cost int) {
	if cost == 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bytes = max(f.bytes-cost, 0); f.flow == nil {
		signal(f.needy)
	}
	f.grant()
}

// discard drops what was fetched and will not be handled.
func (f *feed) discard() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.halt()
	f.queue, f.head, f.bytes = nil, 0, 0
}

func (f *feed) buffered() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.bytes
}

func (f *feed) lastChunk() wire.Chunk {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.mark
}
