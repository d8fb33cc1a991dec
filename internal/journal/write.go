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
	framing = wire.PublishHeaderSize + wire.EntryHeaderSize + 256
)

// fullRecord is the size at which a record does not wait for the one before it.
func (j *Journal) fullRecord() int { return min(j.cfg.Share/4, maxPart/2) }

// errVanished follows a power cut that took a record before it was read.
var errVanished = restart(errors.New("a record that the broker confirmed is not in the journal"))

// writer is the state of the goroutine that writes records.
type writer struct {
	*Journal
	producer  *engine.Producer
	partSize  int
	body      []byte
	confirmed atomic.Uint64 // the ID of the last part that is
}

// write makes a record of what is appended whenever the last has been read back, so records
// are small when there is little to do.
func (j *Journal) write() error {
	w := writer{Journal: j}
	defer func() {
		if w.producer != nil {
			ended, end := context.WithCancel(j.ctx)
			end()
			_ = w.producer.Close(ended) // The next owner finds out what was stored.
		}
	}()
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
		if err := w.connect(); err != nil {
			return j.cfg.explain(err)
		}
		h, entries := w.take(spare[:0])
		if err := w.send(h, entries); err != nil {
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

func (w *writer) connect() error {
	if w.producer != nil {
		return nil
	}
	// The name only saves the space of resends, which would not count.
	cfg := engine.Config{Stream: w.name, Name: "warren-" + rand.Text(), Lazy: true, DeliveryTimeout: -1, BufferBytes: w.cfg.Share + 2*framing}
	p, err := engine.New[producer.SendError](w.ctx, w.cluster, cfg, engine.Options{Horizon: noHorizon})
	if err != nil {
		return err
	}
	w.producer = p
	w.writer.Store(p)
	frame, err := p.FrameMax(w.ctx)
	w.partSize = min(frame-framing, w.cfg.Share, maxPart)
	return err
}

// noHorizon spares a producer the lock on its name. A plain stream never grows, so it is never asked.
func noHorizon(context.Context) (uint64, error) { return 0, nil }

// take swaps what is appended for an empty buffer, and gives the header of its first part.
func (w *writer) take(empty []byte) (h header, entries []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	h = header{Format: format, First: true, ID: w.written + 1, Follows: w.follows, Head: w.head, Checkpoint: w.checkpoint, Identity: w.identity}
	entries, w.open, w.marks = w.open, empty, false
	w.written += uint64(max((len(entries)+w.partSize-1)/w.partSize, 1))
	w.follows = w.written
	return h, entries
}

func (w *writer) send(h header, entries []byte) error {
	for ; !h.Last; h.First, h.Follows, h.ID = false, h.ID, h.ID+1 {
		n := min(len(entries), w.partSize)
		h.Last = n == len(entries)
		w.body, entries = appendPart(w.body[:0], h, entries[:n]), entries[n:]
		if err := w.producer.SendAsync(w.ctx, &superstream.Message{Body: w.body, Sequence: h.ID - w.firstID}, w.note); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) note(r engine.Result) {
	if r.Err != nil {
		w.fail(w.cfg.explain(r.Err))
		return
	}
	w.confirmed.Store(w.firstID + r.Sequence)
}
