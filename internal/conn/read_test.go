package conn

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"testing"

	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/wire"
)

type nullSource struct{}

func (nullSource) Fill(dst []byte, _, _ int) ([]byte, Filled) { return dst, Filled{} }
func (nullSource) Confirm(wire.IDs)                           {}
func (nullSource) Reject(uint64, error)                       {}

// feed has a connection with a publisher and a subscription read frames.
func feed(frames []byte) error {
	c := &Conn{cfg: new(Config), wake: make(chan struct{}, 1), tuned: make(chan tune, 1)}
	a := &Attachment{Conn: c}
	a.ctx, a.cancel = context.WithCancelCause(context.Background())
	defer a.cancel(nil)
	c.publishers.take(&Publisher{attachment: a, source: nullSource{}})
	c.subs.take(&Subscription{attachment: a, sink: Sink{Want: func(wire.Chunk) bool { return true }, Chunk: func(wire.Chunk, *bufpool.Buffer, uint32) {}}})
	return c.readFrames(bufio.NewReader(bytes.NewReader(frames)))
}

var corruptFrames = map[string]string{
	"too short":       "\x00\x00\x00\x01\x00\x17\x00\x01",
	"4 GB":            "\xff\xff\xff\xff\x00\x03\x00\x01",
	"4 GB chunk":      "\xff\xff\xff\xff\x00\x08\x00\x01",
	"no chunk":        "\x00\x00\x00\x05\x00\x08\x00\x01\x00",
	"endless confirm": "\x00\x00\x00\x09\x00\x03\x00\x01\x00\xff\xff\xff\xff",
	"endless errors":  "\x00\x00\x00\x09\x00\x04\x00\x01\x00\xff\xff\xff\xff",
	"cut-off update":  "\x00\x00\x00\x06\x00\x1a\x00\x01\x00\x00",
}

func TestCorruptFramesAreErrors(t *testing.T) {
	for name, frame := range corruptFrames {
		if err := feed([]byte(frame)); !errors.Is(err, wire.ErrCorrupt) {
			t.Errorf("%s: got error %v", name, err)
		}
	}
}

func TestAChunksSizeIsNotTakenOnTrust(t *testing.T) {
	const size = 900 << 20
	frame, _ := wire.Begin(nil, wire.Deliver).Uint8(0).Uint8(0x50).Finish()
	frame = append(append(frame, make([]byte, 35)...), size>>24, size>>16&0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1)
	copy(frame, []byte{size >> 24, size >> 16 & 0xff, 0, 5 + wire.ChunkHeaderSize})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := feed(frame)
	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, io.ErrUnexpectedEOF) || took > 2*trustedSize {
		t.Errorf("got error %v after allocating %d bytes", err, took)
	}
}

func FuzzFrames(f *testing.F) {
	for _, frame := range corruptFrames {
		f.Add([]byte(frame))
	}
	f.Add(append([]byte("\x00\x00\x00\x35\x00\x08\x00\x01\x00\x50"), make([]byte, 47)...))
	f.Fuzz(func(t *testing.T, frames []byte) {
		if feed(frames[:min(len(frames), 1<<16)]) == nil {
			t.Error("reading ended without an error")
		}
	})
}
