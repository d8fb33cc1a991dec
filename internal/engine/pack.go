package engine

import (
	"context"

	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/wire"
)

// eagerEntries is how many sub-entries may be on their way before a lane waits
// for a full one. An idle producer so adds no delay, and a busy one packs well.
const eagerEntries = 2

// extent is the records of one sub-entry, from a start that the caller knows.
type extent struct {
	end             uint64
	messages, bytes int
}

// gather takes as many of the records from start to limit as fit a sub-entry,
// and at least one.
func (l *lane) gather(start, limit uint64) extent {
	e := extent{start + 1, int(l.at(start).count), len(l.at(start).data)}
	for e.end < limit {
		r := l.at(e.end)
		more := extent{e.end + 1, e.messages + int(r.count), e.bytes + len(r.data)}
		if !l.fits(more) {
			break
		}
		e = more
	}
	return e
}

// fits reports whether records can be a sub-entry. Only a single message does
// not: packing might push it past the frame size, so it goes as it is.
func (l *lane) fits(e extent) bool {
	return e.messages <= l.p.cfg.SubEntrySize && e.bytes <= l.p.maxPacked
}

func (l *lane) appendData(dst []byte, start, end uint64) []byte {
	for i := start; i < end; i++ {
		dst = append(dst, l.at(i).data...)
	}
	return dst
}

// packable reports whether it is time to compress a sub-entry. Without a link it
// is not, so that a message can still be withdrawn.
func (l *lane) packable() bool {
	return l.loose > 0 && l.link != nil && (l.entries < eagerEntries || l.loose >= l.p.cfg.SubEntrySize || l.looseBytes >= l.p.maxPacked)
}

func (l *lane) wakePacker() {
	if len(l.pack) == 0 && l.packable() {
		select {
		case l.pack <- struct{}{}:
		default:
		}
	}
}

// runPacker makes compressed sub-entries. It has a goroutine of its own, so that
// partitions compress in parallel and no sender or socket waits for it. A
// sub-entry is resent as it is, since the broker knows it by one id.
func (l *lane) runPacker(ctx context.Context) {
	for {
		select {
		case <-l.pack:
		case <-ctx.Done():
			return
		}
		for l.packOne() {
		}
	}
}

func (l *lane) packOne() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.packable() {
		return false
	}
	start, e := l.ready, l.gather(l.ready, l.tail)
	l.closeRun(e.end)
	entry := bufpool.Get(e.bytes)
	entry.B = l.appendData(entry.B, start, e.end)

	if l.fits(e) {
		l.packing = e.end
		l.mu.Unlock()
		raw := entry
		entry = bufpool.Get(e.bytes + wire.SubEntryHeaderSize)
		var err error
		entry.B, err = wire.AppendSubEntry(entry.B, wire.Compression(l.p.cfg.Compression), e.messages, raw.B)
		raw.Put()
		l.mu.Lock()
		if err != nil {
			l.abort(err)
		}
		if l.ready != start { // They failed meanwhile.
			return true
		}
	}

	for i := start; i < e.end; i++ {
		r := l.at(i)
		if r.block != nil {
			r.block.Put()
		}
		r.data, r.block = nil, nil
	}
	first := l.at(start)
	first.data, first.block, first.span = entry.B, entry, uint16(e.end-start)
	l.ready, l.loose, l.looseBytes = e.end, l.loose-e.messages, l.looseBytes-e.bytes
	l.entries++
	if l.link != nil {
		l.link.wake()
	}
	return true
}
