package consumer

import (
	"fmt"
	"time"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// maxInflated ends a batch, so that well-compressed chunks cannot fill memory.
const maxInflated = 1 << 20

// cursor parses a feed's chunks, in place, into batches of deliveries.
type cursor struct {
	feed      *feed
	filter    *filter
	partition string
	end       int64 // the last offset that is wanted
	through   int64 // the last that has been passed or put in a batch

	// The chunk being read, if its buf is not nil.
	current   item
	stored    time.Time
	data, sub []byte // what is left of it, and of the sub-entry being read
	offset    int64  // of the next message
	labelled  bool   // it has had a filter value, or was not read whole

	// What the last batch ended at, to be dealt with after it.
	gap       *Gap
	malformed *superstream.Delivery
	cause     error // why it is malformed

	// What can be let go once the last batch is handled.
	spent    []*bufpool.Buffer
	cost     int
	inflated int
	subBuf   *bufpool.Buffer
}

func (c *cursor) ended() bool { return c.through >= c.end }

// ready reports whether fill has something to read.
func (c *cursor) ready() bool {
	if c.current.buf == nil && c.current.chunk.Records == 0 {
		c.current, _ = c.feed.pop()
		c.data, c.offset = nil, -1
	}
	return c.current.buf != nil || c.current.chunk.Records > 0
}

// fill adds the messages that have arrived to batch, up to its capacity.
func (c *cursor) fill(batch []superstream.Delivery) ([]superstream.Delivery, error) {
	for len(batch) < cap(batch) && c.through < c.end {
		raw, rest, ok := wire.CutMessage(c.sub)
		if ok {
			c.sub = rest
		} else if raw, c.data, ok = wire.CutMessage(c.data); !ok {
			if more, err := c.advance(); !more {
				return batch, err
			}
			continue
		}
		offset := c.offset
		if c.offset++; offset <= c.through {
			continue
		}
		if offset > c.end {
			c.through = c.end
			break
		}
		body, err := amqp10.Body(raw)
		if err != nil {
			c.malformed, c.cause = &superstream.Delivery{Partition: c.partition, Offset: offset, Timestamp: c.stored, Raw: raw}, err
			c.through, c.labelled = offset-1, true
			break
		}
		batch = batch[:len(batch)+1]
		d := &batch[len(batch)-1]
		if c.feed.pooled || c.filter != nil { // It may have been used. Setting fields is cheaper than copying a struct.
			*d = superstream.Delivery{}
		}
		d.Partition, d.Offset, d.Timestamp, d.Body, d.Raw = c.partition, offset, c.stored, body, raw
		if c.through = offset; c.filter != nil {
			wanted, labelled := c.filter.match(d)
			if c.labelled = c.labelled || labelled; !wanted {
				batch = batch[:len(batch)-1]
			}
		}
	}
	return batch, nil
}

// advance moves to the next sub-entry or chunk. It returns false if the batch
// must end here.
func (c *cursor) advance() (more bool, err error) {
	if c.subBuf != nil {
		c.spent, c.subBuf = append(c.spent, c.subBuf), nil
	}
	switch {
	case c.inflated >= maxInflated:
		return false, nil
	case len(c.data) > 0:
		err = c.openSubEntry()
	case c.current.buf != nil && c.offset >= 0:
		err = c.closeChunk()
	case !c.ready():
		return false, nil
	case c.current.buf != nil:
		err = c.openChunk()
	default:
		run, gap := c.current.chunk, c.current.gap
		c.current, c.through = item{}, max(c.through, min(run.End()-1, c.end))
		if gap {
			c.gap = &Gap{Partition: c.partition, First: run.First, Last: run.End() - 1}
		}
		return !gap, nil
	}
	if err != nil {
		return false, fmt.Errorf("read the chunk at offset %d of partition %q: %w", c.current.chunk.First, c.partition, err)
	}
	return true, nil
}

func (c *cursor) openChunk() error {
	chunk := &c.current.chunk
	if err := chunk.Verify(c.current.buf.B); err != nil {
		return err
	}
	c.data, c.offset, c.stored = c.current.buf.B, chunk.First, time.UnixMilli(chunk.Timestamp)
	c.labelled = c.filter == nil || chunk.First <= c.through
	return nil
}

func (c *cursor) closeChunk() error {
	switch chunk := &c.current.chunk; {
	case c.offset != chunk.End():
		return errs.Errorf(superstream.ErrCorrupt, "it claims %d messages, and has %d", chunk.Records, c.offset-chunk.First)
	case !c.labelled: // The broker matched it on values that the messages do not show.
		return errUnlabelled
	}
	if c.cost += c.current.cost(); c.feed.pooled {
		c.spent = append(c.spent, c.current.buf)
	}
	c.current = item{}
	return nil
}

func (c *cursor) openSubEntry() error {
	entry, rest, err := wire.CutSubEntry(c.data)
	if err != nil {
		return err
	}
	if c.data = rest; c.offset+int64(entry.Messages)-1 <= c.through {
		c.offset += int64(entry.Messages)
		return nil
	}
	if entry.Compression == wire.None || !c.feed.pooled {
		c.sub, err = entry.Inflate(nil)
	} else {
		c.subBuf = bufpool.Get(min(entry.Size, maxInflated))
		c.sub, err = entry.Inflate(c.subBuf.B)
		c.subBuf.B = c.sub
	}
	if entry.Compression != wire.None {
		c.inflated += len(c.sub)
	}
	return err
}

// finish lets go of what the last batch was read from.
func (c *cursor) finish() {
	for i, buf := range c.spent {
		buf.Put()
		c.spent[i] = nil
	}
	c.spent, c.inflated = c.spent[:0], 0
}
