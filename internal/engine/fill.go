package engine

import (
	"encoding/binary"
	"math/bits"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/wire"
)

// Fill implements conn.Source. Entries are copied out under the lock, so that
// the socket never reads a block that a result has freed.
func (k *link) Fill(dst []byte, window, size int) ([]byte, conn.Filled) {
	l := k.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.link != k {
		return dst, conn.Filled{}
	}
	now := int64(time.Since(l.p.started))
	if l.gathers(now) {
		return dst, conn.Filled{Gathering: true}
	}
	filled, limit := conn.Filled{Filtered: l.filtered}, len(dst)+size
	misnamed, atEdge := k.misnamed(), false
	for l.sent < l.ready {
		next := l.nextToSend()
		if filled.Entries+next.entries > window || filled.Entries > 0 && len(dst)+next.frameBytes > limit {
			break
		}
		if atEdge = misnamed || k.holeEnd != 0 && l.at(next.end-1).lastID() > k.holeEnd; atEdge {
			dst, next.entries = k.fillEdge(dst)
			filled.Entries += next.entries
			break
		}
		r := l.at(l.sent)
		if l.sent >= l.everSent {
			r.sentAt, r.span = now, uint16(next.end-l.sent)
		}
		if l.packs {
			dst = l.appendSubEntry(dst, next)
		} else {
			dst = l.appendRun(dst, r, r.unanswered)
		}
		l.sent, filled.Entries = next.end, filled.Entries+next.entries
	}
	l.closeRun(l.sent)
	l.everSent = max(l.everSent, l.sent)
	filled.More = l.sent < l.ready && !atEdge
	if !filled.More || now < l.gatherBy { // What has waited its whole time does not wait again.
		l.gatherBy = 0
	}
	return dst, filled
}

const (
	// gatherBytes is the most that a lane waits for, and gatherTime the longest.
	gatherBytes, gatherTime = 128 << 10, 60 * time.Millisecond
	// gatherFrom is the part of the buffer that must be in use.
	gatherFrom = 8
	// gatherTimeout is the least DeliveryTimeout that has time to spare.
	gatherTimeout = time.Second
)

// gathers reports whether a lane waits for more messages before it sends. The broker works much
// more for a frame than for a message in it, and many lanes make many small frames. So once
// messages are queueing anyway, each waits for its share of the buffer.
func (l *lane) gathers(now int64) bool {
	p := l.p
	if !p.scattered.Load() || l.sent == l.ready || l.hurried() || p.room.Available() > int64(p.cfg.BufferBytes-p.cfg.BufferBytes/gatherFrom) {
		return false
	}
	wanted := min(blocksPerLane*p.maxBlock.Load(), gatherBytes)
	for at := l.sent; at < l.tail && wanted > 0; at++ {
		wanted -= int64(l.at(at).cost)
	}
	if l.gatherBy == 0 {
		l.gatherBy = now + int64(gatherTime)
	}
	return wanted > 0 && now < l.gatherBy
}

// hurried reports whether a caller is waiting for what the lane has to send, or its time is short.
func (l *lane) hurried() bool {
	limit := l.p.cfg.DeliveryTimeout
	return len(l.flushes) > 0 || l.sent < l.awaited || limit > 0 && limit < gatherTimeout
}

// parcel is what goes into a frame whole: a record of plain entries, or a sub-entry.
type parcel struct {
	extent
	entries    int
	frameBytes int // at most
}

// nextToSend measures the parcel at sent. An uncompressed sub-entry is made of
// what is waiting when it first leaves, and is the same when it is sent again,
// since the broker knows it by one id.
func (l *lane) nextToSend() parcel {
	r := l.at(l.sent)
	var e extent
	switch {
	case !l.packs:
		entries := bits.OnesCount64(r.unanswered)
		return parcel{extent{end: l.sent + 1}, entries, len(r.data) + entries*filterLengthSize}
	case l.pack != nil:
		e = extent{end: l.sent + uint64(r.span), bytes: len(r.data)}
	case l.sent < l.everSent:
		e = l.gather(l.sent, l.sent+uint64(r.span))
	default:
		e = l.gather(l.sent, l.tail)
	}
	return parcel{e, 1, idSize + wire.SubEntryHeaderSize + e.bytes}
}

// appendRun writes those of a record's plain entries whose bits are set.
func (l *lane) appendRun(dst []byte, r *record, wanted uint64) []byte {
	if r.filtered == l.filtered && bits.OnesCount64(wanted) == int(r.count) {
		return append(dst, r.data...)
	}
	for data := r.data; wanted != 0; wanted >>= 1 {
		entry := data[:r.entrySize(data)]
		data = data[len(entry):]
		switch {
		case wanted&1 == 0:
		case r.filtered == l.filtered:
			dst = append(dst, entry...)
		default:
			dst = append(append(dst, entry[:idSize]...), 0xff, 0xff) // a null filter value
			dst = append(dst, entry[idSize:]...)
		}
	}
	return dst
}

func (l *lane) appendSubEntry(dst []byte, p parcel) []byte {
	dst = binary.BigEndian.AppendUint64(dst, l.at(p.end-1).lastID())
	if l.pack != nil {
		return append(dst, l.at(l.sent).data...)
	}
	if l.fits(p.extent) {
		dst = wire.AppendSubEntryHeader(dst, wire.None, p.messages, p.bytes, p.bytes)
	}
	return l.appendData(dst, l.sent, p.end)
}
