package fetch

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"testing"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/wire"
)

// BenchmarkParsing takes chunks of keyed 100-byte messages from a socket's buffer to batches.
func BenchmarkParsing(b *testing.B) {
	const messages = 4096
	var data []byte
	for i := range messages {
		raw := amqp10.AppendPlain(nil, amqp10.Labels{Key: fmt.Sprint("key-", i), HasKey: true}, make([]byte, 100))
		data = append(binary.BigEndian.AppendUint32(data, uint32(len(raw))), raw...)
	}
	chunk := wire.Chunk{User: true, Records: messages, CRC: crc32.ChecksumIEEE(data)}
	for _, way := range []string{"safe to keep", "reused", "in place"} {
		b.Run(way, func(b *testing.B) {
			r, get := feed(1<<30, Start{}), bufpool.Get
			r.cfg.Reuse = way != "safe to keep"
			if !r.cfg.Reuse {
				get = bufpool.Fresh
			}
			var view View
			for chunk.First = 0; b.Loop(); chunk.First += messages {
				buf := get(len(data))
				buf.B = append(buf.B, data...)
				r.push(item{chunk: chunk, buf: buf})
				for r.Ready() {
					var batch Batch
					if way == "in place" && r.View(&view, 1024) {
						batch, _ = r.Pass(&view)
					} else {
						batch, _ = r.Next(128)
					}
					r.Release(batch.Cost)
				}
			}
			if r.through != chunk.First-1 {
				b.Fatalf("read up to %d of %d", r.through, chunk.First)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(chunk.First), "ns/message")
		})
	}
}
