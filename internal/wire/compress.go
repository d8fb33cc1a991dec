package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Compression is a sub-entry's codec. Each uses its framed format, as the
// other RabbitMQ clients do.
type Compression uint8

// The codecs, by their numbers in the protocol.
const (
	None Compression = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

type resetWriter interface {
	io.WriteCloser
	Reset(w io.Writer)
}

// deflater is a pooled compressor together with the slice that it writes to.
type deflater struct {
	w   resetWriter
	out []byte
}

func (d *deflater) Write(p []byte) (int, error) {
	d.out = append(d.out, p...)
	return len(p), nil
}

// inflater is a pooled decompressor together with its source.
type inflater struct {
	src    bytes.Reader
	gzip   gzip.Reader
	snappy *s2.Reader
	lz4    *lz4.Reader
}

var deflaters, inflaters [Zstd]sync.Pool

// Used through EncodeAll and DecodeAll alone, these two start no goroutines.
var (
	zstdEncoder = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
	})
	zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(2*MaxInflated))
	})
)

func newWriter(c Compression) (resetWriter, error) {
	switch c {
	case Gzip:
		return gzip.NewWriterLevel(nil, gzip.BestSpeed)
	case Snappy:
		return s2.NewWriter(nil, s2.WriterSnappyCompat(), s2.WriterConcurrency(1)), nil
	default:
		w := lz4.NewWriter(nil)
		return w, w.Apply(lz4.BlockSizeOption(lz4.Block64Kb))
	}
}

func compress(dst []byte, c Compression, raw []byte) ([]byte, error) {
	switch c {
	case None:
		return append(dst, raw...), nil
	case Zstd:
		enc, err := zstdEncoder()
		if err != nil {
			return nil, err
		}
		return enc.EncodeAll(raw, dst), nil
	default:
	}
	d, ok := deflaters[c].Get().(*deflater)
	if !ok {
		w, err := newWriter(c)
		if err != nil {
			return nil, err
		}
		d = &deflater{w: w}
	}
	d.out = dst
	d.w.Reset(d)
	_, err := d.w.Write(raw)
	err = errors.Join(err, d.w.Close())
	dst, d.out = d.out, nil
	deflaters[c].Put(d)
	return dst, err
}

// firstGuess is the most that is allocated before any data has come out.
const firstGuess = 1 << 20

var errInflates = errors.New("it is larger than its header says")

// decompress fills the empty dst with at most size bytes.
func decompress(dst []byte, c Compression, src []byte, size int) ([]byte, error) {
	if c > Zstd {
		return nil, fmt.Errorf("compression type %d is not known", c)
	}
	dst = slices.Grow(dst, min(size, firstGuess)+1)
	if c == Zstd {
		return decompressZstd(dst, src, size)
	}
	in, ok := inflaters[c].Get().(*inflater)
	if !ok {
		in = new(inflater)
	}
	defer inflaters[c].Put(in)
	defer in.src.Reset(nil)
	r, err := in.open(c, src)
	for err == nil {
		if len(dst) == cap(dst) {
			dst = slices.Grow(dst, min(len(dst), size+1-len(dst)))
		}
		var n int
		n, err = r.Read(dst[len(dst):min(cap(dst), size+1)])
		dst = dst[:len(dst)+n]
		if len(dst) > size {
			return nil, errInflates
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return dst, nil
}

func (in *inflater) open(c Compression, src []byte) (io.Reader, error) {
	in.src.Reset(src)
	switch c {
	case Gzip:
		return &in.gzip, in.gzip.Reset(&in.src)
	case Snappy:
		if in.snappy == nil {
			in.snappy = s2.NewReader(nil, s2.ReaderMaxBlockSize(64<<10))
		}
		in.snappy.Reset(&in.src)
		return in.snappy, nil
	default:
		if in.lz4 == nil {
			in.lz4 = lz4.NewReader(nil)
		}
		in.lz4.Reset(&in.src)
		return in.lz4, nil
	}
}

// zstdMaxRatio is the most that the format can inflate: a 4-byte block that
// repeats one byte 128 KiB times.
const zstdMaxRatio = 32 << 10

func decompressZstd(dst, src []byte, size int) ([]byte, error) {
	dec, err := zstdDecoder()
	if err != nil {
		return nil, err
	}
	size = int(min(int64(size), int64(len(src))*zstdMaxRatio))
	for {
		room := min(cap(dst), size)
		out, err := dec.DecodeAll(src, dst[:0:room])
		switch {
		case err == nil && len(out) <= size:
			return out, nil
		case err != nil && !errors.Is(err, zstd.ErrDecoderSizeExceeded):
			return nil, err
		case room == size:
			return nil, errInflates
		}
		dst = make([]byte, 0, min(4*room, size))
	}
}
