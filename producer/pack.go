package producer

import (
	"context"

	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/wire"
)

// eagerEntries is how many sub-entries may be on their way before a lane waits
// for a full one. An idle producer so adds no delay, and a busy one packs well.
const eagerEntries = 2

// packable reports whether it is time to make a sub-entry. Without a link it is
// not, so that a message can still be withdrawn.
func (l *lane) packable() bool {
	waiting := l.tail - l.ready
	return waiting > 0 && l.link != nil && (l.entries < eagerEntries || waiting >= uint64(l.p.cfg.SubEntrySize) ||
		int(waiting)*len(l.at(l.ready).data) >= l.p.maxPacked)
}

func (l *lane) wakePacker() {
	if len(l.pack) == 0 && l.packable() {
		select {
		case l.pack <- struct{}{}:
		default:
		}
	}
}

// runPacker makes sub-entries. It has a goroutine of its own, so that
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
	start, end, size := l.ready, l.ready+1, len(l.at(l.ready).data)
	for ; end < min(l.tail, start+uint64(l.p.cfg.SubEntrySize)) && size+len(l.at(end).data) <= l.p.maxPacked; end++ {
		size += len(l.at(end).data)
	}
	entry := bufpool.Get(size + wire.SubEntryHeaderSize)
	// A message that packing might push past the frame size goes as it is.
	packs, codec := size <= l.p.maxPacked, wire.Compression(l.p.cfg.Compression)
	if packs && codec == wire.None {
		entry.B = wire.AppendSubEntryHeader(entry.B, codec, int(end-start), size, size)
	}
	for i := start; i < end; i++ {
		entry.B = append(entry.B, l.at(i).data...)
	}

	if packs && codec != wire.None {
		l.packing = end
		l.mu.Unlock()
		raw := entry
		entry = bufpool.Get(size + wire.SubEntryHeaderSize)
		var err error
		entry.B, err = wire.AppendSubEntry(entry.B, codec, int(end-start), raw.B)
		raw.Put()
		l.mu.Lock()
		if err != nil {
			l.abort(err)
		}
		if l.ready != start { // They failed meanwhile.
			return true
		}
	}

	for i := start; i < end; i++ {
		r := l.at(i)
		if r.block != nil {
			r.block.Put()
		}
		r.data, r.block = nil, nil
	}
	first := l.at(start)
	first.data, first.block, first.span = entry.B, entry, uint16(end-start)
	l.ready = end
	l.entries++
	if l.link != nil {
		l.link.publisher.Wake()
	}
	return true
}
