package fetch

import (
	"time"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// View walks a run of messages and makes nothing for each. It is over a chunk's own
// bytes, or else over messages that have been parsed already.
type View struct {
	partition string
	stored    time.Time
	offset    int64 // of the current message

	// The places in data are numbers, since writing pointers would cost more than
	// all the rest while the garbage collector runs.
	data            []byte
	raw, body, next int
	last            int64 // the last offset that may be given

	parsed  []superstream.Delivery
	current int // in parsed, counted from 1
}

// ViewOf returns a view of parsed messages, of which there is at least one.
func ViewOf(messages []superstream.Delivery) View {
	return View{partition: messages[0].Partition, stored: messages[0].Timestamp, parsed: messages}
}

// Next moves to the next message, and reports whether there is one. In a chunk's
// bytes it stops at whatever is out of the ordinary, which Reader.Next then deals with.
func (v *View) Next() bool {
	if v.offset < v.last {
		raw, _, ok := wire.CutMessage(v.data[v.next:])
		if body := amqp10.BodyAt(raw); ok && body > 0 {
			v.raw = v.next + 4
			v.body, v.next, v.offset = v.raw+body, v.raw+len(raw), v.offset+1
			return true
		}
	}
	if v.current == len(v.parsed) {
		return false
	}
	v.offset = v.parsed[v.current].Offset
	v.current++
	return true
}

// Partition is the messages'.
func (v *View) Partition() string { return v.partition }

// Stored is when the broker stored the messages.
func (v *View) Stored() time.Time { return v.stored }

// Offset is the current message's.
func (v *View) Offset() int64 { return v.offset }

// Body is the current message's.
func (v *View) Body() []byte {
	if v.current > 0 {
		return v.parsed[v.current-1].Body
	}
	return v.data[v.body:v.next:v.next]
}

// Raw is the current message's.
func (v *View) Raw() []byte {
	if v.current > 0 {
		return v.parsed[v.current-1].Raw
	}
	return v.data[v.raw:v.next:v.next]
}

// Parsed is the current message, or nil if the view is over a chunk's bytes.
func (v *View) Parsed() *superstream.Delivery {
	if v.current == 0 {
		return nil
	}
	return &v.parsed[v.current-1]
}

// View sets v to the next messages, up to limit, where they lie. It returns false if
// Next must give them. Ready must be true, and nothing is taken until Pass.
func (r *Reader) View(v *View, limit int) bool {
	if r.cfg.Filter != nil || r.cfg.Match != nil || r.cfg.Key != nil || r.interlude != nil || r.err != nil {
		return false
	}
	for len(r.sub) == 0 && (len(r.data) == 0 || r.data[0]&0x80 != 0) {
		if !r.opened && r.current.buf == nil || r.opened && len(r.data) == 0 || !r.advance(false, false) {
			return false
		}
	}
	*v = View{partition: r.cfg.Partition, stored: r.stored, offset: r.offset - 1, data: *r.entries(), last: min(r.cfg.End, r.offset-1+int64(limit))}
	trial := *v
	return r.offset > r.through && trial.Next()
}

// Pass takes all of a view's messages as given out, and returns their number.
func (r *Reader) Pass(v *View) (Batch, int) {
	for v.Next() {
	}
	n := int(v.offset + 1 - r.offset)
	*r.entries(), r.offset, r.through = v.data[v.next:], v.offset+1, v.offset
	if len(r.sub) == 0 {
		r.advance(true, true)
	}
	b := Batch{Through: r.through, Cost: r.cost}
	r.cost = Cost{}
	return b, n
}
