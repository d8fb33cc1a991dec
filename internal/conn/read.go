package conn

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
)

const (
	readBuffer = 64 << 10
	// summedPiece is how much of a chunk is read before it is summed.
	summedPiece = 256 << 10
	// trustedSize is the most that is allocated on a frame header's word alone.
	trustedSize = 16 << 20
)

// liveReader reads the socket, noting each sign of life and giving up when
// there has been none for too long.
type liveReader struct{ c *Conn }

func (r liveReader) Read(p []byte) (int, error) {
	limit := time.Duration(r.c.silence.Load())
	if limit > 0 {
		_ = r.c.nc.SetReadDeadline(time.Now().Add(limit)) // Fails only if the read will too.
	}
	n, err := r.c.nc.Read(p)
	r.c.heard.Store(r.c.clock())
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("no heartbeat for %v", limit)
	}
	return n, err
}

// summingReader sums what it reads in pieces that are still in the processor's cache.
type summingReader struct {
	in  *bufio.Reader
	sum uint32
}

func (r *summingReader) Read(p []byte) (int, error) {
	n, err := r.in.Read(p[:min(len(p), summedPiece)])
	r.sum = wire.Sum(r.sum, p[:n])
	return n, err
}

// read is the reading goroutine.
func (c *Conn) read() {
	in := bufio.NewReaderSize(liveReader{c}, readBuffer)
	head, err := in.Peek(4)
	switch {
	case refusedByPeer(err):
		c.fail(certificateRefused(err))
	case err != nil:
		c.broke(fmt.Errorf("%w before any answer: check that this is the stream port (5552, or 5551 with TLS)", err))
	case foreignProtocol(head) != nil:
		c.fail(foreignProtocol(head))
	default:
		if err := c.readFrames(in); errors.Is(err, wire.ErrCorrupt) {
			c.fail(fmt.Errorf("read from %s: %w", c.addr, err))
		} else {
			c.broke(err)
		}
	}
}

func (c *Conn) readFrames(in *bufio.Reader) error {
	var body []byte
	for {
		head, err := in.Peek(8)
		if err != nil {
			return err
		}
		size := int64(binary.BigEndian.Uint32(head)) - 4
		key, version := wire.Key(binary.BigEndian.Uint16(head[4:])), binary.BigEndian.Uint16(head[6:])
		_, _ = in.Discard(8) // Just peeked.
		limit := int64(wire.MaxControlFrame)
		if key == wire.Deliver {
			limit = wire.MaxChunk
		}
		switch {
		case size < 0 || size > limit:
			err = fmt.Errorf("%w: frame 0x%04x declares %d bytes, and the limit is %d", wire.ErrCorrupt, key, size+4, limit)
		case key == wire.Deliver:
			err = c.readChunk(in, version, int(size))
		default:
			if body, err = readInto(in, body[:0], int(size), readBuffer); err == nil {
				err = c.dispatch(key, wire.NewReader(body))
			}
		}
		if err != nil {
			return err
		}
	}
}

// readInto appends n bytes to the empty buf. Beyond its capacity and the first
// step, memory is taken only as the bytes arrive.
func readInto(in io.Reader, buf []byte, n, step int) ([]byte, error) {
	for len(buf) < n {
		if len(buf) == cap(buf) {
			buf = slices.Grow(buf, min(n-len(buf), max(step, len(buf))))
		}
		end := min(n, cap(buf))
		if _, err := io.ReadFull(in, buf[len(buf):end]); err != nil {
			return nil, err
		}
		buf = buf[:end]
	}
	return buf, nil
}

func (c *Conn) readChunk(in *bufio.Reader, version uint16, size int) error {
	lead := 1 // the subscription's id
	if version >= 2 {
		lead += 8 // the committed chunk's id
	}
	rest := size - lead - wire.ChunkHeaderSize
	if rest < 0 {
		return fmt.Errorf("%w: a delivery of %d bytes has no room for a chunk", wire.ErrCorrupt, size)
	}
	head, err := in.Peek(lead + wire.ChunkHeaderSize)
	if err != nil {
		return err
	}
	chunk, err := wire.ParseChunk(head[lead:], rest)
	if err != nil {
		return err
	}
	sub, trailerSize := c.subscription(head[0]), rest-chunk.Size
	_, _ = in.Discard(len(head)) // Just peeked.

	if sub != nil && sub.sink.Want != nil && sub.sink.Want(chunk) {
		var buf *bufpool.Buffer
		if first := min(chunk.Size, trustedSize); sub.sink.Pooled {
			buf = bufpool.Get(first)
		} else {
			buf = bufpool.Fresh(first)
		}
		c.summing = summingReader{in: in}
		if buf.B, err = readInto(&c.summing, buf.B, chunk.Size, trustedSize); err != nil {
			return err
		}
		sub.sink.Chunk(chunk, buf, c.summing.sum)
		rest -= chunk.Size
	}
	if sub == nil || sub.sink.Trailer == nil {
		_, err = in.Discard(rest)
		return err
	}
	if _, err = in.Discard(rest - trailerSize); err != nil {
		return err
	}
	trailer, err := readInto(in, nil, trailerSize, readBuffer)
	if err == nil {
		sub.sink.Trailer(chunk, trailer)
	}
	return err
}

func (c *Conn) dispatch(key wire.Key, r wire.Reader) error {
	switch key {
	case wire.PublishConfirm:
		if pub, ids := c.publisher(r.Uint8()), r.IDs(); pub != nil && r.Err() == nil {
			pub.answered(ids.Len())
			pub.source.Confirm(ids)
		}
	case wire.PublishError:
		pub := c.publisher(r.Uint8())
		for range r.Count(10) {
			if id, code := r.Uint64(), r.Code(); pub != nil {
				pub.rejected(id, code)
			}
		}
	case wire.ConsumerUpdate:
		if correlation, sub, active := r.Uint32(), c.subscription(r.Uint8()), r.Uint8() == 1; r.Err() == nil {
			c.updated(sub, correlation, active)
		}
	case wire.MetadataUpdate:
		if _, stream := r.Code(), r.Text(); r.Err() == nil {
			c.evict(stream, errs.Errorf(errs.ErrUnavailable, "stream %q %w", stream, ErrRestarted))
		}
	case wire.Tune:
		select {
		case c.tuned <- tune{r.Uint32(), r.Uint32()}:
		default:
		}
	case wire.Close:
		correlation, code, reason := r.Uint32(), r.Code(), r.Text()
		c.send(func(dst []byte) wire.Frame {
			return wire.Begin(dst, wire.Close|wire.Response).Uint32(correlation).Uint16(uint16(wire.OK))
		})
		return fmt.Errorf("the broker closed it: %q (code %d)", reason, code)
	case wire.Credit | wire.Response:
		// Credit crossed with the subscription's end, which is reported otherwise.
	default:
		if key&wire.Response != 0 {
			correlation := r.Uint32()
			c.answer(correlation, r)
		} // Anything else is a heartbeat, or from a later version of the protocol.
	}
	return r.Err()
}

func (c *Conn) answer(correlation uint32, r wire.Reader) {
	c.mu.Lock()
	answered := c.calls[correlation]
	delete(c.calls, correlation)
	c.mu.Unlock()
	if answered != nil {
		answered(r)
	}
}
