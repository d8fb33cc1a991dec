package fetch

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/keys"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// itemCost is what a chunk counts against the buffer beyond its bytes.
const itemCost = 128

// NoEnd is the End of a feed that goes on for ever.
const NoEnd = math.MaxInt64

// Config describes a feed.
type Config struct {
	Partition string
	// Share is the partition's part of the buffer, in bytes.
	Share *atomic.Int64
	// Reuse makes a batch valid only until the next is asked for.
	Reuse bool
	// Taken, if set, is told the size of each buffer that is not reused.
	Taken func(bytes int)
	// Spanning lets a batch hold the messages of several chunks.
	Spanning bool
	// Key, if set, finds the messages' keys.
	Key    keys.Finder
	Filter *Filter
	// Match, if set, picks messages without the broker's help.
	Match func(*superstream.Delivery) bool
	// Group is the reader's. A message that is addressed to another is left out.
	Group string
	// End is the last offset that is wanted.
	End int64
	// Watcher may be nil.
	Watcher access.Watcher
	// Passed, if set, says whether a message with this barrier can be given out at once.
	Passed func(barrier []byte) bool
}

// Start is where a feed begins.
type Start struct {
	Next      int64 // the first offset that is wanted
	NotBefore int64 // chunks stored before this time are not wanted
	ReportGap bool  // otherwise whatever comes first will do
	MustExist bool  // the offset before Next has been in the stream
	// Mark, if it is not zero, is a chunk by which the stream is recognised.
	Mark wire.Chunk
}

// Cost is what a batch takes of the buffer.
type Cost struct{ chunks, inflated int }

// Add adds another batch's cost.
func (c *Cost) Add(other Cost) {
	c.chunks, c.inflated = c.chunks+other.chunks, c.inflated+other.inflated
}

// item is a chunk of messages, or else a run of offsets that has none to hand over.
type item struct {
	chunk wire.Chunk
	buf   *bufpool.Buffer
	sum   uint32 // of buf
	gap   bool   // retention has removed the offsets
}

func (it *item) cost() int {
	if it.buf == nil {
		return 0
	}
	return cap(it.buf.B) + itemCost
}

// Feed is the queue of chunks between a subscription and its Reader. It asks for
// the broker's own entries too, so that offsets come without holes and a jump can
// only be a gap. One goroutine at a time calls Attach and Tend.
//
// Invariants, under mu: the queue is in order of offset and ends before at.Next.
// A chunk is taken in, or a sub-entry inflated, only while the share has room.
type Feed struct {
	cfg     Config
	arrived chan struct{} // the reader may have something to do
	needy   chan struct{} // Tend has work
	checked atomic.Bool   // the start has been found in the stream

	mu         sync.Mutex
	at         Start
	mark       wire.Chunk // the last chunk of messages that was seen
	settled    int64      // at.Next without the broker's own entries just before it
	removed    int64      // with a filter, the stream's first offset when the subscription was last held up
	queue      []item
	head       int
	records    int64 // messages in the queue
	unread     int   // bytes in the queue
	held       Cost  // queued, or with the handler
	compressed bool  // it has had a sub-entry to inflate
	flow       *flow // of the current subscription; nil without one
}

// New returns a feed that has no subscription yet.
func New(cfg Config, from Start) *Feed {
	return &Feed{cfg: cfg, at: from, mark: from.Mark, settled: from.Next, arrived: make(chan struct{}, 1), needy: make(chan struct{}, 1)}
}

// Received is the offset after the last message that has arrived.
func (f *Feed) Received() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.settled
}

// ReadFor sets [Config.Group]. It is for the reader's goroutine.
func (f *Feed) ReadFor(group string) { f.cfg.Group = group }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Attach subscribes on a node, once it has checked that the stream is the one
// that was being read. What is buffered stays, and the flow goes on after it.
func (f *Feed) Attach(ctx context.Context, node Node) error {
	ctx, cancel := conn.Either(ctx, node.Context())
	defer cancel()
	f.mu.Lock()
	if f.mark.Records == 0 { // Nothing would tell another stream of this name, which may have messages at those offsets.
		f.at.Next = f.settled
	}
	f.mu.Unlock()
	return f.subscribe(ctx, node, func(stats wire.Stats) error {
		f.mu.Lock()
		at, mark := f.at, f.mark
		f.mu.Unlock()
		if mark.Records == 0 && at.MustExist && at.Next-1 > stats.Last {
			return reached(ctx, node, f.cfg.Partition, at.Next-1)
		}
		return Recognise(ctx, node, f.cfg.Partition, mark)
	})
}

// renew replaces the subscription on a node that the feed is attached to.
func (f *Feed) renew(ctx context.Context, node Node) error {
	return f.subscribe(ctx, node, func(wire.Stats) error { return nil })
}

