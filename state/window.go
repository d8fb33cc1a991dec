package state

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/internal/fields"
	"github.com/warren/warren/internal/keyed"
	"github.com/warren/warren/pipeline"
)

// maxOverlap bounds the hopping windows that one message is in.
const maxOverlap = 1000

// Windowing says how event time is cut into windows. Set Size or Gap. Durations are whole milliseconds.
type Windowing[T any] struct {
	// Size makes tumbling windows of that length, counted from the Unix epoch. With Every they
	// hop: one starts that often, and a message is in all that cover it, up to 1,000.
	Size, Every time.Duration
	// Gap makes sessions. One ends that long after its last message.
	Gap time.Duration
	// Merge is needed with Gap. It joins two sessions, when a message has come between them.
	Merge func(earlier, later T) T
	// Grace is how long a window stays open after its end, for messages that come out of order.
	Grace time.Duration
	// Close, if set, is called once for each window that has had a message, as an [EventTimer]'s function is.
	Close func(ctx context.Context, w Pane[T], out *pipeline.Output) error
}

// Pane is one key's window. It has the messages from Start to before End.
type Pane[T any] struct {
	Start, End time.Time
	Value      T
}

// Windows is a value for each key and window of event time.
type Windows[T any] struct {
	typed[T]
	by                      Windowing[T]
	size, every, gap, grace int64
}

// Window keeps a value for each key and window, until that closes.
func Window[T any](name string, c codec.Codec[T], by Windowing[T]) *Windows[T] {
	w := &Windows[T]{by: by, size: by.Size.Milliseconds(), every: cmp.Or(by.Every, by.Size).Milliseconds(), gap: by.Gap.Milliseconds(), grace: by.Grace.Milliseconds()}
	spec := w.define(name, keyed.Window, c)
	spec.Err, spec.Fire = cmp.Or(spec.Err, by.check()), w.close
	return w
}

func (by *Windowing[T]) check() error {
	switch {
	case slices.ContainsFunc([]time.Duration{by.Size, by.Every, by.Gap, by.Grace}, func(d time.Duration) bool { return d < 0 || d%time.Millisecond != 0 }):
		return errors.New("which has a duration that is negative or has a part of a millisecond: use whole ones")
	case (by.Size == 0) == (by.Gap == 0):
		return errors.New("which must have either Size or Gap: set one")
	case by.Every > by.Size || by.Every > 0 && by.Size/by.Every > maxOverlap:
		return fmt.Errorf("whose Every is %v: use from a %dth of Size to all of it", by.Every, maxOverlap)
	case by.Gap > 0 && by.Merge == nil:
		return errors.New("which has sessions and no Merge: say how two are joined")
	}
	return nil
}

// span is a pane as it is stored: its start as a signed varint, its length, and its value with
// its size. A key's are in the order of their ends.
type span struct {
	start, end int64
	value      []byte
}

var errNoWindows = errors.New("it is not a list of windows")

func parseSpans(data []byte) (spans []span, err error) {
	for f := (fields.Reader{Rest: data}); len(f.Rest) > 0; {
		start := f.Signed()
		if spans = append(spans, span{start, start + int64(f.Number()), f.Sized()}); f.Short {
			return nil, errNoWindows
		}
	}
	return spans, nil
}

// load reports false if the run has failed.
func (w *Windows[T]) load(tx *keyed.Tx, slot *keyed.Slot) (spans []span, ok bool) {
	spans, err := parseSpans(slot.Value)
	if err != nil {
		tx.Fail(w.undecodable(tx.Key, err))
	}
	return spans, err == nil
}

func (w *Windows[T]) store(slot *keyed.Slot, spans []span) {
	if len(spans) == 0 {
		slot.Delete()
		return
	}
	slices.SortStableFunc(spans, func(a, b span) int { return cmp.Compare(a.end, b.end) })
	data := slot.Buffer()
	for _, s := range spans {
		data = binary.AppendUvarint(binary.AppendVarint(data, s.start), uint64(s.end-s.start))
		data = append(binary.AppendUvarint(data, uint64(len(s.value))), s.value...)
	}
	slot.Set(data, spans[0].end+w.grace)
}

