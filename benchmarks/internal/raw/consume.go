package raw

import (
	"errors"
	"sync"
)

const (
	offsetFirst = 1
	offsetLast  = 2
	chunkHeader = 48
	// creditWindow chunks are in flight for each subscription.
	creditWindow = 64
)

// Chunk is a delivered chunk. Its data is valid during the call that gets it.
type Chunk struct {
	First   int64 // offset
	Records int
	Data    []byte

	subscription int
}

func parseChunk(b []byte) (Chunk, error) {
	if len(b) < 1+chunkHeader {
		return Chunk{}, errShort
	}
	head, data := b[1:], b[1+chunkHeader:]
	size := int(be.Uint32(head[36:]))
	if size > len(data) {
		return Chunk{}, errShort
	}
	return Chunk{subscription: int(b[0]), Records: int(be.Uint32(head[4:])), First: int64(be.Uint64(head[24:])), Data: data[:size]}, nil
}

// Messages calls f with each message, still encoded. It fails on a sub-entry.
func (c Chunk) Messages(f func([]byte)) error {
	for entries := (cursor{b: c.Data}); len(entries.b) > 0; {
		if entries.b[0]&0x80 != 0 {
			return errors.New("unexpected sub-entry")
		}
		message := entries.take(entries.u32())
		if entries.short {
			return errShort
		}
		f(message)
	}
	return nil
}

func (c *Conn) subscribe(id int, stream string, offset int) error {
	// With a larger first credit, the broker pauses when half of it is used.
	return c.call(keySubscribe, fields(nil).u8(id).str(stream).u16(offset).u16(1).u32(0))
}

// Ends returns the offset of each stream's last message, or -1 for none. All
// that was published must be confirmed. It uses the connections up.
func (all *Links) Ends() ([]int64, error) {
	ends := make([]int64, len(all.streams))
	return ends, all.each(func(l *leader) error {
		l.early = func(c Chunk) { ends[l.streams[c.subscription%len(l.streams)]] = c.First + int64(c.Records) - 1 }
		for id, stream := range l.streams {
			ends[stream] = -1
			if err := l.subscribe(id, all.streams[stream], offsetLast); err != nil {
				return err
			}
		}
		_, err := l.Leaders() // the chunks precede the answer to any request
		return err
	})
}

// readBuffers outlast their connections, so that reading again needs no fresh memory.
var readBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Read calls f with every chunk up to each stream's end: in order for one
// stream, concurrently for different ones. It uses the connections up.
func (all *Links) Read(ends []int64, f func(stream int, c Chunk) error) error {
	return all.each(func(l *leader) error {
		buf := readBuffers.Get().(*[]byte)
		l.buf = *buf
		defer func() {
			*buf, l.buf = l.buf, nil
			readBuffers.Put(buf)
		}()
		var (
			open    int
			failure error
			credit  = frame(keyCredit, fields(nil).u8(0).u16(0))
		)
		grant := func(id, n int) {
			credit[8] = byte(id)
			be.PutUint16(credit[9:], uint16(n))
			if _, err := l.Write(credit); err != nil {
				failure = err
			}
		}
		handle := func(c Chunk) {
			stream := l.streams[c.subscription%len(l.streams)]
			if c.First > ends[stream] || failure != nil {
				return
			}
			failure = f(stream, c)
			if c.First+int64(c.Records) > ends[stream] {
				open--
			} else {
				grant(c.subscription, 1)
			}
		}
		l.early = handle
		for id, stream := range l.streams {
			if ends[stream] < 0 {
				continue
			}
			open++
			if err := l.subscribe(id, all.streams[stream], offsetFirst); err != nil {
				return err
			}
			grant(id, max(1, creditWindow/len(l.streams)))
		}
		for open > 0 && failure == nil {
			key, body, err := l.read()
			if err != nil {
				return err
			}
			if key == keyDeliver {
				c, err := parseChunk(body.b)
				if err != nil {
					return err
				}
				handle(c)
			}
		}
		return failure
	})
}