// subscribe runs check once the subscription exists, so that a deletion after the
// check ends the node, and before it has credit.
func (f *Feed) subscribe(ctx context.Context, node Node, check func(wire.Stats) error) error {
	f.mu.Lock()
	f.halt()
	from := f.at.Next
	f.mu.Unlock()
	fl := new(flow)
	sub, err := node.Subscribe(ctx, from, f.cfg.Filter.properties(), conn.Sink{
		Want:   func(c wire.Chunk) bool { return f.want(fl, c) },
		Chunk:  func(c wire.Chunk, buf *bufpool.Buffer, sum uint32) { f.receive(fl, item{chunk: c, buf: buf, sum: sum}) },
		Pooled: f.cfg.Reuse,
	})
	if err != nil {
		return err
	}
	stats, err := node.Stats(ctx)
	if err == nil {
		err = check(stats)
	}
	if err != nil {
		sub.Close()
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	fl.sub, fl.roundTrip, f.flow = sub, node.RoundTrip(), fl
	f.jumpTo(stats.First)
	f.grant()
	f.checked.Store(true)
	signal(f.arrived)
	return nil
}

// jumpTo passes over offsets that the stream no longer has.
func (f *Feed) jumpTo(offset int64) {
	if offset > f.at.Next {
		f.push(item{chunk: wire.Chunk{First: f.at.Next, Records: offset - f.at.Next}, gap: f.at.ReportGap})
	}
}

func (f *Feed) push(it item) {
	f.held.chunks, f.unread = f.held.chunks+it.cost(), f.unread+it.cost()
	f.at.Next, f.settled, f.at.ReportGap = it.chunk.End(), it.chunk.End(), true
	if it.buf != nil {
		f.records += it.chunk.Records
	} else if n := len(f.queue); n > f.head && f.queue[n-1].buf == nil && f.queue[n-1].gap == it.gap {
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
func (f *Feed) want(fl *flow, c wire.Chunk) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.flow != fl {
		return false
	}
	f.findGap(c)
	switch {
	case c.End() <= f.at.Next:
	case !c.User:
		if c.First > f.at.Next { // The broker has skipped chunks for the filter.
			f.push(item{chunk: wire.Chunk{First: f.at.Next, Records: c.First - f.at.Next}})
		}
		f.at.Next = c.End()
	case c.Timestamp < f.at.NotBefore:
		f.push(item{chunk: c})
		f.mark = c
	case f.room() <= 0:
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

func (f *Feed) receive(fl *flow, it item) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.flow != fl {
		return
	}
	f.push(it)
	f.mark, f.at.NotBefore = it.chunk, 0
	if !f.cfg.Reuse && f.cfg.Taken != nil {
		f.cfg.Taken(it.cost())
	}
	fl.arrived(it.cost())
	f.grant()
}

func (f *Feed) room() int { return int(f.cfg.Share.Load()) - f.held.chunks - f.held.inflated }

func (f *Feed) grant() {
	if f.flow != nil {
		f.flow.grant(min(f.roomForChunks(), f.flow.ahead(int(f.cfg.Share.Load()))-f.unread))
	}
}

func (f *Feed) roomForChunks() int {
	room := f.room()
	if f.compressed && f.held.chunks > 0 { // Half of the share is kept for what is inflated.
		room = min(room, int(f.cfg.Share.Load())/2-f.held.chunks)
	}
	return room
}

// full reports whether no chunk will be asked for until some room is given back.
func (f *Feed) full() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.roomForChunks() <= 0 || f.flow == nil && f.room() < int(f.cfg.Share.Load())/2
}

// halt ends the subscription. The lock is held.
func (f *Feed) halt() {
	if f.flow != nil {
		f.flow.sub.Close()
		f.flow = nil
		signal(f.needy)
	}
}

// Tend keeps the feed subscribed until ctx or the node ends, and says why.
func (f *Feed) Tend(ctx context.Context, node Node) (err error) {
	ctx, cancel := conn.Either(ctx, node.Context())
	defer cancel()
	quiet := quietCheck{f: f, node: node, next: -1}
	timer := time.NewTimer(quiet.interval())
	defer timer.Stop()
	for err == nil {
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-timer.C:
			if err = f.watchRetention(ctx, node); err == nil {
				err = quiet.run(ctx)
			}
			timer.Reset(quiet.interval())
		case <-f.needy:
			if f.starved() {
				err = f.renew(ctx, node)
			}
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.halt()
	return err
}

// starved reports whether the subscription was halted, and there is room again.
func (f *Feed) starved() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.flow == nil && f.room() >= int(f.cfg.Share.Load())/2
}

// pop takes the next item, whose cost must later be released.
func (f *Feed) pop() (it item) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.head == len(f.queue) {
		return it
	}
	it, f.queue[f.head] = f.queue[f.head], item{}
	f.head++
	if it.buf != nil {
		f.records, f.unread = f.records-it.chunk.Records, f.unread-it.cost()
		f.grant()
	}
	return it
}

func (f *Feed) queued() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.records
}

// reserve charges a sub-entry that is about to be inflated, if it fits. One always
// does when no other is held, so that reading goes on whatever is queued.
func (f *Feed) reserve(size int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.compressed = true
	fits := f.held.inflated == 0 || size <= f.room()
	if fits {
		f.held.inflated += size
	}
	return fits
}

// Release gives a handled batch's room back.
func (f *Feed) Release(cost Cost) {
	if cost == (Cost{}) {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.held = Cost{max(f.held.chunks-cost.chunks, 0), max(f.held.inflated-cost.inflated, 0)}
	if f.flow == nil {
		signal(f.needy)
	}
	if f.held.inflated+cost.inflated > 0 {
		signal(f.arrived)
	}
	f.grant()
}

// Discard drops what was fetched and will not be handled.
func (f *Feed) Discard() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.halt()
	f.queue, f.head, f.records, f.unread, f.held = nil, 0, 0, 0, Cost{}
}

// Buffered is how many bytes are fetched and not yet released.
func (f *Feed) Buffered() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.held.chunks + f.held.inflated
}

// Mark is the last chunk of messages that was seen, for Recognise.
func (f *Feed) Mark() wire.Chunk {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.mark
}
