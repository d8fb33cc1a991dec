package journal

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/engine"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

const (
	// maxPart bounds the entries in one message of the journal's stream.
	maxPart = 256 << 10
	// framing is more than a part's message and its frame add to the entries.
	framing = wire.PublishHeaderSize + wire.EntryHeaderSize + 384
)

// fullRecord is the size at which a record does not wait for the one before it.
func (j *Journal) fullRecord() int { return min(j.cfg.Share/4, maxPart/2) }

// errVanished follows a power cut that took a record before it was read.
var errVanished = restart(errors.New("a record that the broker confirmed is not in the journal"))

// writer is the state of the goroutine that writes records.
type writer struct {
	*Journal
	outlet
	confirmed atomic.Uint64 // the ID of the last part that is
}

// write makes a record of what is appended whenever the last has been read back, so records
// are small when there is little to do.
func (j *Journal) write() error {
	w := writer{Journal: j}
	defer w.close()
	patience := time.NewTicker(2 * j.pool.Timeout())
	defer patience.Stop()
	var spare []byte
	for awaited := uint64(0); ; {
		select {
		case <-j.due:
		case <-patience.C:
			if j.vanished(awaited) {
				return errVanished
			}
			awaited = w.confirmed.Load()
		case <-j.ctx.Done():
			return context.Cause(j.ctx)
		}
		if !j.hasRecord() {
			continue
		}
		if err := w.connect(j.ctx, j, j.name); err != nil {
			return j.cfg.explain(err)
		}
		h, entries := w.take(spare[:0])
		if err := w.send(j.ctx, h, entries, j.firstID, w.note); err != nil {
			return j.cfg.explain(err)
		}
		if spare = entries; cap(spare) > 2*j.cfg.Share {
			spare = nil
		}
	}
}

// vanished reports whether a part that was confirmed long ago is still unread, for no reason.
func (j *Journal) vanished(id uint64) bool {
	j.mu.Lock()
	waits := j.seen < id && !j.applying
	j.mu.Unlock()
	return waits && j.Trouble() == nil
}

func (j *Journal) hasRecord() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.marks || len(j.open) >= j.fullRecord() || len(j.open) > 0 && j.seen == j.written
}

// outlet sends records to a stream, as parts.
type outlet struct {
	producer *engine.Producer
	partSize int
	body     []byte
}

func (o *outlet) connect(ctx context.Context, j *Journal, stream string) (err error) {
	if o.producer != nil {
		return nil
	}
	// The name only saves the space of resends, which would not count.
	cfg := engine.Config{Stream: stream, Name: "warren-" + rand.Text(), Lazy: true, DeliveryTimeout: -1, BufferBytes: j.cfg.Share + 2*framing}
	if o.producer, err = engine.New[producer.SendError](ctx, j.cluster, cfg, engine.Options{Horizon: noHorizon}); err != nil {
		return err
	}
	if stream == j.name {
		j.writer.Store(o.producer)
	}
	frame, err := o.producer.FrameMax(ctx)
	o.partSize = min(frame-framing, j.cfg.Share, maxPart)
	return err
}

// parts counts those of a record.
func (o *outlet) parts(entries []byte) uint64 {
	return uint64(max((len(entries)+o.partSize-1)/o.partSize, 1))
}

// send numbers each part by how far its ID is past base.
func (o *outlet) send(ctx context.Context, h header, entries []byte, base uint64, done func(engine.Result)) error {
	for ; !h.Last; h.First, h.Follows, h.ID = false, h.ID, h.ID+1 {
		n := min(len(entries), o.partSize)
		h.Last = n == len(entries)
		o.body, entries = appendPart(o.body[:0], h, entries[:n]), entries[n:]
		if err := o.producer.SendAsync(ctx, &superstream.Message{Body: o.body, Sequence: h.ID - base}, done); err != nil {
			return err
		}
	}
	return nil
}

// close does not wait. The next owner finds out what was stored.
func (o *outlet) close() {
	if o.producer != nil {
		_ = o.producer.Close(Ended())
	}
}

// Ended is the context for closing without a wait.
func Ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// noHorizon spares a producer the lock on its name. A plain stream never grows, so it is never asked.
func noHorizon(context.Context) (uint64, error) { return 0, nil }

// take swaps what is appended for an empty buffer, and gives the header of its first part.
func (w *writer) take(empty []byte) (h header, entries []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	h = header{Format: format, First: true, ID: w.written + 1, Follows: w.follows, Head: w.head, Checkpoint: w.checkpoint, Identity: w.identity}
	entries, w.open, w.marks = w.open, empty, false
	w.written += w.parts(entries)
	w.follows = w.written
	return h, entries
}

func (w *writer) note(r engine.Result) {
	if r.Err != nil {
		w.fail(w.cfg.explain(r.Err))
		return
	}
	w.confirmed.Store(w.firstID + r.Sequence)
}
