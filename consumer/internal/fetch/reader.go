package fetch

import (
	"bytes"
	"fmt"
	"time"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// maxInflated ends a batch, so that one does not hold much more than it shows.
const maxInflated = 1 << 20

// Gap is a run of offsets that retention removed before they were read.
type Gap struct{ First, Last int64 }

// Batch is the next part of a partition. It may have no message.
type Batch struct {
	Messages []superstream.Delivery
	// Through is the last offset that is done with once the messages are.
	Through int64
	// Cost goes to Release then.
	Cost Cost
	// Gap is set in a batch that has nothing else.
	Gap *Gap
	// Malformed says why the batch's one message does not decode.
	Malformed error
	// Barrier is set in a batch that has nothing else. The next message must wait for it.
	Barrier []byte
}

// Reader parses a feed's chunks, in place, into batches. One goroutine uses it,
// but any may call Release. It keeps no delivery, so what has been handled holds
// no memory.
type Reader struct {
	*Feed
	through int64 // the last offset that has been passed or put in a batch

	// The chunk being read, if its buf is not nil.
	current   item
	opened    bool
	stored    time.Time
	epoch     uint64
	data, sub []byte // what is left of it, and of the sub-entry being read
	offset    int64  // of the next message
	labelled  bool   // it has had a filter value, or was not read whole
	subCost   int    // what that sub-entry has reserved
	waiting   int    // what the next one could not reserve

	interlude *Batch // what ended the last batch, and is the next
	err       error  // the same
	waited    []byte // the last barrier that was given out
	cost      Cost   // of what the batch being filled has finished

	// With Reuse, what the last batch was made of.
	slab   []superstream.Delivery
	spent  []*bufpool.Buffer
	subBuf *bufpool.Buffer
}

// Reader returns the feed's reader. It is called once, before Attach.
func (f *Feed) Reader() *Reader { return &Reader{Feed: f, through: f.at.Next - 1} }

// Arrived has a value when Ready or Ended may have become true.
func (r *Reader) Arrived() <-chan struct{} { return r.arrived }

// Ended reports whether all up to the end has been given out. It is not before the
// start has been checked, so that a run with nothing to read finds a wrong offset.
func (r *Reader) Ended() bool {
	return r.through >= r.cfg.End && r.interlude == nil && r.err == nil && r.checked.Load()
}

// Ready reports whether Next has something to give. It ends the life of a batch
// that is reused.
func (r *Reader) Ready() bool {
	clear(r.slab)
	r.slab = r.slab[:0]
	for i, buf := range r.spent {
		buf.Put()
		r.spent[i] = nil
	}
	r.spent = r.spent[:0]
	switch {
	case r.interlude != nil || r.err != nil:
		return true
	case r.through >= r.cfg.End:
		return false
	case r.waiting > 0:
		return r.reserveWaiting()
	}
	return r.load()
}

// Full reports, when Ready is false, whether it stays so until a batch is released.
func (r *Reader) Full() bool { return r.waiting > 0 || r.full() }

func (r *Reader) load() bool {
	if r.current.buf == nil && r.current.chunk.Records == 0 {
		r.current = r.pop()
	}
	return r.current.buf != nil || r.current.chunk.Records > 0
}

func (r *Reader) reserveWaiting() bool {
	if r.reserve(r.waiting) {
		r.subCost, r.waiting = r.waiting, 0
	}
	return r.waiting == 0
}

// Next gives what has arrived, up to limit messages. Ready must be true.
func (r *Reader) Next(limit int) (Batch, error) {
	if r.err != nil {
		return Batch{}, r.err
	}
	if b := r.interlude; b != nil {
		r.interlude, r.through = nil, b.Through
		return *b, nil
	}
	before := r.through
	b := Batch{Messages: r.fill(r.newSlab(limit))}
	b.Through, b.Cost, r.cost = r.through, r.cost, Cost{}
	if r.cfg.Reuse {
		r.slab = b.Messages
	}
	if r.err != nil { // Vouch for nothing but what is handed over.
		b.Through = before
		if n := len(b.Messages); n > 0 {
			b.Through = b.Messages[n-1].Offset
		}
	}
	b.Messages = b.Messages[:len(b.Messages):len(b.Messages)]
	return b, nil
}

// newSlab has room for the messages that are there, up to limit.
func (r *Reader) newSlab(limit int) []superstream.Delivery {
	if r.cfg.Reuse {
		if cap(r.slab) != limit {
			r.slab = make([]superstream.Delivery, 0, limit)
		}
		return r.slab
	}
	var there int64
	if r.current.buf != nil {
		there = r.current.chunk.End() - max(r.current.chunk.First, r.through+1)
	}
	if r.cfg.Spanning && there < int64(limit) {
		there += r.queued()
	}
	return make([]superstream.Delivery, 0, min(max(there, 1), int64(limit)))
}

// fill adds messages to batch, up to its capacity.
func (r *Reader) fill(batch []superstream.Delivery) []superstream.Delivery {
	for r.through < r.cfg.End {
		entries := r.entries()
		raw, rest, ok := wire.CutMessage(*entries)
		if !ok {
			if !r.advance(len(batch) == cap(batch), len(batch) > 0) {
				break
			}
			continue
		}
		if len(batch) == cap(batch) {
			break
		}
		offset, at := r.offset, amqp10.BodyAt(raw)
		if at == 0 && r.through < offset && offset <= r.cfg.End && r.holds(raw) {
			break
		}
		*entries, r.offset = rest, offset+1
		if offset <= r.through {
			continue
		}
		if offset > r.cfg.End {
			r.through = r.cfg.End
			break
		}
		body := raw[at:len(raw):len(raw)]
		if at == 0 {
			var err error
			if body, err = amqp10.Body(raw); err != nil {
				one := []superstream.Delivery{{Partition: r.cfg.Partition, Offset: offset, Timestamp: r.stored, Raw: raw}}
				r.interlude, r.labelled = &Batch{Messages: one, Through: offset, Malformed: err}, true
				break
			}
		}
		batch = batch[:len(batch)+1]
		d := &batch[len(batch)-1]
		d.Partition, d.Offset, d.Timestamp, d.Body, d.Raw = r.cfg.Partition, offset, r.stored, body, raw
		r.through = offset
		if r.cfg.Key != nil {
			r.findKey(d)
		}
		if r.cfg.Filter != nil && !r.wanted(d) || r.cfg.Match != nil && !r.cfg.Match(d) || at == 0 && r.forOthers(raw) {
			*d = superstream.Delivery{}
			batch = batch[:len(batch)-1]
		}
	}
	return batch
}

func (r *Reader) findKey(d *superstream.Delivery) {
	if key, err := r.cfg.Key(d); err == nil {
		d.SetKey(key)
	}
}

// forOthers reports whether a message is a dead letter that was sent back to another group.
func (r *Reader) forOthers(raw []byte) bool {
	group, addressed := amqp10.Addressee(raw)
	return addressed && string(group) != r.cfg.Group
}

// holds reports whether a message must wait for a barrier, which is then the next batch.
func (r *Reader) holds(raw []byte) bool {
	barrier := amqp10.Barrier(raw)
	if barrier != nil && r.cfg.Watcher != nil {
		r.cfg.Watcher.Barrier(r.offset, barrier)
	}
	if barrier == nil || r.cfg.Passed == nil || bytes.Equal(barrier, r.waited) || r.cfg.Passed(barrier) {
		return false
	}
	// Another partition may be waiting for the chunks that the broker has just skipped.
	r.through, r.waited = r.offset-1, bytes.Clone(barrier)
	r.interlude = &Batch{Through: r.through, Barrier: r.waited}
	return true
}

// entries is what is left of the sub-entry being read, or else of the chunk.
func (r *Reader) entries() *[]byte {
	if len(r.sub) > 0 {
		return &r.sub
	}
	return &r.data
}

func (r *Reader) wanted(d *superstream.Delivery) bool {
	wanted, labelled := r.cfg.Filter.match(d)
	r.labelled = r.labelled || labelled
	return wanted
}

// advance moves to the next sub-entry or chunk. It returns false if the batch
// must end here.
func (r *Reader) advance(full, begun bool) (more bool) {
	if r.sub != nil {
		r.sub, r.cost.inflated, r.subCost = nil, r.cost.inflated+r.subCost, 0
		if r.subBuf != nil {
			r.spent, r.subBuf = append(r.spent, r.subBuf), nil
		}
	}
	var err error
	switch {
	case r.opened && len(r.data) == 0:
		more, err = r.cfg.Spanning || !begun, r.closeChunk()
	case full || r.cost.inflated >= maxInflated:
	case r.opened:
		more, err = r.openSubEntry()
	case !r.load():
	case r.current.buf != nil:
		more, err = true, r.openChunk()
	default:
		run, gap := r.current.chunk, r.current.gap
		through := max(r.through, min(run.End()-1, r.cfg.End))
		r.current = item{}
		if gap {
			r.interlude = &Batch{Through: through, Gap: &Gap{run.First, run.End() - 1}}
			return false
		}
		r.through, more = through, true
	}
	if err != nil {
		r.err = fmt.Errorf("read the chunk at offset %d of partition %q: %w", r.current.chunk.First, r.cfg.Partition, err)
	}
	return more && err == nil
}

func (r *Reader) openChunk() error {
	chunk := &r.current.chunk
	if err := chunk.Verify(r.current.sum); err != nil {
		return err
	}
	r.opened, r.data, r.offset, r.stored = true, r.current.buf.B, chunk.First, time.UnixMilli(chunk.Timestamp)
	r.labelled = r.cfg.Filter == nil || chunk.First <= r.through
	if r.cfg.Watcher != nil && chunk.Epoch != r.epoch {
		r.epoch = chunk.Epoch
		r.cfg.Watcher.Epoch(chunk.First, chunk.Epoch)
	}
	return nil
}

func (r *Reader) closeChunk() error {
	switch chunk := &r.current.chunk; {
	case r.offset != chunk.End():
		return errs.Errorf(superstream.ErrCorrupt, "it declares %d messages, and has %d", chunk.Records, r.offset-chunk.First)
	case !r.labelled: // The broker matched it on values that the messages do not show.
		return errUnlabelled
	}
	r.cost.chunks += r.current.cost()
	if r.cfg.Reuse {
		r.spent = append(r.spent, r.current.buf)
	}
	r.current, r.opened, r.data = item{}, false, nil
	return nil
}

// openSubEntry returns false if there is no room to inflate it yet.
func (r *Reader) openSubEntry() (ok bool, err error) {
	entry, rest, err := wire.CutSubEntry(r.data)
	if err != nil {
		return false, err
	}
	if r.offset+int64(entry.Messages)-1 <= r.through {
		r.data, r.offset = rest, r.offset+int64(entry.Messages)
		return true, nil
	}
	var into []byte
	if entry.Compression != wire.None {
		if r.subCost == 0 {
			r.waiting = max(min(entry.Size, wire.MaxInflated), 1)
			if !r.reserveWaiting() {
				return false, nil
			}
		}
		if r.cfg.Reuse {
			r.subBuf = bufpool.Get(min(entry.Size, maxInflated) + 1)
			into = r.subBuf.B
		}
	}
	r.data = rest
	r.sub, err = entry.Inflate(into)
	if r.subBuf != nil {
		r.subBuf.B = r.sub
	}
	return true, err
}