// Update changes the value of each of the key's windows that the message is in. That of a new
// window is the zero value. If one of them has closed, the message is late: it is counted, and
// goes to [pipeline.Config].Late. For sessions that is so if it is more than Grace behind, and
// in no open session.
func (w *Windows[T]) Update(out *pipeline.Output, change func(T) T) {
	tx, slot := w.slot(out)
	spans, ok := w.load(tx, slot)
	switch {
	case !ok:
	case w.gap > 0:
		spans, ok = w.updateSession(tx, spans, change)
	default:
		spans, ok = w.updateFixed(tx, spans, change)
	}
	if ok {
		w.store(slot, spans)
	}
}

func (w *Windows[T]) updateFixed(tx *keyed.Tx, spans []span, change func(T) T) (_ []span, ok bool) {
	for start := tx.Time - (tx.Time%w.every+w.every)%w.every; start+w.size > tx.Time; start -= w.every {
		if start+w.size+w.grace <= tx.Now {
			tx.Late = true
			break
		}
		var (
			value T
			err   error
		)
		i := slices.IndexFunc(spans, func(s span) bool { return s.start == start && s.end == start+w.size })
		if i < 0 {
			i, spans = len(spans), append(spans, span{start: start, end: start + w.size})
		} else if value, err = w.decode(tx.Key, spans[i].value); err != nil {
			tx.Fail(err)
			return nil, false
		}
		if spans[i].value, ok = w.encode(tx, nil, change(value)); !ok {
			return nil, false
		}
	}
	return spans, ok
}

func (w *Windows[T]) updateSession(tx *keyed.Tx, spans []span, change func(T) T) (others []span, ok bool) {
	var (
		session = span{start: tx.Time, end: tx.Time + w.gap}
		value   T
		joined  bool
	)
	if tx.Time+w.grace < tx.Now && !slices.ContainsFunc(spans, func(s span) bool { return s.start <= tx.Time && tx.Time < s.end }) {
		tx.Late = true // It may belong to one that has closed.
		return nil, false
	}
	for _, s := range spans {
		if s.end <= tx.Time || s.start >= tx.Time+w.gap {
			others = append(others, s)
			continue
		}
		its, err := w.decode(tx.Key, s.value)
		if err != nil {
			tx.Fail(err)
			return nil, false
		}
		if joined {
			its = w.by.Merge(value, its)
		}
		value, joined, session.start, session.end = its, true, min(session.start, s.start), max(session.end, s.end)
	}
	session.value, ok = w.encode(tx, nil, change(value))
	return append(others, session), ok
}

// close is called when the key's first window is due.
func (w *Windows[T]) close(ctx context.Context, run keyed.Holder[keyed.Tx]) error {
	out, _ := run.(*pipeline.Output)
	tx, slot := w.slot(out)
	spans, ok := w.load(tx, slot)
	if !ok {
		return nil
	}
	if len(spans) == 0 || spans[0].end+w.grace > tx.Now { // An earlier version had less grace.
		w.store(slot, spans)
		return nil
	}
	closed, err := w.panes(tx.Key, spans[:1])
	if err != nil {
		tx.Fail(err)
		return err
	}
	if w.store(slot, spans[1:]); w.by.Close == nil {
		return nil
	}
	return w.by.Close(ctx, closed[0], out)
}

func (w *Windows[T]) panes(key string, spans []span) (panes []Pane[T], err error) {
	for _, s := range spans {
		value, err := w.decode(key, s.value)
		if err != nil {
			return nil, err
		}
		panes = append(panes, Pane[T]{time.UnixMilli(s.start), time.UnixMilli(s.end), value})
	}
	return panes, nil
}

func (w *Windows[T]) parse(key string, data []byte) ([]Pane[T], error) {
	spans, err := parseSpans(data)
	if err != nil {
		return nil, w.undecodable(key, err)
	}
	return w.panes(key, spans)
}

// Open gives the key's windows that have not closed, oldest first.
func (w *Windows[T]) Open(out *pipeline.Output) []Pane[T] {
	tx, slot := w.slot(out)
	panes, err := w.parse(tx.Key, slot.Value)
	if err != nil {
		tx.Fail(err)
	}
	return panes
}

// Lookup is Open for any key, from any goroutine, as [Values.Lookup] is.
func (w *Windows[T]) Lookup(ctx context.Context, p *pipeline.Pipeline, key string) ([]Pane[T], error) {
	data, _, err := (*keyed.Of(p))(ctx, keyed.Of(w), key)
	if err != nil {
		return nil, err
	}
	return w.parse(key, data)
}
