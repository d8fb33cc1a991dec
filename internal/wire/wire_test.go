package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"reflect"
	"runtime"
	"testing"
)

var codecs = []Compression{None, Gzip, Snappy, LZ4, Zstd}

func entries(messages ...[]byte) (raw []byte) {
	for _, m := range messages {
		raw = append(binary.BigEndian.AppendUint32(raw, uint32(len(m))), m...)
	}
	return raw
}

func pack(tb testing.TB, c Compression, messages ...[]byte) []byte {
	tb.Helper()
	packed, err := AppendSubEntry(nil, c, len(messages), entries(messages...))
	if err != nil {
		tb.Fatal(err)
	}
	return packed
}

func unpack(packed []byte) ([]byte, error) {
	entry, _, err := CutSubEntry(packed)
	if err != nil {
		return nil, err
	}
	return entry.Inflate(nil)
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestSubEntriesRoundTrip(t *testing.T) {
	messages := [][]byte{{}, []byte("a"), bytes.Repeat([]byte("abc"), 1<<20)}
	for _, c := range codecs {
		if got, err := unpack(pack(t, c, messages...)); err != nil || !bytes.Equal(got, entries(messages...)) {
			t.Errorf("codec %d: got %d bytes and error %v", c, len(got), err)
		}
	}
}

// Every codec's framing can be concatenated, so 16 MiB of zeros, 256 times over,
// inflates to 4 GiB.
func TestABombIsRefusedWhateverItDeclares(t *testing.T) {
	for _, c := range codecs[1:] {
		part, err := compress(nil, c, make([]byte, 16<<20))
		if err != nil {
			t.Fatal(err)
		}
		bomb := bytes.Repeat(part, 256)
		for _, declared := range []int{100, MaxInflated + 1, math.MaxInt32} {
			size := allocated(func() { _, err = SubEntry{Compression: c, Messages: 1, Size: declared, Data: bomb}.Inflate(nil) })
			if !errors.Is(err, ErrCorrupt) || size > 4<<20 {
				t.Errorf("codec %d declaring %d: error %v after allocating %d bytes", c, declared, err, size)
			}
		}
		small := SubEntry{Compression: c, Messages: 1, Size: MaxInflated, Data: []byte("junk")}
		if size := allocated(func() { _, err = small.Inflate(nil) }); !errors.Is(err, ErrCorrupt) || size > 4<<20 {
			t.Errorf("codec %d with a false size: error %v after allocating %d bytes", c, err, size)
		}
	}
}

func TestDamagedSubEntriesAreErrors(t *testing.T) {
	for _, c := range codecs {
		packed := pack(t, c, []byte("one"), []byte("two"))
		damaged := [][]byte{append([]byte{packed[0], 0, 3}, packed[3:]...), append([]byte{0xf0}, packed[1:]...)}
		for n := range packed {
			damaged = append(damaged, packed[:n])
		}
		for _, b := range damaged {
			if _, err := unpack(b); !errors.Is(err, ErrCorrupt) {
				t.Errorf("%x gave error %v", b, err)
			}
		}
	}
}

func header(data []byte) []byte {
	h := make([]byte, ChunkHeaderSize)
	h[0], h[3], h[7], h[31] = 0x50, 1, 1, 42
	binary.BigEndian.PutUint32(h[32:], crc32.ChecksumIEEE(data))
	binary.BigEndian.PutUint32(h[36:], uint32(len(data)))
	return h
}

func TestChunksAreChecked(t *testing.T) {
	data := entries([]byte("one"))
	c, err := ParseChunk(header(data), len(data))
	if err != nil || !c.User || c.End() != 43 || c.Verify(Sum(Sum(0, data[:2]), data[2:])) != nil {
		t.Fatalf("got %+v and error %v", c, err)
	}
	data[5] ^= 1
	if !errors.Is(c.Verify(Sum(0, data)), ErrCorrupt) {
		t.Error("a flipped bit passed the checksum")
	}
	for _, at := range []int{0, 24, 36, 39} {
		h := header(data)
		h[at] = 0xff
		if _, err := ParseChunk(h, len(data)); !errors.Is(err, ErrCorrupt) {
			t.Errorf("damage at byte %d gave error %v", at, err)
		}
	}
}

func TestFieldsRoundTrip(t *testing.T) {
	list, properties := []string{"", "é"}, map[string]string{"a": "b"}
	frame, err := Begin(nil, Route).Uint8(1).Uint16(2).Uint32(3).Int64(4).Texts(list).Properties(properties).Finish()
	if err != nil || int(binary.BigEndian.Uint32(frame)) != len(frame)-4 {
		t.Fatalf("got %x and error %v", frame, err)
	}
	for end := len(frame); end >= 8; end-- {
		r := NewReader(frame[8:end])
		got := []any{r.Uint8(), r.Uint16(), r.Uint32(), r.Uint64(), r.Texts(), r.Properties()}
		if whole := reflect.DeepEqual(got, []any{uint8(1), uint16(2), uint32(3), uint64(4), list, properties}); whole != (end == len(frame)) || whole != (r.Err() == nil) {
			t.Errorf("%d of %d bytes gave %v and error %v", end, len(frame), got, r.Err())
		}
	}
}

func FuzzChunk(f *testing.F) {
	for _, c := range codecs {
		data := append(entries([]byte("plain")), pack(f, c, []byte("one"), []byte("two"))...)
		f.Add(append(header(data), data...))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		c, err := ParseChunk(b, len(b)-ChunkHeaderSize)
		var data []byte
		if err == nil {
			data = b[ChunkHeaderSize:][:c.Size]
		}
		for err == nil && len(data) > 0 {
			var (
				entry SubEntry
				ok    bool
			)
			_, data, ok = CutMessage(data)
			if ok {
				continue
			}
			if entry, data, err = CutSubEntry(data); err == nil {
				_, err = entry.Inflate(nil)
			}
		}
		if err != nil && !errors.Is(err, ErrCorrupt) {
			t.Errorf("error %v is not ErrCorrupt", err)
		}
	})
}

func FuzzAnswers(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x01\x00\x00\x00\x01h\x00\x00\x15\xb0\x00\x00\x00\x01\x00\x01s\x00\x01\x00\x00\x00\x00\x00\x01\x00\x00"))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, count := range []func(*Reader) int{
			func(r *Reader) int { return len(r.Placements()) },
			func(r *Reader) int { return len(r.Properties()) },
			func(r *Reader) int { return len(r.Texts()) },
			func(r *Reader) int { return len(r.Versions()) },
			func(r *Reader) int { return r.IDs().Len() },
			func(r *Reader) int { r.Stats(); return 0 },
		} {
			if n := count(new(NewReader(b))); n > len(b) {
				t.Errorf("%d bytes gave %d items", len(b), n)
			}
		}
	})
}
